"""The Markdown within one line: emphasis, code and links. Their marks stay in the text, set small and faint.

It is stricter than CommonMark where models write arithmetic, names and LaTeX (`2*3*4`, `__init__`, `$a*b*c$`), and
looser beside CJK punctuation, where CommonMark leaves bold that ends in a full-width colon plain.
"""

import re

from viz.render.elements import Element, Node
from viz.render.spans import Spans, escape

MARKUP = ' class="markup"'
ASIDE = ' class="aside"'  # markup that people read: a link's address, or a code block's language

_MASK = "\ue000"
_VERBATIM = re.compile(
    r"""
      (?<!`)(?P<ticks>`++) .+? (?<!`)(?P=ticks)(?!`)
    | \\\( .{0,400}? \\\) | \\\[ .{0,400}? \\\] | \$\$ [^$]+ \$\$ | \$(?!\s) [^$]+ (?<!\s)\$(?!\d)
    | \\[*_`~|\[\]$\\]
    | https?:// (?: [^\s()<>\[\]*|`] | \([^\s()]*\) )+ (?<![_~])
    """,
    re.VERBOSE,
)
_NOT_AN_OPERATOR = r"(?<![0-9A-Za-zΑ-ω)\]}/*^])"
_REST_OF_GLOB = r"/(?![^*]*+(?<!/)\*\*(?!/))"  # **/*.py or **/tests/**, unlike **/etc/hosts**
_STYLED = re.compile(
    rf"""
    (?=[`*_~\[]) (?:
      (?P<ticks>`++) (?P<code>{_MASK}+) (?P=ticks)
    | {_NOT_AN_OPERATOR} (?:
          \*\*\* (?!\s) (?P<both>[^*]+) (?<!\s) \*\*\*
        | \*\* (?! \s | \*[^*]++\*\* | {_REST_OF_GLOB} )
          (?P<strong>(?: [^*] | \*(?!\*) | \*(?=\*\*(?!\*)) )++) (?<!\s) \*\* (?!(?<=/\*\*)/)
        | \* (?![\s.,/)]) (?P<em>(?: [^*] | \*\*[^*]+\*\* | (?<=\ )\*\  )++) (?<![\s(/]) \* (?![0-9A-Za-z*])
      )
    | (?<!\w) __ (?=[^\s_]+\s) (?P<strong_>[^_]+) (?<!\s) __ (?!\w)
    | (?<!\w) _ (?![\s{{]) (?P<em_>[^_]+) (?<!\s) _ (?!\w)
    | ~~ (?!\s) (?P<s>[^~]+) (?<!\s) ~~
    | \[ (?P<a>[^\[\]]+) \]\( {_MASK}+ (?:\ "[^"]*")? \)
    )
    """,
    re.VERBOSE,
)


def _masked(match: re.Match[str]) -> str:
    ticks = match["ticks"] or ""
    return ticks + _MASK * (len(match[0]) - 2 * len(ticks)) + ticks


class Inline:
    """One line, which starts at `offset` in its passage. Methods take positions in the line."""

    def __init__(self, spans: Spans, text: str, offset: int) -> None:
        self.text = text
        self.masked = _VERBATIM.sub(_masked, text)  # so that nothing in code, mathematics or an address is markup
        self._spans = spans
        self._offset = offset

    def plain(self, start: int, end: int) -> list[Node]:
        return self._spans.between(self._offset + start, self._offset + end)

    def wrapped(self, start: int, end: int, attributes: str = MARKUP) -> list[Node]:
        return [Element("span", attributes, self.plain(start, end))] if start < end else []

    def styled(self, start: int, end: int) -> list[Node]:
        nodes, done = [], start
        for match in _STYLED.finditer(self.masked[start:end]):  # a slice, so that the marks around it don't count
            nodes += self.plain(done, start + match.start()) + self._construct(match, start)
            done = start + match.end()
        return nodes + self.plain(done, end)

    def _construct(self, match: re.Match[str], offset: int) -> list[Node]:
        kind = match.lastgroup or ""
        before, after, start, end = (offset + place for place in (*match.span(), *match.span(kind)))
        attributes, closing = "", MARKUP
        if kind == "a":
            address = self.text[end + 2 : after - 1].partition(" ")[0]
            if not address.startswith(("http://", "https://")):
                return self.plain(before, after)
            attributes, closing = f' href="{escape(address)}" target="_blank" rel="noreferrer"', ASIDE
        content = self.styled(start, end)
        if kind == "both":
            element = Element("strong", "", [Element("em", "", content)])
        else:
            element = Element(kind.rstrip("_"), attributes, content)
        return [*self.wrapped(before, start), element, *self.wrapped(end, after, closing)]
