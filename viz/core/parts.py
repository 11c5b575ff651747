"""The parts of a reply: its reasoning, then its answer, then its calls to tools."""

import re
from dataclasses import dataclass

# What opens and closes reasoning. These serve where no tokenizer declares its own, as with a server or a saved file.
REASONING_MARKS = {
    "<think>": "</think>",
    "<|channel|>analysis<|message|>": "<|end|>",  # gpt-oss
    "<|channel>thought": "<channel|>",  # Gemma 4
    "[THINK]": "[/THINK]",  # Mistral
    "<seed:think>": "</seed:think>",
}
# The control tokens that those marks, and the marks around calls, are made of.
MARK_TOKENS = (
    *("<think>", "</think>", "[THINK]", "[/THINK]", "<seed:think>", "</seed:think>"),
    *("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"),
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
    *("<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]"),
)
PROMPT_END_TOKENS = 32  # enough to hold all that a template writes of a reply
_HEADER_AFTER_REASONING = "<|start|>assistant<|channel|>final<|message|>"  # gpt-oss's
_ANSWER_HEADER = re.compile(r"(<\|start\|>assistant)?<\|channel\|>(final|commentary)<\|message\|>")
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, REASONING_MARKS))})")
_CLOSING = re.compile("|".join(map(re.escape, REASONING_MARKS.values())))
ANY_MARK = re.compile(rf"{_OPENING.pattern}|\s*({_CLOSING.pattern})({_ANSWER_HEADER.pattern})?")


@dataclass(frozen=True, slots=True)
class Parts:
    """Offsets in a reply's text. What lies between the parts is the marks that divide them."""

    reasoning_start: int = 0
    reasoning_end: int = 0
    answer_start: int = 0
    calls_start: int | None = None

    def reasoning(self, text: str) -> str:
        return text[self.reasoning_start : self.reasoning_end].strip()

    def name_at(self, offset: int) -> str:
        if self.reasoning_end and offset < self.answer_start:
            return "reasoning"
        return "call" if self.calls_start is not None and offset >= self.calls_start else "answer"

    def is_unmarked(self, length: int) -> bool:
        """Whether the answer runs straight on from the reasoning, as it does when a server keeps the marks."""
        return 0 < self.reasoning_end == self.answer_start < length

    def answer(self, text: str) -> str:
        return text if self == Parts() else text[self.answer_start : self.calls_start].strip()


def find_parts(text: str, starts_in_reasoning: bool | None = None) -> Parts:
    """By the marks in the text. `starts_in_reasoning` is None where the prompt isn't known."""
    if opening := _OPENING.match(text):
        start, closing = opening.end(), re.compile(re.escape(REASONING_MARKS[opening[1]]))
    elif starts_in_reasoning or (starts_in_reasoning is None and _has_orphan_closing(text)):
        start, closing = 0, _CLOSING
    else:
        header = _ANSWER_HEADER.match(text)
        return Parts(answer_start=header.end() if header else 0)
    closed = closing.search(text, start)
    if not closed:
        return Parts(start, len(text), len(text))
    return Parts(start, closed.start(), _answer_start(text, closed.end()))


def starts_in_reasoning(prompt: object, prompt_end: str) -> bool | None:
    """Some chat templates open the reasoning themselves. A prompt that isn't messages may have opened it anywhere."""
    if prompt_end.rstrip().endswith(tuple(REASONING_MARKS)):
        return True
    return False if isinstance(prompt, list) else None


def _has_orphan_closing(text: str) -> bool:
    before, closing, _ = text.partition("</think>")
    return bool(closing) and before.endswith("\n") and "<think>" not in before


def _answer_start(text: str, after_reasoning: int) -> int:
    if header := _ANSWER_HEADER.match(text, after_reasoning):
        return header.end()
    if _HEADER_AFTER_REASONING.startswith(text[after_reasoning:]):  # it stops partway through the header
        return len(text)
    return len(text) - len(text[after_reasoning:].lstrip())
