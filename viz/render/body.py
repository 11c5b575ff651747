"""Lays a passage's tokens out: as they were written or as Markdown, all at once or while they stream in."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from markupsafe import Markup

from viz.core.parts import REASONING_MARKS, Parts, find_parts
from viz.core.summary import summarise
from viz.core.tokens import Token
from viz.core.trace import Trace
from viz.render.assets import render
from viz.render.elements import Edit, Element, Node, edits, to_html
from viz.render.markdown import Container, Line, State, markdown_lines
from viz.render.spans import Record, Spans

_LONGEST_CLOSING_MARK = max(map(len, REASONING_MARKS.values()))
_OPENING_CHARACTERS = 64  # within which reasoning opens, if it does
_LIVE_THINKING = Container("div", ' class="thinking live"', 0)
# Long text is cut into parts, so that the browser can skip those out of sight: after a line, or else before a word.
_PART_TOKENS, _LONG_LINE_TOKENS = 400, 3000


class Update(TypedDict):
    """What `Passage.append` in static/viewer/passage.js applies."""

    records: list[Record]
    clear: bool  # whether to empty the text before the edits
    edits: list[Edit]


class Revision(TypedDict):
    """What `Passage.revise` applies."""

    keep: int
    records: list[Record]
    html: str


def revision(spans: Spans, keep: int) -> Revision:
    """For a passage on show without Markdown, whose first `keep` tokens are those of `spans`."""
    return {"keep": keep, "records": spans.records(keep), "html": spans.whole(keep)}


def body(spans: Spans, *, markdown: bool, parts: Parts | None = None) -> Markup:
    """`parts` are the trace's; without them, the text's own marks tell."""
    parts = parts or find_parts(spans.text_from(0))
    if not (markdown or spans.folds or parts.is_unmarked(spans.length)):
        parts = Parts()
    start = _thinking_end(spans, parts)
    nodes: list[Node] = [_thinking(spans, start)] if start else []
    if parts.calls_start is None or not start <= parts.calls_start < spans.length:
        return Markup(to_html(nodes + _tree(_lines(spans, State(start), markdown=markdown))))
    if parts.calls_start > start:
        nodes += _tree(_lines(spans, State(start), parts.calls_start, markdown=markdown))
    calls = _tree(_raw_parts(spans, parts.calls_start, spans.length))
    return Markup(to_html([*nodes, Element("div", ' class="calls" role="group" aria-label="Tool calls"', calls)]))


def _lines(spans: Spans, state: State, end: int | None = None, *, markdown: bool) -> Iterator[Line]:
    end = spans.length if end is None else end
    if markdown and spans.length:
        return markdown_lines(spans, state, end)
    return _raw_parts(spans, state.offset, end)


def _raw_parts(spans: Spans, start: int, end: int) -> Iterator[Line]:
    def part(start: int, end: int) -> Line:
        return Line(Element("div", ' class="part raw" dir="auto"', spans.between(start, end)), State(end))

    index = first = spans.index_at(start)
    while (index := max(index + 1, first + _PART_TOKENS)) < len(spans.tokens) and spans.starts[index] < end:
        is_long = index - first >= _LONG_LINE_TOKENS and spans.tokens[index].text.startswith(" ")
        if spans.tokens[index - 1].text.endswith("\n") or is_long or index - first >= 2 * _LONG_LINE_TOKENS:
            yield part(start, spans.starts[index])
            start = spans.starts[index]
            first = spans.index_at(start)
    if spans.tokens and (start < end or not spans.length):
        yield part(start, end)


def _tree(lines: Iterable[Line], inside: Sequence[Container] = ()) -> list[Node]:
    """The lines in their containers. `inside` are those that earlier lines have opened."""
    root = Element("", "", [])
    path: list[tuple[Container, Element]] = []

    def enter(containers: Sequence[Container]) -> Element:
        parent = root
        for depth, container in enumerate(containers):
            if depth == len(path) or path[depth][0] != container:
                path[depth:] = [(container, Element(container.tag, container.attributes, []))]
                parent.children.append(path[depth][1])
            parent = path[depth][1]
        return parent

    enter(inside)
    for line in lines:
        enter(line.after.containers).children.append(line.element)
    return root.children


def _thinking_end(spans: Spans, parts: Parts) -> int:
    return min(parts.answer_start, spans.length) if parts.reasoning_end else 0


def _thinking(spans: Spans, end: int) -> str:
    summary = summarise(spans.tokens[: spans.index_at(end - 1) + 1])
    text = Markup(to_html(_tree(_raw_parts(spans, 0, end))))
    return str(render("thinking.html", body=text, summary=summary, is_open=end == spans.length))


class LiveBody:
    """Turns new tokens into updates whose cost doesn't depend on how many came before.

    Only the lines that can still change are laid out again, and only what differs in them is sent.
    """

    def __init__(self, spans: Spans, *, markdown: bool) -> None:
        self._spans = spans
        self._markdown = markdown
        self._settled = State()  # before the lines that can still change
        self._drawn: list[Node] = []  # those lines, as the browser has them
        self._may_be_thinking = markdown
        self._is_thinking = self._has_closing_mark = False

    def update(self, tokens: Sequence[Token], metadata: Trace | None = None) -> Update | None:
        """`tokens` is the whole passage so far. `metadata` has what a server has told of its parts since."""
        spans, sent = self._spans, len(self._spans.tokens)
        if len(tokens) == sent:
            return None
        spans.extend(tokens[sent:])
        if metadata:
            spans.starts_in_reasoning = metadata.starts_in_reasoning
        has_begun = self._has_begun_thinking(sent)
        thinking = self._finished_thinking(sent, metadata.known_parts if metadata else None)
        if has_begun or thinking:
            self._settled, self._drawn, self._is_thinking = State(thinking), [], not thinking
        lines = list(_lines(spans, self._settled, markdown=self._markdown and not self._is_thinking))
        if self._is_thinking:
            lines = [Line(line.element, State(line.after.offset, (_LIVE_THINKING,))) for line in lines]
        tree = _tree(lines, self._settled.containers)
        changes = list(edits(self._drawn, [_thinking(spans, thinking), *tree] if thinking else tree))
        self._settle(lines)
        return {"records": spans.records(sent), "clear": has_begun or bool(thinking), "edits": changes}

    def _settle(self, lines: list[Line]) -> None:
        """The last line may grow, and so make a table's header of the one before it, or unmake it."""
        open_count = 2 if len(lines) > 1 and lines[-2].may_be_header else 1
        if len(lines) > open_count:
            self._settled = lines[-open_count - 1].after
        self._drawn = _tree(lines[-open_count:], self._settled.containers)

    def _has_begun_thinking(self, sent: int) -> bool:
        spans = self._spans
        if self._is_thinking or not self._may_be_thinking or spans.starts[sent] > _OPENING_CHARACTERS:
            return False
        return bool(find_parts(spans.text_from(0), spans.starts_in_reasoning).reasoning_end)

    def _finished_thinking(self, sent: int, known: Parts | None) -> int:
        """Where the thinking ends, once: when the answer has begun."""
        if not self._may_be_thinking:
            return 0
        spans = self._spans
        recent = spans.text_from(max(spans.starts[sent] - _LONGEST_CLOSING_MARK, 0))
        self._has_closing_mark |= any(mark in recent for mark in REASONING_MARKS.values())
        if not (known or self._has_closing_mark) or not spans.text_from(spans.starts[sent]).strip():
            return 0
        parts = known or find_parts(spans.text_from(0), spans.starts_in_reasoning)
        end = _thinking_end(spans, parts)
        self._has_closing_mark = parts.reasoning_end < spans.length  # or it was another family's mark
        self._may_be_thinking = end == spans.length
        return 0 if self._may_be_thinking else end
