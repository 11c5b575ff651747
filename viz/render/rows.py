"""The rows that each kind of result gives a table, and their columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from viz.core.choice import Choice
from viz.core.comparison import Comparison, Stretch
from viz.core.fields import fields_of
from viz.core.trace import Trace
from viz.core.words import WHITE_SPACE, sum_if_known, word_ranges, words_of
from viz.render import formats

Row = dict[str, Any]
_EXCERPT = 1000  # characters; a spreadsheet's cell can't hold a book

_LIKELIHOOD = ["probability", "logprob", "surprisal"]
_OFFSETS = ["start", "end"]
_OF_TOKEN = ["rank", "entropy", "sampled_probability", "logit", "origin"]
_OF_TEXT = [
    "tokens",
    "unscored",
    "logprob",
    "loss",
    "perplexity",
    "mean_step_perplexity",
    "bits_per_byte",
    "top1_share",
]
TRACE_COLUMNS: dict[str, list[str]] = {
    "token": ["position", "id", "text", *_LIKELIHOOD, *_OF_TOKEN, *_OFFSETS],
    "word": ["position", "word", "text", "tokens", *_LIKELIHOOD],
    "field": ["path", "value", "tokens", *_LIKELIHOOD, "weakest", "weakest_probability", *_OFFSETS],
    "text": ["text", *_OF_TEXT],
}
_COMPARED = ["tokens_a", "tokens_b", "logprob_a", "logprob_b", "difference", "kl", "top1_agrees"]
_CHANGES = [f"{name}_{side}" for name in ("loss", "bits_per_byte") for side in ("a", "b", "change")]
COMPARISON_COLUMNS = {
    "token": ["position", "text", *_COMPARED],
    "word": ["position", "word", "text", *_COMPARED],
    "text": ["text", "tokens", "mean_kl", "max_kl", "top1_agreement", "difference", *_CHANGES],
}


def _likelihood(logprob: float | None) -> Row:
    if logprob is None:
        return {}
    return {"probability": math.exp(logprob), "logprob": logprob, "surprisal": abs(logprob) / math.log(2)}


def token_rows(trace: Trace) -> Iterator[Row]:
    for position, (token, (start, end)) in enumerate(zip(trace.tokens, trace.offsets, strict=True), 1):
        row = {name: getattr(token, name) for name in ("id", "text", "entropy_is_lower_bound", *_OF_TOKEN)}
        place = {"position": position, "start": start, "end": end, "part": trace.parts.name_at(start)}
        for rank, candidate in enumerate(token.top, 1):
            row[f"top{rank}"], row[f"top{rank}_probability"] = formats.label(candidate), candidate.probability
        yield row | _likelihood(token.logprob) | place


def word_rows(trace: Trace, space_correction: bool) -> Iterator[Row]:
    for position, word in enumerate(words_of(trace, space_correction=space_correction), 1):
        row = {"position": position, "word": word.text.strip(WHITE_SPACE), "text": word.text, "tokens": word.tokens}
        yield row | _likelihood(word.logprob)


def field_rows(trace: Trace) -> Iterator[Row]:
    for one in fields_of(trace):
        row = {"path": one.path, "value": one.value, "tokens": len(one.tokens), "start": one.start, "end": one.end}
        if one.weakest:
            row |= {"weakest": formats.label(one.weakest), "weakest_probability": one.weakest.probability}
        yield row | _likelihood(one.logprob)


def text_row(trace: Trace) -> Row:
    logprob = sum_if_known(token.logprob for token in trace.tokens if token.logprob is not None)
    return asdict(trace.summary) | {"text": _excerpt(trace), "logprob": logprob, "loss": trace.summary.loss}


def _shown_text(trace: Trace) -> str:
    """Of a conversation, the replies: the rest is much the same in every row."""
    return "".join(one.text for one in trace.tokens if one.logprob is not None) if trace.is_chat else trace.text


def is_excerpt(trace: Trace) -> bool:
    return len(_shown_text(trace)) > _EXCERPT


def _excerpt(trace: Trace) -> str:
    return _shown_text(trace)[:_EXCERPT] + "…" if is_excerpt(trace) else _shown_text(trace)


def stretch_rows(comparison: Comparison, by: str) -> Iterator[Row]:
    stretches = comparison.stretches
    groups = ([stretch] for stretch in stretches)
    if by == "word":
        groups = (stretches[span.start : span.stop] for span in word_ranges([stretch.text for stretch in stretches]))
    return ({"position": position, **_compared_row(group)} for position, group in enumerate(groups, 1))


def _compared_row(stretches: Sequence[Stretch]) -> Row:
    text = "".join(stretch.text for stretch in stretches)
    summed = ("logprob_a", "logprob_b", "difference", "kl")
    row: Row = {name: sum_if_known(getattr(stretch, name) for stretch in stretches) for name in summed}
    return row | {
        "word": text.strip(WHITE_SPACE),
        "text": text,
        "tokens_a": sum(len(stretch.a) for stretch in stretches),
        "tokens_b": sum(len(stretch.b) for stretch in stretches),
        "top1_agrees": None if row["kl"] is None else all(stretch.top1_agrees for stretch in stretches),
    }


def comparison_row(comparison: Comparison) -> Row:
    summary = comparison.summary
    row: Row = {
        "text": _excerpt(comparison.a),
        "tokens": summary.a.tokens,
        "mean_kl": summary.mean_kl,
        "max_kl": max((kl for kl in comparison.kl if kl is not None), default=None),
        "top1_agreement": summary.top1_agreement,
        "difference": summary.difference,
    }
    for name in ("loss", "bits_per_byte"):
        a, b = getattr(summary.a, name), getattr(summary.b, name)
        row |= {f"{name}_a": a, f"{name}_b": b, f"{name}_change": None if None in (a, b) else b - a}
    return row


def choice_columns(options: Sequence[str], *, is_pair: bool) -> list[str]:
    if is_pair:
        return ["correct", *(f"logprob_{name}" for name in options), "difference"]
    return [
        "chosen",
        "answer",
        "correct",
        *(f"p_{name}" for name in options),
        "covered",
        "rather",
        "rather_probability",
    ]


def choice_row(choice: Choice) -> Row:
    if choice.is_partial:
        return {}
    if choice.is_pair:
        good, bad, *_ = choice.logprobs.values()
        logprobs = {f"logprob_{name}": logprob for name, logprob in choice.logprobs.items()}
        return logprobs | {"correct": choice.is_correct, "difference": (good - bad) / math.log(2)}
    row: Row = {f"p_{name}": share for name, share in choice.probabilities.items()}
    if choice.rather:
        row |= {"rather": formats.label(choice.rather), "rather_probability": choice.rather.probability}
    return row | {
        "chosen": choice.chosen,
        "answer": choice.answer,
        "correct": choice.is_correct,
        "covered": choice.covered,
    }
