"""A result's two tables: of its items, under their overview, and of its words."""

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import gradio as gr

from viz.core.errors import InputError
from viz.core.results import is_judged, traces_of
from viz.core.words import word_notes
from viz.render.dataset import overview_html
from viz.render.overview import Overview, overview
from viz.render.rows import Row
from viz.render.tables import table
from viz.ui.job import Job
from viz.ui.limits import MAX_LISTED_ITEMS
from viz.ui.page import Page
from viz.ui.parts import data_frame, view
from viz.ui.patches import Log, Replace
from viz.ui.results import OpenResult

_WORD_ROWS = 1000
_CELL_CHARACTERS = 120
_NOT_WITH_WORDS = ("text", "tokens", "tokens_a", "tokens_b", "start", "end")
_IN_ORDER, _FIELDS = "In the text's order", "JSON values"
_ITEMS_HELP = "Click a row to see its tokens below. Each heading has a menu that sorts."
_WORDS_HELP = (
    "A word runs from space to space, with its punctuation. logprob and kl are in nats, surprisal and difference in "
    f"bits. The table has up to {_WORD_ROWS:,} rows, and sorts by any column; an export has them all."
)


class ItemsTable:
    def __init__(self, name: str) -> None:
        with gr.Column(visible=False, elem_classes="items") as self._column:
            self._overview = view(f"{name}-overview")
            self.table = data_frame(f"{name}-items", show_search="search", column_widths=["64px", "32%"])
            gr.Markdown(_ITEMS_HELP, elem_classes="help")
        self.outputs = [self._column, self._overview, self.table]

    def show(self, job: Job, result: OpenResult | None) -> None:
        job.outputs[self._column] = gr.update(visible=bool(result and result.facts.is_listed))
        if not result or not result.facts.is_listed:
            return
        with result.lock:
            found = overview(result.tally) if result.length else Overview()
            names, rows = result.listing()
            if result.length and not is_judged(result.item(0)):
                names = [name for name in names if name != "loss"]
        found.notes += _notes(result)
        found.tables.pop("Highest losses", None)  # sorting gives those
        if all(str(row.get("item")) == str(number) for number, row in enumerate(rows, 1)):
            names = [name for name in names if name != "item"]
        value = _value(_figures_in_sight(names, rows, result.outline.labels), rows)
        numbered = [[number, *cells] for number, cells in enumerate(value["data"], 1)]
        job.outputs[self.table] = {"headers": ["#", *value["headers"]], "data": numbered}
        job.outputs[self._overview] = Log(Replace(overview_html(found)))


def _figures_in_sight(names: list[str], rows: Sequence[Row], carried: Collection[str]) -> list[str]:
    """The text, or else the input's wordiest column; then the figures, coverage first; then the other inputs."""
    inputs = [name for name in names if name in carried and name != "text"]
    wordiest = max(inputs, key=lambda name: sum(len(str(row.get(name))) for row in rows[:100]), default=None)
    subject = "text" if "text" in names else wordiest
    return sorted(names, key=lambda name: (name != subject, name in inputs, name != "covered", name == "tokens"))


def _notes(result: OpenResult) -> list[str]:
    facts = result.facts
    notes = [f"Left out: {reason}" for reason in facts.left_out]
    if facts.left_out_count > len(notes):
        notes.append(f"In all, {facts.left_out_count:,} items were left out.")
    done = f"{result.length + facts.left_out_count:,} of {facts.count:,} items"
    if result.state == "running":
        notes.append(f"These are the first {done}. The work goes on if you leave the page.")
    elif result.state != "whole":
        notes.append(f"Only the first {done} were scored. {facts.failure}")
    if result.length > MAX_LISTED_ITEMS:
        notes.append(f"The table has the first {MAX_LISTED_ITEMS:,} items. The figures, and an export, cover them all.")
    return notes


class WordsTable:
    def __init__(self, page: Page, name: str, ranked_by: tuple[str, str], result: Callable[[Job], OpenResult]) -> None:
        """`ranked_by`: the words for the first order, and the column whose size gives it."""
        self._result, self._ranked_by = result, ranked_by[1]
        orders = [ranked_by[0], _IN_ORDER, *([_FIELDS] if name == "text" else [])]
        with gr.Accordion("Words", open=False, visible=False, elem_classes="words") as self.fold:
            self._order = gr.Radio(orders, value=orders[0], label="Order", show_label=False, elem_id=f"{name}-order")
            self._table = data_frame(f"{name}-words")
            gr.Markdown(_WORDS_HELP, elem_classes="help")
        page.on([self.fold.expand, self._order.input], self._list_words, [self._order], [self._table])

    def _list_words(self, job: Job) -> None:
        job.take_slot()
        result, order = self._result(job), job.inputs[self._order]
        found = table(result.document, "field" if order == _FIELDS else "word", outline=result.outline)
        if order in (_IN_ORDER, _FIELDS):
            rows = list(islice(found.rows, _WORD_ROWS))
        else:
            rows = heapq.nlargest(_WORD_ROWS, found.rows, key=lambda row: abs(row.get(self._ranked_by) or 0))
        names = [name for name in found.columns if name not in (*_NOT_WITH_WORDS, *found.about.values())]
        job.outputs[self._table] = _value(names, rows)
        if order == _FIELDS and not rows:
            raise InputError("There is no JSON object or array in this text.")
        if order != _FIELDS and result.length:
            for note in dict.fromkeys(note for trace in traces_of(result.item(0)) for note in word_notes(trace)):
                job.warn(note)


def _value(names: Sequence[str], rows: Iterable[Row]) -> dict[str, Any]:
    return {"headers": names, "data": [[_cell(row.get(name)) for name in names] for row in rows]}


def _cell(value: object) -> object:
    if isinstance(value, str) and len(value) > _CELL_CHARACTERS:
        return value[:_CELL_CHARACTERS] + "…"
    return float(f"{value:.5g}") if isinstance(value, float) else value
