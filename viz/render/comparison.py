"""Two scorings of one text, side by side, each token carrying its difference from the other side."""

from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from viz.core.comparison import Comparison, Stretch
from viz.core.trace import Trace
from viz.render import formats
from viz.render.assets import render
from viz.render.passage import passage
from viz.render.spans import Details, Remarks, Spans, no_remarks


class _SideSpans(Spans):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.counterparts: dict[int, tuple[Stretch, int | None, float | None]] = {}  # the other side's index, and KL

    def measures(self, index: int) -> dict[str, float]:
        difference = self.counterparts[index][0].difference if index in self.counterparts else None
        return super().measures(index) | ({} if difference is None else {"d": difference})

    def details(self, index: int) -> Details:
        details = super().details(index)
        stretch, other, kl = self.counterparts.get(index, (None, None, None))
        if stretch and stretch.difference is not None:
            details["versus"] = (other, round(stretch.difference, 2), kl and round(kl, 3))
        return details


def _side(comparison: Comparison, trace: Trace, remarks: Remarks, *, is_a: bool) -> Spans:
    spans = _SideSpans.of(trace, remarks(trace.revision))
    for stretch in comparison.stretches:
        own, other = (stretch.a, stretch.b) if is_a else (stretch.b, stretch.a)
        for place, index in enumerate(own):
            # Where the tokenizers split differently, the two sides share only the stretch's first prediction.
            place = place if stretch.kl is not None and len(own) == len(other) else 0
            kl = None if stretch.kl is None else comparison.kl[stretch.a[place]]
            spans.counterparts[index] = (stretch, other[place] if other else None, kl)
    return spans


def side_names(sources: Sequence[tuple[str, str | None, str | None]]) -> list[str]:
    """From each side's model, arithmetic and server. The last two are named only where the sides differ in them."""
    are_alike = len({source[1:] for source in sources}) == 1
    return [model if are_alike else f"{model} ({server or arithmetic})" for model, arithmetic, server in sources]


def side_by_side(comparison: Comparison, keys: tuple[str, str] = ("", ""), *, remarks: Remarks = no_remarks) -> Markup:
    has_perplexity = comparison.has_same_tokens and comparison.covers_both_sides  # or it could belie the verdict
    sides, traces = [], (comparison.a, comparison.b)
    models = side_names([(trace.model, trace.arithmetic, trace.server) for trace in traces])
    for name, model, trace, key in zip("AB", models, traces, keys, strict=True):
        spans = _side(comparison, trace, remarks, is_a=name == "A")
        sides.append((name, model, trace, passage(trace, key, spans=spans, has_perplexity=has_perplexity)))
    return render("comparison.html", comparison=comparison, sides=sides, visible=formats.visible)
