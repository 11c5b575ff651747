"""Lays a passage's tokens out: as they were written or as Markdown, all at once or while they stream in."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from markupsafe import Markup

from viz.core.trace import Token, summarise
from viz.render.assets import render
from viz.render.markdown import Block, Document
from viz.render.spans import Spans

_THINK_OPEN, _THINK_CLOSE = "<think>", "</think>"
# Long text is cut into blocks, so that the browser can skip those out of sight: after a line, or else before a word.
_BLOCK_TOKENS, _MAX_BLOCK_TOKENS = 400, 3000


def body(spans: Spans, *, markdown: bool) -> Markup:
    if not markdown:
        return Markup(_raw(spans, 0, spans.starts[-1], spans.ending()))
    text = spans.text_from(0)
    start = _thinking_end(text)
    thinking = _thinking(spans, start, is_open=start == len(text)) if start else ""
    document = Document(text[start:], start)
    return Markup(thinking + _blocks(spans, document, document.blocks, start, len(text), spans.ending()))


def _thinking_end(text: str) -> int:
    """Some templates write the opening tag themselves, so the closing one alone on its line counts too."""
    before, closed, after = text.partition(_THINK_CLOSE)
    if before.lstrip().startswith(_THINK_OPEN) or (closed and before.endswith("\n") and _THINK_OPEN not in before):
        return len(text) - len(after.lstrip("\n"))
    return 0


def _thinking(spans: Spans, end: int, *, is_open: bool) -> str:
    summary = summarise(spans.tokens[: spans.index_at(end - 1) + 1])
    return str(render("thinking.html", body=Markup(_raw(spans, 0, end)), summary=summary, is_open=is_open))


def _blocks(spans: Spans, document: Document, blocks: Sequence[Block], start: int, end: int, ending: str = "") -> str:
    """Paragraphs with nothing to format stay as written, so that their spaces and newlines stay in sight."""
    ends = [block.start for block in blocks[1:]] + [end]
    parts = []
    for is_plain, run in groupby(zip(blocks, ends, strict=False), key=lambda pair: pair[0].is_plain):
        members, member_ends = zip(*run, strict=True)
        if is_plain:
            is_last = member_ends[-1] == end
            parts.append(_raw(spans, start, member_ends[-1], ending if is_last else ""))
            ending = "" if is_last else ending
        else:
            parts += (_rich(spans, document, *block) for block in zip(members, member_ends, strict=True))
        start = member_ends[-1]
    return "".join(parts) + _raw(spans, start, end, ending)


def _rich(spans: Spans, document: Document, block: Block, end: int) -> str:
    try:
        return f'<div class="rich">{document.html(block, spans)}</div>'
    except (ValueError, IndexError):  # text that can't be traced to its tokens must not make a saved chat unreadable
        return _raw(spans, block.start, end)


def _raw(spans: Spans, start: int, end: int, ending: str = "") -> str:
    cuts, first = [start], spans.index_at(start)
    for index in range(first, spans.index_at(end)):
        after_line = index - first >= _BLOCK_TOKENS and spans.tokens[index - 1].text.endswith("\n")
        if after_line or (index - first >= _MAX_BLOCK_TOKENS and spans.tokens[index].text.startswith(" ")):
            cuts.append(spans.starts[index])
            first = index
    parts = [spans.between(left, right) for left, right in zip(cuts, [*cuts[1:], end], strict=True)]
    parts[-1] += ending
    classes = "raw long" if spans.index_at(end) - spans.index_at(start) > _BLOCK_TOKENS else "raw"
    return "".join(f'<div class="{classes}">{part}</div>' for part in parts if part)


class LiveBody:
    """Turns new tokens into updates whose size doesn't depend on how many came before.

    The open block is a raw tail. When a later block starts, the blocks before it are closed: formatted, and sent once.
    """

    def __init__(self, spans: Spans, *, markdown: bool) -> None:
        self._spans = spans
        self._markdown = markdown
        self._closed = 0  # the offset where the tail starts
        self._checked = 0  # where the text ended when the tail was last parsed
        self._line_is_new = False

    def update(self, tokens: Sequence[Token]) -> dict[str, Any] | None:
        """`tokens` is the whole passage so far."""
        spans, sent = self._spans, len(self._spans.tokens)
        if len(tokens) == sent:
            return None
        spans.extend(tokens[sent:])
        update: dict[str, Any] = {"records": spans.records(sent)}
        if closed := self._close_markdown(sent) if self._markdown else self._close_raw():
            return update | {"closed": closed, "tail": spans.between(self._closed, spans.starts[-1])}
        return update | {"tail": spans.whole(sent)}

    def _close_raw(self) -> str:
        spans, start = self._spans, self._closed
        first, count = spans.index_at(start), len(spans.tokens)
        if count - first < 2 * _BLOCK_TOKENS:
            return ""
        line_ends = (i for i in range(count, count - _BLOCK_TOKENS, -1) if spans.tokens[i - 1].text.endswith("\n"))
        self._closed = spans.starts[next(line_ends, count if count - first > _MAX_BLOCK_TOKENS else first)]
        return _raw(spans, start, self._closed)

    def _close_markdown(self, sent: int) -> str:
        spans, start, end = self._spans, self._closed, self._spans.starts[-1]
        self._line_is_new |= any("\n" in token.text for token in spans.tokens[sent:])
        # A long open block is parsed again only when it has grown by a share of itself, which keeps the cost flat.
        if not self._line_is_new or (end - self._checked) * 8 < end - start - 2000:
            return ""
        self._checked = end
        text = spans.text_from(start)
        last_line = text.rpartition("\n")[2]
        self._line_is_new = not last_line.strip()
        if not start and (thinking_end := _thinking_end(text)):
            if thinking_end == len(text):
                return ""
            self._closed = thinking_end
            return _thinking(spans, thinking_end, is_open=False)
        # Until a line is whole, only one that starts with a letter is sure to be what it seems.
        document = Document(text if last_line[:1].isalpha() else text.removesuffix(last_line), start)
        if len(document.blocks) < 2:
            return ""
        self._closed = document.blocks[-1].start
        return _blocks(spans, document, document.blocks[:-1], start, self._closed)
