"""Scored texts and comparisons. They are held in memory, to be inspected and exported, and aren't saved."""

from dataclasses import dataclass, field

from markupsafe import Markup

from viz.analysis.audit.results import remarks_for
from viz.core.comparison import Comparison
from viz.core.conversation import new_id
from viz.core.errors import InputError
from viz.core.trace import Trace
from viz.render.assets import render
from viz.render.comparison import side_by_side
from viz.render.passage import labelled_passage
from viz.ui.limits import MAX_SCORED_TOKENS
from viz.ui.recent import Recent

KEY_PREFIX = "result-"
MAX_TEXTS_SHOWN = 2000
_KEPT_TOKENS, _LEAST_WEIGHT = 2 * MAX_SCORED_TOKENS, 1000


@dataclass
class Result:
    document: list[Trace] | Comparison
    id: str = field(default_factory=lambda: KEY_PREFIX + new_id())
    earlier: str | None = None  # the result that Back leads to

    @property
    def tab(self) -> str:
        return "compare" if isinstance(self.document, Comparison) else "text"

    @property
    def traces(self) -> list[Trace]:
        return [self.document.a, self.document.b] if isinstance(self.document, Comparison) else self.document

    def key(self, place: int) -> str:
        return f"{self.id}/{place}"

    def html(self, first: int = 0) -> Markup:
        """Of a list, the texts from `first` on."""
        if isinstance(self.document, Comparison):
            return side_by_side(self.document, (self.key(0), self.key(1)), remarks=remarks_for)
        places = range(first, min(len(self.document), MAX_TEXTS_SHOWN))
        html = Markup().join(
            labelled_passage(self.document[place], self.key(place), remarks=remarks_for) for place in places
        )
        if first <= MAX_TEXTS_SHOWN < len(self.document):
            html += render("app/more.html", shown=MAX_TEXTS_SHOWN)
        return html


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
