"""Two scorings of one text, side by side, each token carrying its difference from the other side."""

from collections.abc import Sequence

from markupsafe import Markup

from viz.core.comparison import Comparison
from viz.core.trace import Trace
from viz.render import formats
from viz.render.assets import render
from viz.render.passage import passage
from viz.render.spans import Details, Remarks, Spans, no_remarks


class _SideSpans(Spans):
    counterparts: dict[int, tuple[int, float, float | None]]  # where both sides scored: the other's index, bits, KL

    def measures(self, index: int) -> dict[str, float]:
        difference = {"d": self.counterparts[index][1]} if index in self.counterparts else {}
        return super().measures(index) | difference

    def details(self, index: int) -> Details:
        details = super().details(index)
        if index in self.counterparts:
            other, bits, kl = self.counterparts[index]
            details["versus"] = (other, round(bits, 2), kl and round(kl, 3))
        return details


def _side(comparison: Comparison, trace: Trace, remarks: Remarks, *, is_a: bool) -> Spans:
    spans = _SideSpans.of(trace, remarks)
    spans.counterparts = {}
    for stretch in comparison.stretches:
        if stretch.difference is None:
            continue
        own, other = (stretch.a, stretch.b) if is_a else (stretch.b, stretch.a)
        for place, index in enumerate(own):
            # Where the tokenizers split differently, the two sides share only the stretch's first prediction.
            place = place if stretch.kl is not None and len(own) == len(other) else 0
            kl = None if stretch.kl is None else comparison.kl[stretch.a[place]]
            spans.counterparts[index] = (other[place], stretch.difference, kl)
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
