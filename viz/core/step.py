"""One position's full distribution, and the records that are read off it."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from viz.core.errors import ModelError
from viz.core.history import History
from viz.core.sampling import Distribution, Logits, Suppressed, likeliest
from viz.core.settings import Settings
from viz.core.tokens import Candidate, Origin, Token

_LOWEST_LOGIT = np.float32(-1e30)  # stands in for minus infinity, which JSON can't hold


class Spellings(Protocol):
    suppressed: Suppressed

    @property
    def word_starts(self) -> Logits: ...
    def bytes_of(self, token_id: int) -> bytes: ...
    def text_of(self, token_id: int) -> str: ...
    def containing(self, text: str) -> list[int]: ...


class Step:
    """The raw distribution after `history`; with `settings`, also what the sampler makes of it."""

    def __init__(
        self, logits: Logits, spellings: Spellings, history: History | None = None, settings: Settings | None = None
    ) -> None:
        self._peak = float(logits.max())
        if not math.isfinite(self._peak):
            raise ModelError("The model's arithmetic overflowed. Load it with --dtype float32 or bfloat16.")
        self.logits = logits if logits.min() > _LOWEST_LOGIT else np.maximum(logits, _LOWEST_LOGIT)
        shifted = self.logits - self._peak
        weights = np.exp(shifted)
        total = float(weights.sum())
        self._log_total = math.log(total)
        self.entropy = self._log_total - float(weights @ shifted) / total
        starts = spellings.word_starts[: len(weights)]
        spaced = float(weights[: len(starts)] @ starts)
        self.space_logprob = min(math.log(spaced / total), 0.0) if spaced else None
        self._spellings = spellings
        self._history = History() if history is None else history
        self.sampler: Distribution | None = None
        if settings:
            self.sampler = Distribution(self.logits, settings, self._history, spellings.bytes_of, spellings.suppressed)

    def under(self, settings: Settings) -> Step:
        """The same step with other sampler settings."""
        return Step(self.logits, self._spellings, self._history, settings)

    def divergence(self, other: Step) -> float:
        """KL(self ‖ other) in nats, over the ids that both have: one model may pad its vocabulary further."""
        size = min(len(self.logits), len(other.logits))
        mine, theirs = (step.logits[:size].astype(np.float64) - step._peak - step._log_total for step in (self, other))
        # einsum, as in float64 `@` would wake BLAS's threads to compete with torch's.
        return max(float(np.einsum("i,i", np.exp(mine), mine - theirs)), 0.0)

    @property
    def logprobs(self) -> Logits:
        return self.logits - np.float32(self._peak + self._log_total)

    def rank(self, token_id: int) -> int:
        return 1 + int(np.count_nonzero(self.logits > self.logits[token_id]))

    def candidate(self, token_id: int) -> Candidate:
        logit = float(self.logits[token_id])
        return Candidate(
            id=token_id,
            text=self._spellings.text_of(token_id),
            bytes=self._spellings.bytes_of(token_id),
            logit=logit,
            logprob=logit - self._peak - self._log_total,
            sampled_probability=self.sampler.probability(token_id) if self.sampler else None,
            cut_by=self.sampler.cut_by(token_id) if self.sampler else None,
        )

    def top(self, count: int) -> tuple[Candidate, ...]:
        return tuple(map(self.candidate, likeliest(self.logits, count).tolist()))

    def tail_logprob(self, listed: Sequence[Candidate]) -> float | None:
        """Of all the other tokens together. It is summed, as one minus the listed would round to nothing."""
        others = np.delete(self.logits, [candidate.id for candidate in listed if candidate.id is not None])
        if not len(others):
            return None
        return float(np.logaddexp.reduce(others, dtype=np.float64)) - self._peak - self._log_total

    def search(self, text: str, count: int = 10) -> tuple[Candidate, ...]:
        """Tokens that contain `text`, in any case: those that are just that word first, then the likeliest."""
        wanted = text.strip().casefold()

        def order(token_id: int) -> tuple[bool, float]:
            return self._spellings.text_of(token_id).strip().casefold() != wanted, -self.logits[token_id]

        ids = (token_id for token_id in self._spellings.containing(text) if token_id < len(self.logits))
        return tuple(map(self.candidate, sorted(ids, key=order)[:count]))

    def record(self, token_id: int, origin: Origin, alternatives: int) -> Token:
        chosen = self.candidate(token_id)
        return Token(
            id=token_id,
            text=chosen.text,
            bytes=chosen.bytes,
            logit=chosen.logit,
            logprob=chosen.logprob,
            sampled_probability=chosen.sampled_probability,
            cut_by=chosen.cut_by,
            origin=origin,
            rank=self.rank(token_id),
            entropy=self.entropy,
            space_logprob=self.space_logprob,
            top=self.top(alternatives),
        )
