"""From raw logits to the distribution that a token is drawn from. Drawing and explaining both use this."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from viz.core.settings import Settings

Logits = NDArray[np.float32]
Ids = NDArray[np.intp]

_SUM_SLACK = 1e-7  # so that 0.5 + 0.3 counts as exactly 0.8


def likeliest(scores: Logits, count: int) -> Ids:
    """Ids of the `count` highest scores, highest first; of equal scores, the lower id first."""
    lanes = 512
    whole = len(scores) // lanes * lanes
    floor = -np.inf
    if whole and count <= lanes:
        # At least `count` scores reach the count-th highest lane maximum, and few more do: only those need sorting.
        floor = np.sort(scores[:whole].reshape(-1, lanes).max(axis=0))[-count]
    contenders = np.flatnonzero(scores >= floor)
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


class Distribution:
    """What is left of one step's logits after every stage of the sampler, and which stage cut what."""

    def __init__(self, logits: Logits, settings: Settings, history: Iterable[int] = ()) -> None:
        scores = _penalise(logits, settings.repetition_penalty, history)
        with np.errstate(over="ignore"):
            self._log_weights = (scores - scores.max()) / np.float32(max(settings.temperature, 1e-30))
        self._weights = np.exp(self._log_weights)
        self._kept: dict[str, NDArray[np.bool_]] = {}
        if settings.temperature == 0:
            self._keep("temperature", _mask(scores.argmax(), len(scores)))
        if 0 < settings.top_k < len(scores):
            self._keep("top_k", scores >= np.partition(scores, -settings.top_k)[-settings.top_k])
        if settings.top_p < 1:
            self._keep("top_p", _mask(_nucleus(self._weights, settings.top_p, settings.strict_top_p), len(scores)))
        if settings.min_p > 0:
            self._keep("min_p", self._weights >= settings.min_p)  # the likeliest token's weight is 1
        self._total = float(self._weights.sum())

    def _keep(self, stage: str, kept: NDArray[np.bool_]) -> None:
        self._kept[stage] = kept
        self._weights *= kept

    def cut_by(self, token_id: int) -> str | None:
        return next((stage for stage, kept in self._kept.items() if not kept[token_id]), None)

    def probability(self, token_id: int) -> float:
        return 0.0 if self.cut_by(token_id) else math.exp(self._log_weights[token_id]) / self._total

    def remaining(self) -> dict[str, int]:
        """How many tokens are left after each stage that is switched on."""
        left = np.ones(len(self._weights), dtype=bool)
        counts = {}
        for stage, kept in self._kept.items():
            left &= kept
            counts[stage] = int(np.count_nonzero(left))
        return counts

    def draw(self, seed: int, position: int) -> int:
        """Race one exponential clock per id. Unlike a running sum, rounding can only flip a near-tie in that race."""
        ids = np.flatnonzero(self._weights > 0)
        if len(ids) == 1:
            return int(ids[0])
        clocks = np.random.default_rng([position, seed]).standard_exponential(ids[-1] + 1)
        return int(ids[(self._weights[ids] / clocks[ids]).argmax()])


def _mask(ids: Ids | np.intp, size: int) -> NDArray[np.bool_]:
    mask = np.zeros(size, dtype=bool)
    mask[ids] = True
    return mask


def _penalise(logits: Logits, penalty: float, history: Iterable[int]) -> Logits:
    if penalty == 1:
        return logits
    seen = np.fromiter(history, dtype=np.intp)
    scores = logits.copy()
    scores[seen] = np.where(logits[seen] < 0, logits[seen] * penalty, logits[seen] / penalty)
    return scores


def _nucleus(weights: Logits, top_p: float, strict: bool) -> Ids:
    total = float(weights.sum(dtype=np.float64))
    # Tokens under this floor hold less than 1 - p together, so neither rule reaches them.
    contenders = np.flatnonzero(weights >= (1 - top_p) * total / len(weights))
    ordered = contenders[np.argsort(-weights[contenders], kind="stable")]
    running = np.cumsum(weights[ordered], dtype=np.float64) / total
    if strict:
        return ordered[: max(1, int(np.searchsorted(running, top_p + _SUM_SLACK, side="right")))]
    return ordered[: np.searchsorted(running, top_p - _SUM_SLACK) + 1]
