"""Results as a table, with a row for each token, word, JSON field or whole item. Rows are made as they are read."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain

from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.errors import InputError
from viz.core.parts import Parts
from viz.core.results import Document, Result, is_judged, labels_of, peek, results_in, traces_of
from viz.core.trace import Labels, Trace
from viz.render import provenance, rows
from viz.render.rows import Row
from viz.render.spreadsheet import safe_cell

_MODEL_TEXT = re.compile(r"text|word|path|value|weakest|rather|top\d+")  # columns that can hold any text at all


@dataclass
class Table:
    columns: list[str]
    rows: Iterator[Row]  # a row may leave a column out
    # The columns that describe a whole text, and so repeat on its every row, by their usual names.
    about: dict[str, str] = field(default_factory=dict)
    unsafe: Collection[str] = ()  # the columns in which a spreadsheet might take some cell for a formula


@dataclass
class Outline:
    """What has to be known of all results before the first row is written."""

    alternatives: int = 0
    is_remote: bool = False
    has_parts: bool = False  # some reply is more than an answer
    labels: dict[str, bool] = field(default_factory=dict)  # whether the column is unsafe
    row_labels: dict[str, bool] = field(default_factory=dict)  # likewise, of rows that were joined
    options: dict[str, None] = field(default_factory=dict)

    def add_labels(self, labels: Labels, joined: Iterable[tuple[str, Labels]] = ()) -> None:
        _note_columns(self.labels, labels)
        for _, own in joined:
            _note_columns(self.row_labels, own)

    def add(self, result: Result) -> None:
        for trace in traces_of(result):
            self.alternatives = max([self.alternatives, *(len(token.top) for token in trace.tokens)])
            self.is_remote |= bool(trace.server)
            self.has_parts |= trace.parts != Parts()
        self.add_labels(labels_of(result), traces_of(result)[0].rows)
        self.options |= dict.fromkeys(result.options if isinstance(result, Choice) else ())

    @staticmethod
    def of(results: Iterable[Result]) -> Outline:
        outline = Outline()
        for result in results:
            outline.add(result)
        return outline


def _note_columns(is_unsafe: dict[str, bool], labels: Labels) -> None:
    for name, value in labels.items():
        is_unsafe[name] = is_unsafe.get(name) or safe_cell(value) != value


def usual_unit(first: Result | None) -> str:
    if is_judged(first):
        return "text"
    return "word" if isinstance(first, Trace) and first.rows else "token"


def table(
    document: Document, by: str | None = None, *, space_correction: bool = False, outline: Outline | None = None
) -> Table:
    """With an `outline`, the results are read only as the rows are."""
    if by not in (None, *rows.TRACE_COLUMNS):
        raise InputError(f"A row is a token, a word, a field or a text, not “{by}”.")
    results = results_in(document)
    if isinstance(document, Comparison):
        by, outline = by or "token", Outline(is_remote=document.kl_is_lower_bound)  # its labels are its contexts
    elif not outline:
        outline = Outline.of(results := list(results))
    first, results = peek(results)
    by = by or usual_unit(first)
    if space_correction and (by != "word" or isinstance(first, Comparison)):
        raise InputError("The space correction applies to a text's words. Ask for a row a word.")
    if isinstance(document, Comparison) and by == "text":
        return _sides_table(document)
    if isinstance(first, Comparison):
        return _comparisons_table((one for one in results if isinstance(one, Comparison)), by, outline)
    if isinstance(first, Choice) and by == "text":
        return _choices_table((one for one in results if isinstance(one, Choice)), first, outline)
    if isinstance(first, Choice):
        outline = replace(outline, labels=outline.labels | {"option": True})
    return _traces_table(chain.from_iterable(map(labelled_traces, results)), by, space_correction, outline)


def labelled_traces(result: Result) -> list[Trace]:
    if not isinstance(result, Choice):
        return traces_of(result)
    return [replace(trace, labels=trace.labels | {"option": name}) for name, trace in result.options.items()]


class _Columns:
    """Those carried from the input, then the table's own, then those that say where its numbers are from."""

    def __init__(self, labels: dict[str, bool], own: list[str], described: Iterable[str]) -> None:
        self._carried = {name: name for name in labels}
        for name in labels.keys() & {*own, "text_json"}:
            self._carried[name] = _free_name(name, "input_", {*self._carried, *self._carried.values()})
        self._about = {name: _free_name(name, "tokenhue_", self._carried.values()) for name in described}
        self._own = own
        self.unsafe = {self._carried[name] for name in labels if labels[name]} | set(filter(_MODEL_TEXT.fullmatch, own))

    def carried(self, labels: Labels) -> Row:
        return {column: labels[name] for name, column in self._carried.items() if name in labels}

    def about(self, facts: Row) -> Row:
        return {column: facts[name] for name, column in self._about.items()}

    def table(self, found: Iterable[Iterable[Row]]) -> Table:
        names = [*self._carried.values(), *self._own, *self._about.values()]
        return Table(names, chain.from_iterable(found), self._about, self.unsafe)


def _free_name(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = prefix + name
    return name


def _traces_table(traces: Iterable[Trace], by: str, space_correction: bool, outline: Outline) -> Table:
    own = list(rows.TRACE_COLUMNS[by])
    if by == "token":
        own += ["part"] if outline.has_parts else []
        own += (f"top{rank}{suffix}" for rank in range(1, outline.alternatives + 1) for suffix in ("", "_probability"))
    if outline.is_remote and by in ("token", "text"):
        own.append("entropy_is_lower_bound")
    labels = outline.labels | outline.row_labels if by == "word" else outline.labels
    columns = _Columns(labels, own, [*provenance.COLUMNS, "text_is_excerpt"] if by == "text" else provenance.COLUMNS)

    def rows_of(trace: Trace) -> Iterator[Row]:
        facts = provenance.provenance(trace, space_correction=space_correction)
        repeated = columns.about(facts | {"text_is_excerpt": rows.is_excerpt(trace)}) | columns.carried(trace.labels)
        if by == "word":
            parts = rows.word_rows(trace, space_correction)
            if trace.rows:
                parts = (row | columns.carried(own) for row, (_, own) in zip(parts, trace.rows, strict=True))
        elif by == "text":
            parts = iter([rows.text_row(trace)])
        else:
            parts = rows.token_rows(trace) if by == "token" else rows.field_rows(trace)
        row = None
        for row in parts:
            yield repeated | row
        if row is None and trace.is_partial:  # or the table would look whole without it
            yield repeated | {"text": ""}

    return columns.table(map(rows_of, traces))


def _choices_table(choices: Iterable[Choice], first: Choice, outline: Outline) -> Table:
    options = list(outline.options or first.options)
    columns = _Columns(outline.labels, rows.choice_columns(options, is_pair=first.is_pair), provenance.COLUMNS)
    if any(safe_cell(name) != name for name in options):
        columns.unsafe |= {"chosen", "answer"}

    def row_of(choice: Choice) -> list[Row]:
        facts = provenance.provenance(max(choice.options.values(), key=lambda trace: trace.is_partial))
        return [columns.about(facts) | columns.carried(choice.labels) | rows.choice_row(choice)]

    return columns.table(map(row_of, choices))


def _comparisons_table(comparisons: Iterable[Comparison], by: str, outline: Outline) -> Table:
    if by not in rows.COMPARISON_COLUMNS:
        raise InputError(f"A comparison has no rows by {by}. Ask for a row a token, a word or a text.")
    own = [*rows.COMPARISON_COLUMNS[by], *(["kl_is_lower_bound"] if outline.is_remote else [])]
    described = [f"{name}_{side}" for side in "ab" for name in provenance.COLUMNS if name != "finish"]
    columns = _Columns(outline.labels, own, ["finish", *described])

    def rows_of(comparison: Comparison) -> Iterator[Row]:
        facts: Row = {"finish": (comparison.b if comparison.b.is_partial else comparison.a).finish}
        for side, trace in (("a", comparison.a), ("b", comparison.b)):
            facts |= {f"{name}_{side}": fact for name, fact in provenance.provenance(trace).items()}
        repeated = columns.about(facts) | columns.carried(comparison.a.labels)
        repeated["kl_is_lower_bound"] = comparison.kl_is_lower_bound
        parts = [rows.comparison_row(comparison)] if by == "text" else rows.stretch_rows(comparison, by)
        return (row | repeated for row in parts)

    return columns.table(map(rows_of, comparisons))


def _sides_table(comparison: Comparison) -> Table:
    summary = comparison.summary
    both = {"mean_kl": summary.mean_kl, "top1_agreement": summary.top1_agreement, "difference": summary.difference}
    if comparison.kl_is_lower_bound:
        both["kl_is_lower_bound"] = True
    sides = (("A", comparison.a, summary.a), ("B", comparison.b, summary.b))
    found = ({"side": side, **provenance.provenance(trace), **asdict(own), **both} for side, trace, own in sides)
    columns = ["side", "model", "tokens", "perplexity", "bits_per_byte", *both, "finish", "revision", "options"]
    return Table(columns, found, {name: name for name in provenance.COLUMNS})


def telling_columns(found: Table, shown: Sequence[Row]) -> list[str]:
    """For people, a table of whole items does without what is empty or repeats, or matters only to programs."""
    left_out = {*found.about.values(), "line", "logprob", "unscored", "mean_step_perplexity", "kl_is_lower_bound"}
    left_out |= {"entropy_is_lower_bound", "bits_per_byte_a", "bits_per_byte_b"}
    return [name for name in found.columns if name not in left_out and any(row.get(name) is not None for row in shown)]
