"""A tokenizer's chat template: the text that it makes of messages, and what it has a place for."""

from collections.abc import Sequence
from functools import lru_cache, partial

from jinja2 import TemplateError

from viz.backends.local.vocabulary import Vocabulary
from viz.backends.probes import (
    ANSWERED,
    ASKED_FOR_AN_ANSWER,
    MARK,
    QUESTION,
    TOOL_PROBES,
    answer_opening,
    tool_parts_in,
)
from viz.backends.scoring import TRANSCRIPT_END
from viz.backends.thinking import NO_SWITCH, ThinkingSwitch, Variables, find_switch
from viz.core.errors import InputError
from viz.core.parts import PROMPT_END_TOKENS, find_parts, starts_in_reasoning
from viz.core.prompt import Message


def render(vocabulary: Vocabulary, messages: Sequence[Message], *, add_generation_prompt: bool = True) -> str:
    if not vocabulary.tokenizer.chat_template:
        # A reply that came from this format brings its own leading space.
        lines = (f"{turn.role.title()}:{'' if turn.ids else ' '}{turn.content}\n" for turn in messages)
        return "".join(lines) + (TRANSCRIPT_END if add_generation_prompt else "")
    variables = thinking_switch(vocabulary).variables(messages[-1].enable_thinking)
    try:
        return _apply(vocabulary, messages, add_generation_prompt, variables)
    except (TemplateError, TypeError) as error:  # the second: it joins text to a value of another kind
        lacking = tool_parts_without_place(vocabulary, messages)
        cause = f" It has no place for {' or '.join(lacking)}." if lacking else ""
        raise InputError(f"The model's chat template refuses these messages: {error}{cause}") from error


def prompt_end(vocabulary: Vocabulary, ids: Sequence[int]) -> str:
    return "".join(vocabulary.spell(ids[-PROMPT_END_TOKENS:]))


@lru_cache(maxsize=4)
def thinking_switch(vocabulary: Vocabulary) -> ThinkingSwitch:
    if not vocabulary.tokenizer.chat_template:
        return NO_SWITCH
    return find_switch(partial(_apply, vocabulary, [QUESTION], True), TemplateError, TypeError)


def before_answer(vocabulary: Vocabulary) -> list[int]:
    asked, answered = _probe(vocabulary, ASKED_FOR_AN_ANSWER), _probe(vocabulary, ANSWERED, add_generation_prompt=False)
    return vocabulary.encode_continuation(answer_opening(asked, answered))


def has_reasoning(vocabulary: Vocabulary) -> bool:
    return _reads_reasoning(vocabulary) or bool(starts_in_reasoning([QUESTION], _probe(vocabulary, [QUESTION])))


def _reads_reasoning(vocabulary: Vocabulary) -> bool:
    reasoned = Message(role="assistant", content="!", reasoning=MARK)
    return MARK in _probe(vocabulary, [QUESTION, reasoned], add_generation_prompt=False)


def tool_parts_without_place(vocabulary: Vocabulary, messages: Sequence[Message]) -> list[str]:
    return [part for part in tool_parts_in(messages) if MARK not in _probe(vocabulary, TOOL_PROBES[part])]


def with_reasoning_apart(vocabulary: Vocabulary, message: Message) -> Message:
    """A reply's reasoning may have come inside its content. It is moved to where the template reads it, if anywhere."""
    if message.role != "assistant" or message.reasoning:
        return message
    parts = find_parts(message.content)
    if not parts.answer_start or not _reads_reasoning(vocabulary):
        return message
    text = message.content
    return message.model_copy(update={"reasoning": parts.reasoning(text), "content": text[parts.answer_start :]})


def _probe(vocabulary: Vocabulary, messages: Sequence[Message], *, add_generation_prompt: bool = True) -> str:
    """Empty if the template refuses."""
    if not vocabulary.tokenizer.chat_template:
        return render(vocabulary, messages)
    variables = thinking_switch(vocabulary).variables(messages[-1].enable_thinking)
    try:
        return _apply(vocabulary, messages, add_generation_prompt, variables)
    except TemplateError, TypeError:
        return ""


def _apply(
    vocabulary: Vocabulary, messages: Sequence[Message], add_generation_prompt: bool, variables: Variables
) -> str:
    return str(
        vocabulary.tokenizer.apply_chat_template(
            [message.to_dict() for message in messages],
            tools=list(messages[-1].tools) or None,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            **variables,
        )
    )
