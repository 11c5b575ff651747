"""From the weights alone: how much each token looks like one that training never touched. Lower is more suspect."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from viz.analysis.audit.embeddings import Embeddings, Rows
from viz.analysis.audit.report import AuditedToken
from viz.core.errors import InputError, ModelError
from viz.core.sampling import Logits
lazy from viz.backends.local.model import LocalModel

_CANDIDATE_PERCENTILE = 2
_REFERENCE_TOKENS, _PROBE_TOKENS, _MAX_NAMED = 16, 256, 10_000


def parse_ids(text: str) -> list[int]:
    """Such as “177-187” or “1, 5-9”."""
    ids: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–]\s*(\d{1,9})\s*)?", part)
        more = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        if not 0 < len(more) <= _MAX_NAMED - len(ids):
            raise InputError(f"Reference ids look like 177-187 or 1,5-9, and there can be up to {_MAX_NAMED:,}.")
        ids += more
    return ids


def choose_reference(
    tokens: dict[int, AuditedToken], embeddings: Embeddings, probe: Callable[[], list[int]]
) -> tuple[str, list[int]]:
    """Tokens that training can't have used, and how they were found."""
    if unused := [token.id for token in tokens.values() if token.byte_type == "unused_utf8"]:
        return "bytes that UTF-8 never uses", unused
    # Padding that was added after training, as zeros, points nowhere.
    padding = [row for row in range(embeddings.output.shape[0]) if row not in tokens]
    if padding := [row for row in padding if embeddings.output.rows(row, row + 1).any()]:
        return "rows that pad the vocabulary", padding
    if not embeddings.tied:
        return "the shortest input rows", np.argsort(embeddings.input.measure(_lengths))[:_REFERENCE_TOKENS].tolist()
    return "the tokens that the model never expects", probe()


def least_expected(model: LocalModel) -> list[int]:
    """The tokens whose highest log-probability, along a random text, is lowest."""
    count = min(_PROBE_TOKENS, model.context_length or _PROBE_TOKENS)
    ids = np.random.default_rng(0).choice(list(model.vocabulary.entries), count).tolist()
    highest = np.full(model.logit_count, -np.inf)
    for chunk in model.network.read(model.network.forward.new_cache(), ids, 0):
        highest = np.maximum(highest, logprobs(chunk).max(axis=0))
    return sorted(np.argsort(highest)[:_REFERENCE_TOKENS].tolist())


def logprobs(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def add_indicators(tokens: dict[int, AuditedToken], embeddings: Embeddings, reference_ids: Sequence[int]) -> None:
    """Also marks the candidates."""
    size = embeddings.output.shape[0]
    if outside := [token_id for token_id in reference_ids if not 0 <= token_id < size]:
        raise InputError(f"There is no token {outside[0]}: this model's ids run from 0 to {size - 1}.")
    unused = np.mean([embeddings.output.rows(row, row + 1)[0] for row in reference_ids], axis=0)

    def distances(rows: Rows) -> Rows:
        lengths = _lengths(rows) * np.linalg.norm(unused)
        # A row of zeros has no direction; it was never trained, so it counts as no distance.
        cosines = np.divide(rows @ unused, lengths, out=np.ones(len(rows)), where=lengths > 0)
        return np.stack([1 - cosines, _lengths(rows - unused)])

    cosine, l2 = embeddings.output.measure(distances)
    indicator = cosine if embeddings.tied else embeddings.input.measure(_lengths)
    if not (np.isfinite(indicator).all() and np.isfinite(l2).all()):
        raise ModelError("This model can't be audited: its embeddings hold values that aren't numbers.")
    bias = embeddings.bias.rows(0, size) if embeddings.bias else None
    for row, token in tokens.items():
        token.indicator, token.cosine_distance, token.l2_distance = map(float, (indicator[row], cosine[row], l2[row]))
        token.bias = None if bias is None else float(bias[row])
    threshold = np.percentile(
        [token.indicator for token in tokens.values() if token.category == "ok"], _CANDIDATE_PERCENTILE
    )
    for token in tokens.values():
        token.candidate = token.category in ("ok", "ok_special") and token.indicator <= float(threshold)


def _lengths(rows: Rows) -> Rows:
    lengths: Rows = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return lengths
