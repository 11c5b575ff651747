"""Scored texts and comparisons. They are held in memory, to be inspected and exported, and aren't saved."""

from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from viz.core.comparison import Comparison
from viz.core.conversation import new_id
from viz.core.errors import InputError
from viz.core.trace import Trace
from viz.render.assets import render
from viz.render.comparison import side_by_side
from viz.render.passage import labelled_passage
from viz.ui.forms import MAX_PAGE_TOKENS
from viz.ui.recent import Recent

KEY_PREFIX = "result-"
MAX_TEXTS_SHOWN = 2000
_KEPT_TOKENS, _LEAST_WEIGHT = 2 * MAX_PAGE_TOKENS, 1000


@dataclass
class Result:
    document: list[Trace] | Comparison
    id: str = field(default_factory=lambda: KEY_PREFIX + new_id())

    @property
    def traces(self) -> list[Trace]:
        return [self.document.a, self.document.b] if isinstance(self.document, Comparison) else self.document

    def key(self, place: int) -> str:
        return f"{self.id}/{place}"

    def html(self, first: int = 0) -> Markup:
        """Of a list, the texts from `first` on."""
        if isinstance(self.document, Comparison):
            return side_by_side(self.document, (self.key(0), self.key(1)))
        places = range(first, min(len(self.document), MAX_TEXTS_SHOWN))
        html = Markup().join(labelled_passage(self.document[place], self.key(place)) for place in places)
        if first <= MAX_TEXTS_SHOWN < len(self.document):
            html += render("app/more.html", shown=MAX_TEXTS_SHOWN)
        return html

    def event(self, html: Markup | None = None) -> dict[str, Any]:
        tab = "compare" if isinstance(self.document, Comparison) else "text"
        is_one_text = tab == "text" and len(self.traces) == 1
        can_go_on = is_one_text and bool(self.traces[0].sampling or self.traces[0].finish == "scored")
        return {"id": self.id, "tab": tab, "canGoOn": can_go_on, "html": self.html() if html is None else html}


class Results:
    def __init__(self) -> None:
        self._recent = Recent[Result](_KEPT_TOKENS)

    def keep(self, visitor: str, result: Result) -> Result:
        weight = _LEAST_WEIGHT + sum(len(trace.tokens) for trace in result.traces)
        self._recent.put(visitor, result.id, result, weight)
        return result

    def find(self, visitor: str, result_id: str) -> Result:
        if result := self._recent.get(visitor, result_id):
            return result
        raise InputError("That result is no longer in memory. Score the text again.")
