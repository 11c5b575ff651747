"""Statistics over a stretch of tokens."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from viz.core.tokens import Token


@dataclass(frozen=True, slots=True)
class Summary:
    """Statistics over the tokens that have a probability; `unscored` counts the others."""

    tokens: int
    unscored: int
    perplexity: float | None
    mean_step_perplexity: float | None
    bits_per_byte: float | None
    top1_share: float | None
    entropy_is_lower_bound: bool

    @property
    def loss(self) -> float | None:
        """The mean of -ln(probability), as in training."""
        return None if self.perplexity is None else math.log(self.perplexity)


def summarise(tokens: Sequence[Token]) -> Summary:
    logprobs = [token.logprob for token in tokens if token.logprob is not None]
    nats = -sum(logprobs)
    representable = bool(logprobs) and nats / len(logprobs) < math.log(sys.float_info.max)
    return Summary(
        tokens=len(tokens),
        unscored=len(tokens) - len(logprobs),
        perplexity=math.exp(nats / len(logprobs)) if representable else None,
        mean_step_perplexity=mean_of_known(token.step_perplexity for token in tokens),
        bits_per_byte=_bits_per_byte(tokens) if representable else None,
        top1_share=mean_of_known(token.rank == 1 for token in tokens if token.logprob is not None and token.top),
        entropy_is_lower_bound=any(token.entropy_is_lower_bound for token in tokens),
    )


def _bits_per_byte(tokens: Sequence[Token]) -> float | None:
    """Over the text that was scored whole: not the end token, nor what a stop string clipped."""
    nats, size = 0.0, 0
    ends = [count for count, token in enumerate(tokens, 1) if token.text]
    for start, end in pairwise([0, *ends]):
        run, data = tokens[start:end], tokens[end - 1].text.encode()  # textless tokens add to the next text's cost
        logprobs = [token.logprob for token in run if token.logprob is not None]
        if len(logprobs) == len(run) and b"".join(token.bytes for token in run).endswith(data):
            nats, size = nats - sum(logprobs), size + len(data)
    return nats / math.log(2) / size if size else None


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
