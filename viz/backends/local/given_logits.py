"""A trace from the logits of a forward pass that the user ran."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from viz.backends.local.tokenizer import check_tokenizer
from viz.backends.local.vocabulary import Vocabulary
from viz.core.errors import InputError, first_line
from viz.core.reply import Reply
from viz.core.settings import Settings
from viz.core.step import Step
from viz.core.tokens import Token
from viz.core.trace import Trace


def trace_from_logits(ids: Any, logits: Any, tokenizer: Any, model: str, alternatives: int) -> Trace:
    settings = Settings.checked({"alternatives": alternatives})
    vocabulary = Vocabulary(check_tokenizer(tokenizer))
    rows = _one_sequence(logits, "logits", "[position, vocabulary]", 2)
    token_ids = _checked_ids(_one_sequence(ids, "ids", "[position]", 1), rows)
    # How the logits were worked out is unknown, but their own type can only be too narrow.
    arithmetic = str(rows.dtype).removeprefix("torch.") if rows.dtype.itemsize < 4 else None
    metadata = Trace(model=model, arithmetic=arithmetic, finish="scored", tokens=())
    reply = Reply(metadata, settings)
    reply.add(Token(id=token_ids[0], text="", bytes=vocabulary.bytes_of(token_ids[0]), origin="given"))
    for position, row in enumerate(rows):
        if not row.max().isfinite():
            raise InputError(f"The logits at position {position} hold NaN or infinity, so they are no distribution.")
        step = Step(row.float().cpu().numpy(), vocabulary)
        if position + 1 < len(token_ids):
            reply.add(step.record(token_ids[position + 1], "given", settings.alternatives))
        else:
            reply.metadata = replace(metadata, final_space_logprob=step.space_logprob)
    reply.close("scored")
    return reply.trace


def _one_sequence(values: Any, name: str, shape: str, dimensions: int) -> Tensor:
    """From a list, an array or a tensor, with or without a batch of one."""
    try:
        tensor = torch.as_tensor(values).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The {name} must be a tensor, an array or a list of numbers: {first_line(error)}") from error
    if tensor.ndim == dimensions + 1 and len(tensor) == 1:
        return tensor[0]
    if tensor.ndim != dimensions:
        raise InputError(f"The {name} must be one sequence's, with the shape {shape}, not {list(tensor.shape)}.")
    return tensor


def _checked_ids(ids: Tensor, rows: Tensor) -> list[int]:
    if not len(ids) or ids.is_floating_point():
        raise InputError("The ids must be one or more whole numbers.")
    if len(rows) not in (len(ids), len(ids) - 1):
        raise InputError(
            f"There are {len(ids):,} ids and {len(rows):,} rows of logits. "
            "Each id needs the row that a forward pass gives for it; only the last may be left out."
        )
    token_ids: list[int] = ids.tolist()
    for token_id in (min(token_ids), max(token_ids)):
        if not 0 <= token_id < rows.shape[1]:
            raise InputError(f"The id {token_id} has no logit: these are for the ids 0 to {rows.shape[1] - 1}.")
    return token_ids
