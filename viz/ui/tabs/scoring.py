"""What the Text and Compare tabs share: work starts, and its result is watched, shown, listed again and deleted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gradio as gr
from gradio.blocks import Block

from viz.analysis.runs import Batch, Method, Run
from viz.backends.model import Model
from viz.core.errors import InputError, ModelError, StoreError, TokenhueError
from viz.render.comparison import side_names
from viz.ui import limits
from viz.ui.background import Background
from viz.ui.events import OnRow
from viz.ui.job import Job, Showing
from viz.ui.page import Handler, Page, ask_first
from viz.ui.panels import Panels
from viz.ui.parts import start_and_stop, view
from viz.ui.patches import Replace
from viz.ui.results import Facts, OpenResult, title_for
from viz.ui.tabs.growth import GROWTH, Growth
from viz.ui.tabs.source import SourceForm
from viz.ui.tabs.tables import ItemsTable, WordsTable

# Every update costs the browser and the server time that the model could use, and tokens are scored in chunks anyway.
_WATCH_SECONDS = 0.25


class ScoringTab:
    """A subclass lays out its form with these parts, and then its result."""

    name: str
    ranked_by: tuple[str, str]  # the words for the table's other order, and the column whose size gives it

    def __init__(self, page: Page, panels: Panels) -> None:
        self.page, self.panels = page, panels
        self.result_outputs: list[Block] = []

    @contextmanager
    def form(self, start: str, splits: Sequence[str], hint: str, without: str = "") -> Iterator[None]:
        """The subclass's own fields go between the text and the button."""
        with self.page.task("score"):
            self.source = SourceForm(self.page, self.name, splits, hint, without)
            yield
            with gr.Row():
                self.start, self.stop = start_and_stop(start)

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

    def add_result(self) -> None:
        with gr.Row(elem_classes="result-actions", visible=False) as self._bar:
            self._saved = gr.Dropdown([], label="Saved results", show_label=False, elem_id=f"{self.name}-saved")
            with gr.Row(elem_classes="result-buttons") as self._actions:
                self.add_actions()
                export, delete = gr.Button("Export"), gr.Button("Delete")
            with gr.Row(elem_classes="result-buttons", visible=False) as self._confirmation:
                confirm, keep = gr.Button("Delete for good", variant="primary"), gr.Button("Keep it")
        self._items = ItemsTable(self.name)
        self._words = WordsTable(self.page, self.name, self.ranked_by, self.result)
        self.view = view(f"{self.name}-result")
        self.result_outputs += [self._bar, self._saved, self._actions, self._confirmation]
        self.result_outputs += [*self._items.outputs, self._words.fold]
        page = self.page
        page.on(export.click, self._export, [], self.panels.export.outputs, aside=self.view)
        page.on(self._items.table.select, self._show_row, aside=self.view)
        ask_first(delete, keep, self._actions, self._confirmation)
        page.stop_on(self.stop.click, self.view)
        self.on(self.view.action("stale"), self._reopen)
        self.on(self._saved.input, self._open_saved, [self._saved])
        self.on(confirm.click, self._delete)

    def add_actions(self) -> None:
        """Buttons of a subclass's own, above the result."""

    def on(self, triggers: Any, handler: Handler, inputs: Any = (), **options: Any) -> None:
        self.page.on(triggers, handler, inputs, self.result_outputs, view=self.view, **options)

    def result(self, job: Job) -> OpenResult:
        return job.services.results.find(job.visitor, self._key(job))

    def _key(self, job: Job) -> str:
        return getattr(job.state, f"{self.name}_result") or ""

    def begin(
        self,
        job: Job,
        tasks: Sequence[Any],
        method: Method[Any, Any],
        models: Sequence[Model],
        group_by: str | None = None,
    ) -> Showing:
        def start_within_limits(batch_tasks: list[Any]) -> Batch[Any]:
            batch = method.start(batch_tasks)
            return replace(batch, work=limits.within_limits(batch.work, *batch.scorings, items=len(tasks)))

        if not tasks:
            raise InputError("There is nothing in it to score.")
        is_listed = len(tasks) > 1 or isinstance(tasks[0], InputError) or bool(tasks[0].labels)
        facts = Facts(is_listed, len(tasks), group_by=group_by)
        run = Run(tasks, replace(method, start=start_within_limits))
        sources = [(model.name.rpartition("/")[2], model.arithmetic, model.server) for model in models]
        names = dict.fromkeys(side_names(sources))
        title = f"{title_for(self.source.subject(job), len(tasks))} · {' vs '.join(names)}"
        result = Background(job, run, self.name, title, facts).result
        yield from self._follow(job, result)
        if result.facts.failure and not is_listed:
            raise ModelError(result.facts.failure)

    def _follow(self, job: Job, result: OpenResult) -> Showing:
        """Stop ends the work. If the page goes away, or turns to another result, it goes on."""
        background, listed = result.background, result.length
        self.show(job, result)
        if not background:
            return
        growth = Growth(job, result)
        while not background.ticket.done.wait(_WATCH_SECONDS):
            if job.ticket.is_replaced:
                return
            if job.ticket.stop.is_set():
                background.ticket.stop.set()
            share = background.run.items_done / result.facts.count
            job.progress(share, "Scoring")
            if not result.facts.is_listed:
                growth.draw(background.run.in_hand, share)
            elif result.length > listed * GROWTH:
                keeps_item, listed = listed > 0, result.length
                self.show(job, result, keeps_item=keeps_item)
            yield
        self.show(job, result, keeps_item=result.facts.is_listed and listed > 0)

    def show(self, job: Job, result: OpenResult | None, *, keeps_item: bool = False) -> None:
        key = result and result.key
        titles = job.services.results.titles(job.visitor, self.name)
        choices = [(title, saved) for saved, title in titles.items()]
        if key not in titles:
            choices.insert(0, ("Saved results", ""))
        job.announce(**{f"{self.name}_result": key})
        job.outputs |= {
            self._bar: gr.update(visible=bool(result or titles)),
            self._saved: gr.update(choices=choices, value=key if key in titles else ""),
            self._actions: gr.update(visible=bool(result)),
            self._confirmation: gr.update(visible=False),
            self._words.fold: gr.update(visible=bool(result), open=False),
        }
        self._items.show(job, result)
        if not keeps_item:
            job.draw(Replace(result.first_html() if result else ""))
        if result and result.trouble and not result.background:
            job.warn(f"This result isn't saved, so export it to keep it. {result.trouble}")

    def _show_row(self, job: Job, event: OnRow) -> None:
        number = event.row_value[0] if event.row_value else None
        if isinstance(number, int):
            job.draw(Replace(self.result(job).html(number - 1)))

    def _reopen(self, job: Job) -> Showing:
        try:
            result = self.result(job)
        except TokenhueError:  # there was none, or it has been deleted
            self.show(job, None)
        else:
            yield from self._follow(job, result)

    def open(self, job: Job, key: str) -> Showing:
        try:
            result = job.services.results.find(job.visitor, key)
        except StoreError:  # a damaged one can still be deleted
            self.show(job, None)
            job.announce(**{f"{self.name}_result": key})
            job.outputs[self._actions] = gr.update(visible=True)
            raise
        yield from self._follow(job, result)

    def _open_saved(self, job: Job) -> Showing:
        if key := job.text(self._saved):
            yield from self.open(job, key)

    def _delete(self, job: Job) -> None:
        job.services.results.delete(job.visitor, self._key(job))
        self.show(job, None)

    def _export(self, job: Job) -> None:
        self.panels.export.offer(job, {self.result(job).key: "This result"})
