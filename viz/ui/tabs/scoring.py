"""What the Text and Compare tabs share: a text goes in, and a result comes out, with a table of its words."""

import heapq
from itertools import islice
from typing import Any

import gradio as gr
from gradio.blocks import Block

from viz.core.errors import InputError
from viz.core.words import word_notes
from viz.render.tables import table
from viz.ui.job import Job
from viz.ui.page import Handler, Page, view
from viz.ui.panels import Panels
from viz.ui.patches import everything
from viz.ui.results import Result

_TABLE_ROWS = 1000
_NOT_IN_TABLE = ("text", "tokens", "tokens_a", "tokens_b")
_IN_ORDER = "In the text's order"
_WORDS_HELP = (
    "A word runs from space to space, with its punctuation. logprob and kl are in nats, surprisal and difference in "
    f"bits. The table has up to {_TABLE_ROWS:,} rows, and sorts by any column; an export has them all."
)


class ScoringTab:
    """A subclass lays out its form with these parts, and then its result."""

    name: str
    ranked_by: tuple[str, str]  # the words for the table's other order, and the column whose size gives it

    def __init__(self, page: Page, panels: Panels) -> None:
        self.page, self.panels = page, panels
        self.result_outputs: list[Block] = []

    def add_source(self, placeholder: str) -> None:
        self.text = gr.Textbox(
            label="Text", placeholder=placeholder, show_label=False, lines=4, max_lines=12, elem_id=f"{self.name}-text"
        )
        self.file = gr.File(label="A text file", show_label=False, elem_id=f"{self.name}-file")
        self.page.remember(self.text)

    def add_switches(self) -> None:
        labels = {
            "raw": "Give the context as it is, with no chat template",
            "exact_join": "Add no space between the context and the text",
            "bos": "Start with a BOS token, so that the first word is scored too",
        }
        self.switches = {
            name: self.page.remember(gr.Checkbox(label=label, elem_id=f"{self.name}-{name}"))
            for name, label in labels.items()
        }

    def is_on(self, job: Job, switch: str) -> bool:
        return job.inputs[self.switches[switch]] is True

    def add_buttons(self, label: str) -> None:
        self.start = gr.Button(label, variant="primary", elem_classes="start")
        self.stop = gr.Button("Stop", variant="primary", elem_classes="stop")

    def add_result(self) -> None:
        with gr.Row(elem_classes="result-actions", visible=False) as self._actions:
            self.add_actions()
            export = gr.Button("Export")
        with gr.Accordion("Words", open=False, visible=False, elem_classes="words") as self._words:
            self._order = gr.Radio(
                [self.ranked_by[0], _IN_ORDER],
                value=self.ranked_by[0],
                label="Order",
                show_label=False,
                elem_id=f"{self.name}-order",
            )
            self._table = gr.Dataframe(
                interactive=False, max_height=340, latex_delimiters=[], buttons=[], elem_id=f"{self.name}-words"
            )
            gr.Markdown(_WORDS_HELP, elem_classes="help")
        self.view = view(f"{self.name}-result")
        self.result_outputs += [self._actions, self._words]
        page = self.page
        page.on([self._words.expand, self._order.input], self._list_words, [self._order], [self._table])
        page.on(export.click, self._export, [], self.panels.export.outputs, aside=self.view)
        page.stop_on(self.stop.click, self.view)
        self.on(self.view.action("stale"), self._reopen)

    def add_actions(self) -> None:
        """Buttons of a subclass's own, above the result."""

    def on(self, triggers: Any, handler: Handler, inputs: Any = (), **options: Any) -> None:
        self.page.on(triggers, handler, inputs, self.result_outputs, view=self.view, **options)

    def result(self, job: Job) -> Result:
        return job.services.results.find(job.visitor, getattr(job.state, f"{self.name}_result") or "")

    def show(self, job: Job, result: Result, html: str | None = None) -> None:
        job.services.results.keep(job.visitor, result)
        job.draw(everything(result.html() if html is None else html))
        job.announce(**{f"{self.name}_result": result.id})
        job.outputs.update({self._actions: gr.update(visible=True), self._words: gr.update(visible=True, open=False)})

    def _reopen(self, job: Job) -> None:
        try:
            self.show(job, self.result(job))
        except InputError:  # there was none, or the app has been restarted
            job.announce(**{f"{self.name}_result": None})

    def _export(self, job: Job) -> None:
        self.panels.export.offer(job, {self.result(job).id: "This result"})

    def _list_words(self, job: Job) -> None:
        job.take_slot()
        found = table(self.result(job).document, "word")
        if job.inputs[self._order] == _IN_ORDER:
            rows = list(islice(found.rows, _TABLE_ROWS))
        else:
            rows = heapq.nlargest(_TABLE_ROWS, found.rows, key=lambda row: abs(row.get(self.ranked_by[1]) or 0))
        names = [name for name in found.columns if name not in (*_NOT_IN_TABLE, *found.about.values())]
        cells = [[_cell(row.get(name)) for name in names] for row in rows]
        job.outputs[self._table] = {"headers": names, "data": cells}
        for note in dict.fromkeys(note for trace in self.result(job).traces for note in word_notes(trace)):
            job.warn(note)


def _cell(value: object) -> object:
    return float(f"{value:.5g}") if isinstance(value, float) else value
