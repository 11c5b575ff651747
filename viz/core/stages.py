"""The sampler's stages, each under the name of the setting that switches it on. settings.py gives their order."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from viz.core.errors import InputError
from viz.core.history import History
from viz.core.setting_values import BAN
from viz.core.settings import Settings

Logits = NDArray[np.float32]
Ids = NDArray[np.intp]
Mask = NDArray[np.bool_]

_SUM_SLACK = 1e-7  # so that 0.5 + 0.3 counts as exactly 0.8
_IMPOSSIBLE = -1e27  # a score under this stands for minus infinity
_LARGEST_GROWTH = 1e30  # of DRY's penalty, which keeps it within float32


@dataclass
class State:
    """What a stage is given. `scores` are the logits after the adjustments so far."""

    scores: Logits
    settings: Settings
    history: History
    bytes_of: Callable[[int], bytes]


# Adjustments return new scores. A token whose score they make minus infinity is cut.


def _logit_bias(state: State) -> Logits:
    scores = state.scores.copy()
    for token_id, bias in state.settings.logit_bias.items():
        if token_id >= len(scores):
            raise InputError(f"Logit bias names token {token_id}, but the model's ids end at {len(scores) - 1}.")
        scores[token_id] += -np.inf if bias == BAN else bias
    if scores.max() == -np.inf:
        raise InputError("Logit bias bans every token.")
    return scores


def _repetition_penalty(state: State) -> Logits:
    scores, penalty = state.scores.copy(), state.settings.repetition_penalty
    seen = np.flatnonzero(state.history.counts(len(scores)) > 0)
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    return scores


def _presence_penalty(state: State) -> Logits:
    counts = state.history.reply_counts(len(state.scores))
    return np.where(counts > 0, state.scores - state.settings.presence_penalty, state.scores)


def _frequency_penalty(state: State) -> Logits:
    counts = state.history.reply_counts(len(state.scores))
    return state.scores - np.float32(state.settings.frequency_penalty) * counts


def _dry(state: State) -> Logits:
    """Penalises each token that would lengthen a repeat, exponentially in the length that the repeat has."""
    settings, scores = state.settings, state.scores.copy()
    breakers = [breaker.encode() for breaker in settings.dry_sequence_breakers]
    for token_id, length in _repeats(state, breakers).items():
        if not any(breaker in state.bytes_of(token_id) for breaker in breakers):
            scores[token_id] -= settings.dry_multiplier * settings.dry_base ** (length - settings.dry_allowed_length)
    return scores


def _repeats(state: State, breakers: list[bytes]) -> dict[int, int]:
    """The tokens that have followed the history's ending before, and the longest ending that each has followed."""
    settings = state.settings
    longest = settings.dry_allowed_length
    if settings.dry_base > 1:
        longest += int(math.log(_LARGEST_GROWTH, settings.dry_base))
    recent = np.array(state.history.ids[-settings.dry_penalty_last_n :], np.intp)
    places = np.arange(len(recent))  # of the tokens that follow a copy of the ending so far
    matched = np.zeros(len(recent), np.intp)
    ending = b""
    for length in range(1, min(longest, len(recent)) + 1):
        places = places[places >= length]
        places = places[recent[places - length] == recent[-length]]
        ending = state.bytes_of(int(recent[-length])) + ending
        if not len(places) or any(breaker in ending for breaker in breakers):
            break
        matched[places] = length
    repeats: dict[int, int] = {}
    is_long = matched >= settings.dry_allowed_length
    for token_id, length in zip(recent[is_long].tolist(), matched[is_long].tolist(), strict=True):
        repeats[token_id] = max(length, repeats.get(token_id, 0))
    return repeats


# Cuts return the tokens that they keep. `weights` are the probabilities after temperature, scaled so that the
# likeliest token's is 1, and 0 for a token that is already cut.


def _greedy(state: State, weights: Logits) -> Mask | None:
    return _mask(state.scores.argmax(), len(weights)) if state.settings.temperature == 0 else None


def _top_n_sigma(state: State, weights: Logits) -> Mask:
    """Temperature scales the gaps and their deviation alike, so it can be left out."""
    possible = state.scores[state.scores > _IMPOSSIBLE]
    deviation = float(possible.std(dtype=np.float64)) if len(possible) else 0.0
    return state.scores >= float(state.scores.max()) - state.settings.top_n_sigma * deviation


def _top_k(state: State, weights: Logits) -> Mask | None:
    top_k = state.settings.top_k
    return state.scores >= np.partition(state.scores, -top_k)[-top_k] if top_k < len(weights) else None


def _top_p(state: State, weights: Logits) -> Mask:
    top_p, total = state.settings.top_p, float(weights.sum(dtype=np.float64))
    # Tokens under this floor hold less than 1 - p together, so neither rule reaches them.
    contenders = np.flatnonzero(weights >= (1 - top_p) * total / len(weights))
    ordered = contenders[np.argsort(-weights[contenders], kind="stable")]
    running = np.cumsum(weights[ordered], dtype=np.float64) / total
    if state.settings.strict_top_p:
        count = max(1, int(np.searchsorted(running, top_p + _SUM_SLACK, side="right")))
    else:
        count = int(np.searchsorted(running, top_p - _SUM_SLACK)) + 1
    return _mask(ordered[:count], len(weights))


def _min_p(state: State, weights: Logits) -> Mask:
    return weights >= state.settings.min_p


def _typical_p(state: State, weights: Logits) -> Mask:
    """Keeps the tokens whose surprisal is nearest to the entropy, until their sum reaches p."""
    ascending = np.sort(weights[weights > 0])
    probabilities = ascending / ascending.sum(dtype=np.float64)
    surprisals = -np.log(probabilities)
    # The distances fall and then rise, and a stable sort merges two such runs quickly.
    order = np.argsort(np.abs(surprisals - (probabilities * surprisals).sum()), kind="stable")
    count = np.searchsorted(np.cumsum(probabilities[order]), state.settings.typical_p - _SUM_SLACK) + 1
    kept = ascending[order[:count]]
    return (weights >= float(kept.min())) & (weights <= float(kept.max()))


def _xtc(state: State, weights: Logits) -> Mask:
    """At some steps, cuts all the tokens that reach the threshold, but for the least likely of them."""
    settings, kept = state.settings, np.ones(len(weights), dtype=bool)
    # The seed and the position decide, as they do the draw, but by a stream of their own.
    stream = np.random.SeedSequence([state.history.reply_length, settings.seed or 0], spawn_key=[1])
    if np.random.default_rng(stream).random() < settings.xtc_probability:
        likely = np.flatnonzero((weights > 0) & (weights >= settings.xtc_threshold * weights.sum(dtype=np.float64)))
        kept[likely[np.argsort(-weights[likely], kind="stable")[:-1]]] = False
    return kept


def _mask(ids: Ids | np.intp, size: int) -> Mask:
    mask = np.zeros(size, dtype=bool)
    mask[ids] = True
    return mask


ADJUSTING_STAGES: dict[str, Callable[[State], Logits]] = {
    "logit_bias": _logit_bias,
    "repetition_penalty": _repetition_penalty,
    "presence_penalty": _presence_penalty,
    "frequency_penalty": _frequency_penalty,
    "dry_multiplier": _dry,
}
CUTTING_STAGES: dict[str, Callable[[State, Logits], Mask | None]] = {
    "temperature": _greedy,
    "top_n_sigma": _top_n_sigma,
    "top_k": _top_k,
    "top_p": _top_p,
    "min_p": _min_p,
    "typical_p": _typical_p,
    "xtc_probability": _xtc,
}
