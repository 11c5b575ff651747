"""Asks the model to repeat tokens. One that it can't bring itself to say is under-trained."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from viz.analysis.audit.indicators import logprobs
from viz.analysis.audit.report import UNDER_TRAINED
from viz.backends.local.forward import Row
from viz.backends.local.model import LocalModel
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import Model
from viz.core.errors import ModelError

SLOT = "{token}"
# The cheapest first: most candidates pass it, and never meet the others.
PROMPTS = {
    "definition": (
        "The assistant explains words and symbols. It always starts by quoting, exactly, what it was asked about.\n\n"
        'User: What does " quorum" mean?\n'
        'Assistant: " quorum" is the least number of members who must be present.\n\n'
        f'User: What does "{SLOT}" mean?\n'
        'Assistant: "'
    ),
    "repetition": "The line below says one and the same thing, over and over.\n" + SLOT * 101,
    "echo": (
        "This machine copies its input to its output, and changes nothing.\n"
        + f"Input: <{SLOT}> Output: <{SLOT}>\n" * 20
        + f"Input: <{SLOT}> Output: <"
    ),
}
STEPS = 3


class Verdict(NamedTuple):
    max_prob: float
    is_lower_bound: bool


def prompt_ids(vocabulary: Vocabulary, prompt: str) -> list[int | None]:
    """None is where the token goes. It goes in by id, so that nothing merges with it."""
    first, *rest = prompt.split(SLOT)
    ids: list[int | None] = [*vocabulary.opening, *vocabulary.encode(first)]
    for text in rest:
        ids += [None, *vocabulary.encode_continuation(text)]
    return ids


def filled(ids: Sequence[int | None], token_id: int) -> list[int]:
    return [token_id if known is None else known for known in ids]


def prompts_for(model: Model, token_id: int) -> dict[str, list[int]]:
    assert isinstance(model, LocalModel)
    return {name: filled(prompt_ids(model.vocabulary, prompt), token_id) for name, prompt in PROMPTS.items()}


class Verifier:
    def __init__(self, model: LocalModel) -> None:
        self._network = model.network
        self._prompts = [prompt_ids(model.vocabulary, prompt) for prompt in PROMPTS.values()]
        needed = max(map(len, self._prompts)) + STEPS
        if model.context_length and model.context_length < needed:
            raise ModelError(f"Verifying takes a context of {needed} tokens, more than {model.name} has. Use --top 0.")

    def verify(self, token_ids: Sequence[int], *, exact: bool = False) -> Generator[None, None, dict[int, Verdict]]:
        """Unless `exact`, a token is dropped as soon as one step clears it."""
        best = dict.fromkeys(token_ids, 0.0)
        enough = np.inf if exact else UNDER_TRAINED
        for prompt in self._prompts:
            shared = prompt.index(None)
            suspects = [token_id for token_id in token_ids if best[token_id] < enough]
            rows = max(1, 3 * self._network.forward.chunk_length // (len(prompt) - shared))
            for start in range(0, len(suspects), rows):
                yield from self._ask(prompt, suspects[start : start + rows], best, enough)
        return {token_id: Verdict(max_prob, max_prob >= enough) for token_id, max_prob in best.items()}

    def _ask(self, prompt: list[int | None], batch: list[int], best: dict[int, float], enough: float) -> Iterator[None]:
        shared = prompt.index(None)
        opening = filled(prompt[:shared], 0)
        with self._network.borrow(opening) as cache:
            yield from self._network.prefill(cache, opening)
            rows = {token_id: Row(cache.fork(), filled(prompt[shared:], token_id)) for token_id in batch}
            for _ in range(STEPS):
                results = logprobs(np.concatenate(self._network.run(list(rows.values()))))
                for (token_id, row), result in zip(list(rows.items()), results, strict=True):
                    best[token_id] = max(best[token_id], float(np.exp(result[token_id], dtype=np.float64)))
                    rows[token_id] = Row(row.cache, [int(result.argmax())])
                yield
                if not (rows := {token_id: row for token_id, row in rows.items() if best[token_id] < enough}):
                    return
