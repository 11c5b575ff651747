"""Markdown in which every visible character stays inside its token's element.

markdown-it reports lines but not columns, so each piece of text is traced back to its offset in the source.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from markdown_it import MarkdownIt, rules_inline
from markdown_it.common.utils import escapeHtml, unescapeAll
from markdown_it.token import Token as Node

from viz.render.spans import Spans


def _link(state: rules_inline.StateInline, silent: bool) -> bool:
    """markdown-it's own rule, noting where the link ends: its address isn't among the nodes."""
    found = rules_inline.link(state, silent)
    if found and not silent:
        state.tokens[-1].meta["end"] = state.pos
    return found


class Parser(MarkdownIt):
    """No raw HTML, no images, and only web links. Indentation and link definitions stay as they were written."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False, "breaks": True})
        self.enable(["table", "strikethrough"]).disable(["image", "autolink", "reference", "code"])

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


_PARSER = Parser().disable("text_join")  # which would merge an escape like \* into the text around it
_PARSER.inline.ruler.at("link", _link)


@dataclass
class Block:
    """A top-level block. It reaches to where the next one starts."""

    start: int
    nodes: list[Node]

    @property
    def is_plain(self) -> bool:
        """A paragraph with nothing to format."""
        return self.nodes[0].type == "paragraph_open" and all(
            child.type in ("text", "softbreak", "hardbreak") for child in self.nodes[1].children or ()
        )


class Document:
    """The Markdown in `text`, which starts at offset `start` of its passage."""

    def __init__(self, text: str, start: int = 0) -> None:
        source = text.replace("\r", " ").replace("\0", "␀")  # markdown-it's own mending would shift the offsets
        self._lines = source.split("\n")
        self._line_starts = list(accumulate((len(line) + 1 for line in self._lines), initial=start))
        self.blocks: list[Block] = []
        for node in _PARSER.parse(source):
            if node.level == 0 and node.map:
                self.blocks.append(Block(self._line_starts[node.map[0]], []))
            self.blocks[-1].nodes.append(node)

    def html(self, block: Block, spans: Spans) -> str:
        nodes, column, quotes = [], None, 0
        for node in block.nodes:
            quotes += node.nesting * (node.tag == "blockquote")
            if node.type == "tr_open":
                assert node.map
                line = self._lines[node.map[0]]
                column = len(line) - len(line.split(">", quotes)[-1])
            elif node.type == "tr_close":
                column = None
            elif node.type == "fence":
                node = self._fence(node, spans)
            elif node.type == "inline":
                assert node.map
                if column is None:
                    offsets = self._line_offsets(node.content, node.map[0])
                else:
                    offsets, column = self._cell_offsets(node.content, node.map[0], column)
                node = node.copy(children=list(_inline(node, offsets, spans)))
            nodes.append(node)
        return str(_PARSER.renderer.render(nodes, _PARSER.options, {}))

    def _fence(self, node: Node, spans: Spans) -> Node:
        assert node.map
        offsets: list[int] = []
        for number, piece in enumerate(node.content.split("\n"), node.map[0] + 1):
            if len(offsets) < len(node.content):
                end = self._line_starts[number + 1]  # a line of code is the end of its source line
                offsets += (max(offset, self._line_starts[number]) for offset in range(end - len(piece) - 1, end))
        last = spans.starts[-1] - 1
        code = spans.scattered(node.content, [min(offset, last) for offset in offsets[: len(node.content)]])
        language = "".join(f' class="language-{escapeHtml(name)}"' for name in unescapeAll(node.info).split()[:1])
        return Node("html_block", "", 0, content=f"<pre><code{language}>{code}</code></pre>\n", block=True)

    def _line_offsets(self, content: str, number: int) -> list[int]:
        offsets: list[int] = []
        for piece in content.split("\n"):
            core = piece.lstrip(" \t")
            while (column := self._lines[number].rfind(core)) < 0:  # past lines of white space that were trimmed
                number += 1
            start = self._line_starts[number] + column
            offsets += [start] * (len(piece) - len(core)) + list(range(start, start + len(core) + 1))
            number += 1
        return offsets

    def _cell_offsets(self, content: str, number: int, column: int) -> tuple[list[int], int]:
        offsets = []
        for character in content:
            column = self._lines[number].index(character, column) + 1
            offsets.append(self._line_starts[number] + column - 1)
        return offsets, column


def _inline(parent: Node, offsets: Sequence[int], spans: Spans) -> Iterator[Node]:
    source, cursor = parent.content, 0

    def coloured(text: str, start: int) -> str:
        return spans.scattered(text, offsets[start : start + len(text)])

    def markup(html: str) -> Node:
        return Node("html_inline", "", 0, content=html)

    for node in parent.children or ():
        if node.type == "text":
            cursor = source.index(node.content, cursor)
            yield markup(coloured(node.content, cursor))
            cursor += len(node.content)
        elif node.type == "text_special":  # an escape or an entity
            cursor = source.index(node.markup, cursor) + len(node.markup)
            yield markup(coloured(node.content, cursor - len(node.content)))
        elif node.type == "code_inline":
            cursor = source.index(node.markup, cursor) + len(node.markup)
            closing = re.compile(f"(?<!`){node.markup}(?!`)").search(source, cursor)
            assert closing
            padding = (closing.start() - cursor - len(node.content)) // 2
            yield markup(f"<code>{coloured(node.content, cursor + padding)}</code>")
            cursor = closing.end()
        else:
            written = {"softbreak": "\n", "hardbreak": "\n", "link_open": "["}.get(node.type, node.markup)
            cursor = node.meta.get("end") or source.index(written, cursor) + len(written)
            yield node
