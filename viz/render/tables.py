"""Results as rows: one for each token, each word or each text."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

from viz.core.comparison import Comparison, Stretch
from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.trace import Token, Trace
from viz.core.words import WHITE_SPACE, sum_if_known, word_ranges, words_of
from viz.readers.saved import Document
from viz.render import formats, provenance

Row = dict[str, Any]
UNITS = ("token", "word", "text")
_EXCERPT = 1000  # characters; a spreadsheet's cell can't hold a book

_LIKELIHOOD = ["probability", "logprob", "surprisal"]
_COLUMNS = {
    "token": ["position", "id", "text", *_LIKELIHOOD, "rank", "entropy", "sampled_probability", "logit", "origin"],
    "word": ["position", "word", "text", "tokens", *_LIKELIHOOD],
    "text": [
        "text",
        "tokens",
        "unscored",
        "logprob",
        "perplexity",
        "mean_step_perplexity",
        "bits_per_byte",
        "top1_share",
    ],
}
_COMPARED = ["tokens_a", "tokens_b", "logprob_a", "logprob_b", "difference", "kl", "top1_agrees"]


@dataclass
class Table:
    columns: list[str]
    rows: Iterator[Row]  # a row may leave a column out
    # The columns that describe a whole text, and so repeat on its every row, by their usual names.
    about: dict[str, str] = field(default_factory=dict)


def table(document: Document, by: str = "token", *, space_correction: bool = False) -> Table:
    if by not in UNITS:
        raise InputError(f"A row is a token, a word or a text, not “{by}”.")
    if space_correction and (by != "word" or isinstance(document, Comparison)):
        raise InputError("The space correction applies to a text's words. Ask for a row a word.")
    if isinstance(document, Comparison):
        return _sides_table(document) if by == "text" else _stretches_table(document, by)
    traces = document.traces() if isinstance(document, Conversation) else document
    own = list(_COLUMNS[by])
    if by == "token":
        widest = max((len(token.top) for trace in traces for token in trace.tokens), default=0)
        own += (f"top{rank}{suffix}" for rank in range(1, widest + 1) for suffix in ("", "_probability"))
    if any(trace.server for trace in traces) and by != "word":
        own.append("entropy_is_lower_bound")
    carried = {name: name for trace in traces for name in trace.labels}
    for name in carried.keys() & {*own, "text_json"}:
        carried[name] = _free_name(name, "input_", {name, *carried, *carried.values()})
    described = [*provenance.COLUMNS, "text_is_excerpt"] if by == "text" else provenance.COLUMNS
    about = {name: _free_name(name, "tokenhue_", carried.values()) for name in described}

    def rows(trace: Trace) -> Iterator[Row]:
        facts = provenance.provenance(trace, space_correction=space_correction) | {
            "text_is_excerpt": len(trace.text) > _EXCERPT
        }
        repeated: Row = {column: facts[name] for name, column in about.items()}
        repeated |= {carried[name]: value for name, value in trace.labels.items()}
        if by == "text":
            yield repeated | _text_row(trace)
            return
        parts = map(_token_row, trace.tokens) if by == "token" else _word_rows(trace, space_correction)
        position = 0
        for position, row in enumerate(parts, 1):
            yield {**repeated, "position": position, **row}
        if not position and trace.is_partial:  # or the table would look whole without it
            yield repeated | {"text": ""}

    return Table([*carried.values(), *own, *about.values()], chain.from_iterable(map(rows, traces)), about)


def _free_name(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name


def _likelihood(logprob: float | None) -> Row:
    if logprob is None:
        return {}
    return {"probability": math.exp(logprob), "logprob": logprob, "surprisal": abs(logprob) / math.log(2)}


def _token_row(token: Token) -> Row:
    names = ("id", "text", "rank", "entropy", "entropy_is_lower_bound", "sampled_probability", "logit", "origin")
    row = {name: getattr(token, name) for name in names} | _likelihood(token.logprob)
    for rank, candidate in enumerate(token.top, 1):
        row[f"top{rank}"], row[f"top{rank}_probability"] = formats.label(candidate), candidate.probability
    return row


def _word_rows(trace: Trace, space_correction: bool) -> Iterator[Row]:
    for word in words_of(trace, space_correction=space_correction):
        row = {"word": word.text.strip(WHITE_SPACE), "text": word.text, "tokens": word.tokens}
        yield row | _likelihood(word.logprob)


def _text_row(trace: Trace) -> Row:
    logprob = sum_if_known(token.logprob for token in trace.tokens if token.logprob is not None)
    excerpt = trace.text if len(trace.text) <= _EXCERPT else trace.text[:_EXCERPT] + "…"
    return asdict(trace.summary) | {"text": excerpt, "logprob": logprob}


def _sides_table(comparison: Comparison) -> Table:
    summary = comparison.summary
    both = {"mean_kl": summary.mean_kl, "top1_agreement": summary.top1_agreement, "difference": summary.difference}
    sides = (("A", comparison.a, summary.a), ("B", comparison.b, summary.b))
    rows = ({"side": side, **provenance.provenance(trace), **asdict(own), **both} for side, trace, own in sides)
    columns = ["side", "model", "tokens", "perplexity", "bits_per_byte", *both, "finish", "revision", "options"]
    return Table(columns, rows, {name: name for name in provenance.COLUMNS})


def _stretches_table(comparison: Comparison, by: str) -> Table:
    stretches = comparison.stretches
    groups = ([stretch] for stretch in stretches)
    own = ["position", "text", *_COMPARED]
    if by == "word":
        groups = (stretches[span.start : span.stop] for span in word_ranges([stretch.text for stretch in stretches]))
        own.insert(1, "word")
    repeated: Row = {"finish": (comparison.b if comparison.b.is_partial else comparison.a).finish}
    for side, trace in (("a", comparison.a), ("b", comparison.b)):
        facts = provenance.provenance(trace)
        repeated |= {f"{name}_{side}": facts[name] for name in ("model", "revision", "options")}
    rows = ({"position": position, **_compared_row(group), **repeated} for position, group in enumerate(groups, 1))
    return Table([*own, *repeated], rows, {name: name for name in repeated})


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
