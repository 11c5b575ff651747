"""Markdown as a way to style the text, never to rewrite it: each character is drawn once, in order, in its token.

It is read a line at a time, and only a table's header depends on what follows it. So a line can be drawn as it is
written, and nesting has no limit.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from viz.render.elements import Element, Node
from viz.render.inline import ASIDE, MARKUP, Inline
from viz.render.spans import Spans

_PART_CHARACTERS = 2000  # lines are grouped into parts, so that the browser can skip those out of sight

# A line without end is broken, before a word if it has any, so that redrawing it has a bounded cost.
_LINE = re.compile(r".{0,8000}+\n|.{8000}[^ \n]{0,200}+\n?|.+")
_OPENING_FENCE = re.compile(r"[ \t>]*+(?:(?:[-*+]|\d+[.)]) +)?(?:(`{3,}+)[^`]*$|(~{3,}+)[^~]*$)")
_CLOSING_FENCE = re.compile(r"[ \t>]*+(`+|~+)\s*$")
_RULE = re.compile(r"[ \t]*+([-*_=])(?: *+\1){2,}+\s*$")
_QUOTE = re.compile(r"(?: {0,3}>(?=[\s>]))+")
_HEADING = re.compile(r" {0,3}(#{1,6})(?= )")
_MARKER = re.compile(r"([ \t]*+)([-*+•]|\d{1,3}[.)])(?= )")
_INDENT = re.compile(r"([ \t]+)()(?= \S)")
_DELIMITER_ROW = re.compile(r"(?=.*\|)(?=.*-)(?![ \t]*- [^|])[-|:\s]+$")
_BAR = re.compile(r"\([^()|\s][^()|]*(?<! )\|[^()|]*\)|(\|)")  # not the one in P(A|B)
_MATH_BLOCKS = {"$$": "$$", "\\[": "\\]"}


class Container(NamedTuple):
    """An element that holds several lines."""

    tag: str
    attributes: str
    start: int  # tells it from its neighbours


@dataclass(frozen=True, slots=True)
class State:
    """All that a line needs to know about those before it."""

    offset: int = 0
    containers: tuple[Container, ...] = ()  # of the line before, outermost first
    fence: str = ""  # that opened the code block
    math_end: str = ""
    alignments: tuple[str, ...] = ()  # of the table's columns
    in_list: bool = False


class Line(NamedTuple):
    element: Element
    after: State
    may_be_header: bool = False


def markdown_lines(spans: Spans, state: State, end: int) -> Iterator[Line]:
    texts = _LINE.findall(spans.text_from(state.offset)[: end - state.offset])
    for text, following in pairwise([*texts, ""]):
        line = _line(Inline(spans, text, state.offset), following, state)
        state = line.after
        yield line


def _line(line: Inline, following: str, state: State) -> Line:
    text, start, end = line.text, state.offset, state.offset + len(line.text)
    if state.fence:
        closing = _CLOSING_FENCE.match(text)
        if closing and closing[1].startswith(state.fence):
            return Line(Element("span", MARKUP, line.plain(0, len(text))), State(end, state.containers))
        return Line(Element("code", "", line.plain(0, len(text))), replace(state, offset=end))
    if state.alignments and "|" in text:
        return Line(_row(line, state.alignments, "td"), replace(state, offset=end))

    is_full = not state.containers or start - state.containers[0].start >= _PART_CHARACTERS
    part = Container("div", ' class="part"', start) if is_full else state.containers[0]
    if state.math_end and text.strip():
        math_end = "" if state.math_end in text else state.math_end
        return Line(Element("div", "", line.plain(0, len(text))), State(end, (part,), math_end=math_end))
    if fence := _OPENING_FENCE.match(text):
        language = fence.end(fence.lastindex or 0)
        children = line.wrapped(0, language) + line.wrapped(language, len(text), ASIDE)
        containers = (part, Container("pre", ' dir="ltr"', start))
        return Line(Element("span", "", children), State(end, containers, fence=fence[1] or fence[2]))
    if "|" in text and _DELIMITER_ROW.match(following):
        alignments = tuple(map(_alignment, following.strip().strip("|").split("|")))
        table = (part, Container("table", ' dir="auto"', start), Container("tbody", "", start))
        return Line(_row(line, alignments, "th"), State(end, table, alignments=alignments), may_be_header=True)

    in_list = bool(_MARKER.match(text)) or (state.in_list and text[0].isspace())
    after = State(end, (part,), math_end=_MATH_BLOCKS.get(text.strip(), ""), in_list=in_list)
    return Line(_prose(line, in_list=in_list), after, may_be_header="|" in text)


def _prose(line: Inline, *, in_list: bool) -> Element:
    end = len(line.text)
    if line.text.isspace():
        return Element("div", ' class="blank"', line.plain(0, end))
    if _RULE.match(line.text):
        return Element("div", ' class="rule"', line.wrapped(0, end))
    if heading := _HEADING.match(line.text):
        children = line.wrapped(0, heading.end()) + line.styled(heading.end(), end)
        return Element(f"h{len(heading[1])}", ' dir="auto"', children)
    if quote := _QUOTE.match(line.text):
        return Element("blockquote", ' dir="auto"', line.wrapped(0, quote.end()) + line.styled(quote.end(), end))
    if in_list and (item := _MARKER.match(line.text) or _INDENT.match(line.text)):
        indent, marker = item.groups()
        width = len(indent.expandtabs(4)) + max(len(marker), 2 if marker else 0)
        children = line.wrapped(0, item.end(), ' class="marker"') + line.styled(item.end(), end)
        return Element("div", f' class="item" dir="auto" style="--columns:{width}"', children)
    return Element("div", ' dir="auto"', line.styled(0, end))


def _alignment(delimiter: str) -> str:
    dashes = delimiter.strip()
    if dashes.endswith("-:"):
        return ' class="centre"' if dashes.startswith(":") else ' class="end"'
    return ""


def _row(line: Inline, alignments: tuple[str, ...], tag: str) -> Element:
    """Each bar has a narrow cell of its own. Cells past the header's number stay together in the last one."""
    text = line.masked
    start = len(text) - len(text.lstrip()) + 1 if text.lstrip().startswith("|") else 0
    end = max(len(text.rstrip().removesuffix("|")), start)
    bars = [match.start() for match in _BAR.finditer(text, start, end) if match[1]]
    if len(bars) >= len(alignments):
        bars = [bar for bar in bars if text[bar - 1 : bar + 2] == " | "] or bars
    edges = [start - 1, *bars[: len(alignments) - 1], end]

    def bar_cell(left: int, right: int) -> Node:
        return Element("td", ' class="edge"', line.wrapped(left, right))

    is_delimiter = tag == "td" and _DELIMITER_ROW.match(text) and "--" in text
    cells = [bar_cell(0, start)]
    for (left, right), alignment in zip(pairwise(edges), alignments, strict=False):
        content = line.wrapped(left + 1, right) if is_delimiter else line.styled(left + 1, right)
        cells += [Element(tag, alignment, content), bar_cell(right, len(text) if right == end else right + 1)]
    return Element("tr", ' class="delimiter"' if is_delimiter else "", cells)
