"""What is asked of a back end to score, checked and joined to its context, and the work that it hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from viz.core.choice import Question
from viz.core.errors import InputError, naming_failure
from viz.core.joining import join
from viz.core.parts import find_parts
from viz.core.prompt import CheckedPrompt, Prompt, check_prompt
from viz.core.reply import Generation
from viz.core.trace import Trace
from viz.readers.items import Item

TRANSCRIPT_END = "Assistant:"  # of messages that are put to a model with no chat template
_CHAT_NOTE = "Only the assistant's tokens are scored, each reply's end-of-turn token among them. The rest are grey."


@dataclass
class Scoring(Generation):
    """Texts being scored, with the ids that each will have. A server's are empty until the work has tokenised them."""

    ids: list[list[int]]

    @property
    def share_done(self) -> float:
        return sum(map(len, self.replies)) / max(sum(map(len, self.ids)), 1)


@dataclass(frozen=True)
class Scorable:
    """Items with equal contexts hold the same object, so a back end can go by its `id`."""

    content: CheckedPrompt  # a text, its ids, or a conversation
    context: CheckedPrompt | None
    metadata: Trace
    counted: frozenset[int] = frozenset()  # a conversation's replies that are in the loss
    is_answer: bool = False  # of a model that reasons: it stands where the answer does, after no reasoning


def scorables(
    items: Sequence[Item],
    context: Prompt | None,
    blank: Trace,
    *,
    has_template: bool,
    has_reasoning: bool,
    bos: bool,
    exact_join: bool,
) -> list[Scorable]:
    """`context` is for the items that have none of their own. `blank` has the model's part of the metadata."""
    shared = check_prompt(context) if context else None
    checked: dict[str, CheckedPrompt] = {}
    joined: dict[str, str] = {}
    unthinking: dict[int, CheckedPrompt] = {}
    found = []
    for item in items:
        with naming_failure(item.labels):
            content, seen = _content(item.text), shared
            if item.context:
                key = repr(item.context)
                seen = checked[key] = checked.get(key) or check_prompt(item.context)
        kind, notes, counted = _kind_of(seen, has_template), item.notes, frozenset[int]()
        if isinstance(content, list):
            if seen is not None:
                raise InputError("A conversation is its own context, so it takes no other.")
            with naming_failure(item.labels):
                kind, notes, counted = "chat", (*notes, _CHAT_NOTE), _counted(item.text)
        is_answer = has_reasoning and _is_answer(content, seen)
        if is_answer and seen:
            if id(seen) not in unthinking:
                unthinking[id(seen)] = check_prompt(seen, thinking=False)
            seen = unthinking[id(seen)]
        options: dict[str, bool | str] = {"context": kind, "bos": bos}
        if kind in ("plain", "transcript") and isinstance(content, str):
            options["exact_join"] = exact_join
            if not exact_join:
                is_listed = len(items) > 1 or "item" in item.labels
                both = join(seen if isinstance(seen, str) else TRANSCRIPT_END, content, is_listed=is_listed)
                content, notes = both.text, (*notes, *both.notes)
                seen = joined.setdefault(both.context, both.context) if kind == "plain" else seen
        metadata = replace(blank, labels=item.labels, notes=notes, scoring=options, rows=item.rows)
        found.append(Scorable(content, seen, metadata, counted, is_answer))
    return found


def option_items(question: Question) -> list[Item]:
    with naming_failure(question.labels):
        prompt = check_prompt(question.prompt) if question.prompt else None
    return [Item(text, question.labels, question.notes, prompt) for text in question.texts.values()]


def counted_tokens(text: Scorable, spans: Mapping[int, range]) -> frozenset[int]:
    """The indexes of a conversation's tokens that are in the loss."""
    return frozenset(index for place in text.counted for index in spans[place])


def _content(text: Prompt) -> CheckedPrompt:
    if not isinstance(text, str) and not hasattr(text, "__len__"):
        raise InputError(f"Only text, token ids or messages can be scored, not {text!r:.40}.")
    return check_prompt(text)


def _is_answer(content: CheckedPrompt, context: CheckedPrompt | None) -> bool:
    """Unless the caller set the thinking switch, a text is an answer if it has no reasoning of its own."""
    if not isinstance(context, list):
        return False
    if (thinking := context[-1].enable_thinking) is not None:
        return not thinking
    return isinstance(content, str) and not find_parts(content).answer_start


def _counted(messages: Prompt) -> frozenset[int]:
    """As in OpenAI's fine-tuning format, a `weight` of 0 keeps a reply out of the loss."""
    given = [message if isinstance(message, Mapping) else vars(message) for message in messages]
    counted = frozenset(
        place for place, one in enumerate(given) if one["role"] == "assistant" and one.get("weight") != 0
    )
    if not counted:
        raise InputError("This conversation has no reply from the assistant to score.")
    return counted


def _kind_of(context: CheckedPrompt | None, has_template: bool) -> str:
    match context:
        case None:
            return "none"
        case str():
            return "plain"
        case tuple():
            return "ids"
    return "template" if has_template else "transcript"
