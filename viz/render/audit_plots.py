"""An audit's two plots, as pictures that need nothing else and read well on light and dark pages."""

import base64
import io
import threading
from typing import Any

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from viz.analysis.audit.report import UNDER_TRAINED, Report

_GREY, _ORANGE, _BLUE = "#80838e", "#ee6a1c", "#5b7cfa"
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _GREY),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "figure.figsize": (8.2, 3.2),
    "figure.constrained_layout.use": True,
    "font.size": 9,
}
_ONE_AT_A_TIME = threading.Lock()  # matplotlib's style is global


def plots(report: Report) -> dict[str, str]:
    """A data URL for each caption."""
    drawings = {"The indicators against each other, coloured by id": _indicators}
    if any(token.max_prob is not None for token in report.candidates):
        drawings["The indicator against the highest probability that a prompt got"] = _verdicts
    pictures = {}
    with _ONE_AT_A_TIME, rc_context(_STYLE):
        for caption, draw in drawings.items():
            figure, file = Figure(), io.BytesIO()
            draw(figure, report)
            figure.savefig(file, format="png", dpi=150, transparent=True, metadata={"Software": None})
            pictures[caption] = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return pictures


def _indicators(figure: Figure, report: Report) -> None:
    others = {"l2_distance": "L2 distance from the reference"}
    if not report.subject.tied:
        others["cosine_distance"] = "cosine distance from the reference"
    if report.subject.head_bias:
        others["bias"] = "head bias"
    tokens = list(report.tokens.values())
    ids, indicator = np.array(list(report.tokens)), np.array([token.indicator for token in tokens])
    panels = figure.subplots(1, len(others), squeeze=False)[0]
    for panel, (name, label) in zip(panels, others.items(), strict=True):
        values = np.array([getattr(token, name) for token in tokens])
        points = panel.scatter(indicator, values, c=ids, s=4, linewidths=0, cmap="rainbow")
        panel.set(xlabel=report.subject.indicator, ylabel=label)
    figure.colorbar(points, ax=panels[-1], label="token id")


def _verdicts(figure: Figure, report: Report) -> None:
    panel = figure.subplots()
    tested = [token for token in report.candidates if token.max_prob is not None]
    groups = (
        ("verified", "o", _ORANGE, [token for token in tested if token.verified]),
        ("not verified", "o", _BLUE, [t for t in tested if not (t.verified or t.max_prob_is_lower_bound)]),
        ("not verified; at least this", "^", _BLUE, [token for token in tested if token.max_prob_is_lower_bound]),
    )
    for label, marker, colour, tokens in groups:
        if tokens:
            heights = [max(token.max_prob or 0, 1e-30) for token in tokens]
            panel.scatter([t.indicator for t in tokens], heights, 14, colour, marker=marker, label=label, linewidths=0)
    panel.axhline(UNDER_TRAINED, color=_GREY, linestyle="--", linewidth=1)
    panel.set(xlabel=report.subject.indicator, ylabel="max_prob", yscale="log")
    figure.legend(loc="outside upper center", ncols=3)
