"""The colour scales, each defined once. The terminal evaluates them; a page gets them as CSS.

In a page every token carries its measures as CSS variables, so changing the scale touches no token.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

lazy from viz.core.tokens import Token  # the command's --help lists the scales, and must not wait for pydantic

Colour = tuple[int, int, int]
DEFAULT_STEEPNESS = 15
RANK_BANDS = (1, 10, 100, 1000)


@dataclass(frozen=True)
class Measure:
    of: Callable[[Token], float | None]
    combine: Callable[[list[float]], float]  # over the pieces of one character


# By the name of the CSS variable that carries each.
MEASURES = {
    "p": Measure(attrgetter("probability"), math.prod),
    "b": Measure(attrgetter("surprisal"), sum),
    "x": Measure(attrgetter("step_perplexity"), max),
    "r": Measure(lambda token: token.rank and bisect_left(RANK_BANDS, token.rank), max),
}


@dataclass(frozen=True)
class Gradient:
    """Straight lines between stops, flat beyond the ends.

    The measure is one of MEASURES, or d (a comparison's difference in bits). For x the stops are on
    steepness * (x - 1).
    """

    measure: str
    stops: Mapping[float, Colour]

    def channel(self, index: int, value: float, steepness: float) -> float:
        value = steepness * (value - 1) if self.measure == "x" else value
        rises = (slope * min(max(value - start, 0), length) for start, length, slope in self._segments(index))
        return self._base(index) + sum(rises)

    def channel_css(self, index: int) -> str:
        value = "var(--steepness) * (var(--x) - 1)" if self.measure == "x" else f"var(--{self.measure})"
        rises = (
            f" + {slope:.8g} * clamp(0, {value} - {start}, {length})"
            for start, length, slope in self._segments(index)
            if slope
        )
        return f"{self._base(index)}{''.join(rises)}"

    def _base(self, index: int) -> int:
        return next(iter(self.stops.values()))[index]

    def _segments(self, index: int) -> list[tuple[float, float, float]]:
        return [
            (start, end - start, (after[index] - before[index]) / (end - start))
            for (start, before), (end, after) in pairwise(self.stops.items())
        ]


@dataclass(frozen=True)
class Scale:
    """A colour is the sum of its gradients. The legend lists labels with the measures that they stand for."""

    title: str
    standard: Sequence[Gradient]
    safe: Sequence[Gradient]  # for colour-blind readers
    legend: Mapping[str, Mapping[str, float]]

    def colour(
        self, measures: Mapping[str, float], *, safe: bool = False, steepness: float = DEFAULT_STEEPNESS
    ) -> Colour | None:
        gradients = self.safe if safe else self.standard
        if any(gradient.measure not in measures for gradient in gradients):
            return None

        def channel(index: int) -> int:
            total = sum(gradient.channel(index, measures[gradient.measure], steepness) for gradient in gradients)
            return min(max(int(total + 1e-9), 0), 255)

        return channel(0), channel(1), channel(2)


def css_channels(gradients: Sequence[Gradient]) -> str:
    return " ".join(f"round(down, {' + '.join(g.channel_css(index) for g in gradients)}, 1)" for index in range(3))


_WHITE, _BLACK, _RED, _YELLOW, _GREEN = (255, 255, 255), (0, 0, 0), (255, 0, 0), (255, 255, 0), (0, 255, 0)
# Orange against blue, and light against dark, stay apart in each common kind of colour blindness.
# On every scale of sureness, blue is sure and orange is unsure.
_ORANGE, _SAND, _SKY, _BLUE = (240, 100, 0), (255, 225, 150), (150, 210, 255), (40, 130, 255)
_BROWN = (110, 30, 0)
_PROBABILITY = Gradient("p", {0: _RED, 0.5: _YELLOW, 1: _GREEN})
_SAFE_PROBABILITY = Gradient("p", {0: _ORANGE, 0.5: _SAND, 1: _BLUE})
_DIFFERENCE = Gradient("d", {-4: _ORANGE, 0: _WHITE, 4: _BLUE})

SCALES = {
    "probability": Scale(
        "Probability",
        [_PROBABILITY],
        [_SAFE_PROBABILITY],
        {f"{share:.0%}": {"p": share} for share in (0, 0.25, 0.5, 0.75, 1)},
    ),
    "perplexity": Scale(
        "Perplexity",
        [Gradient("x", {0: _WHITE, 255: _RED})],
        [Gradient("x", {0: _WHITE, 255: _ORANGE})],
        {str(choices): {"x": choices} for choices in (1, 3, 6, 12, 18)},
    ),
    "both": Scale(
        "Both",
        [_PROBABILITY, Gradient("x", {0: _BLACK, 255: (0, 0, 255)})],
        [_SAFE_PROBABILITY, Gradient("x", {0: _BLACK, 255: (-130, -100, -150)})],
        {"sure": {"p": 1, "x": 1}, "toss-up": {"p": 0.5, "x": 2}, "fluke": {"p": 0, "x": 1}, "lost": {"p": 0, "x": 18}},
    ),
    "rank": Scale(
        "Rank",
        [Gradient("r", dict(enumerate([_GREEN, _YELLOW, (255, 140, 0), _RED, (170, 0, 255)])))],
        [Gradient("r", dict(enumerate([_BLUE, _SKY, _SAND, _ORANGE, _BROWN])))],
        {name: {"r": band} for band, name in enumerate(["1", "≤10", "≤100", "≤1,000", "more"])},
    ),
    "surprisal": Scale(
        "Surprisal",
        [Gradient("b", {0: _WHITE, 5: (255, 190, 0), 10: _RED, 16: (170, 0, 255)})],
        [Gradient("b", {0: _WHITE, 5: _SAND, 10: _ORANGE, 16: _BROWN})],
        {"0 bits": {"b": 0}, **{str(bits): {"b": bits} for bits in (4, 8, 12, 16)}},
    ),
    "difference": Scale(
        "Difference",
        [_DIFFERENCE],
        [_DIFFERENCE],
        {"likelier in A": {"d": -4}, "same": {"d": 0}, "likelier in B": {"d": 4}},
    ),
}


def measures_of(pieces: Sequence[Token]) -> dict[str, float]:
    """Of one token, or of the pieces of one character together. What isn't known is left out."""
    if len(pieces) == 1:
        return {name: value for name, measure in MEASURES.items() if (value := measure.of(pieces[0])) is not None}
    measures = {}
    for name, measure in MEASURES.items():
        known = [value for value in map(measure.of, pieces) if value is not None]
        if len(known) == len(pieces):
            measures[name] = measure.combine(known)
    return measures
