"""From raw logits to the distribution that a token is drawn from. Drawing and explaining both use this."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from viz.core.history import History
from viz.core.settings import CUTS, SUPPRESSION, Settings
from viz.core.stages import ADJUSTING_STAGES, CUTTING_STAGES, Ids, Mask, State
from viz.core.stages import Logits as Logits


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


class Suppressed(NamedTuple):
    """The ids that a checkpoint's generation config says are never to be drawn."""

    always: tuple[int, ...] = ()
    as_first_token: tuple[int, ...] = ()

    def after(self, history: History) -> tuple[int, ...]:
        return self.always if history.reply_length else self.always + self.as_first_token


NONE_SUPPRESSED = Suppressed()


class Distribution:
    """What is left of one step's logits after every stage of the sampler, and which stage cut what."""

    def __init__(
        self,
        logits: Logits,
        settings: Settings,
        history: History,
        bytes_of: Callable[[int], bytes],
        suppressed: Suppressed = NONE_SUPPRESSED,
    ) -> None:
        state = State(logits, settings, history, bytes_of)
        self._kept: dict[str, Mask] = {}
        if banned := suppressed.after(history):
            self._kept[SUPPRESSION] = np.isin(np.arange(len(logits)), banned, invert=True)
            state.scores = np.where(self._kept[SUPPRESSION], logits, np.float32(-np.inf))
        for stage in settings.changed:
            if stage in ADJUSTING_STAGES:
                state.scores = ADJUSTING_STAGES[stage](state)
                if stage in CUTS:
                    self._kept[stage] = state.scores > -np.inf
        with np.errstate(over="ignore"):
            self._log_weights = (state.scores - state.scores.max()) / np.float32(max(settings.temperature, 1e-30))
        self._weights = np.exp(self._log_weights)
        for stage in settings.changed:
            kept = CUTTING_STAGES[stage](state, self._weights) if stage in CUTTING_STAGES else None
            if kept is not None:
                self._kept[stage] = kept
                self._weights *= kept
        self._total = float(self._weights.sum())

    def cut_by(self, token_id: int) -> str | None:
        return next((stage for stage, kept in self._kept.items() if not kept[token_id]), None)

    def probability(self, token_id: int) -> float:
        return 0.0 if self.cut_by(token_id) else min(math.exp(self._log_weights[token_id]) / self._total, 1.0)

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
