"""The Text tab: scoring a text or a list of items, and continuing a text."""

from contextlib import suppress
from itertools import takewhile
from pathlib import PurePath

import gradio as gr

from viz.analysis.audit.results import remarks_for
from viz.analysis.branching import Force, continue_text
from viz.backends.scoring import Scoring
from viz.core.errors import InputError
from viz.core.reply import Generation
from viz.core.trace import SAVED_RESPONSE
from viz.readers.items import columns_in, items_in, whole_item
from viz.render.body import LiveBody
from viz.render.passage import open_passage
from viz.render.spans import Spans
from viz.ui import limits
from viz.ui.events import Forcing
from viz.ui.job import Job, Showing, Stopped
from viz.ui.page import Page
from viz.ui.panels import Panels
from viz.ui.panels.chats import connect_opening, saved_file_button
from viz.ui.patches import Append, Tokens
from viz.ui.results import Result
from viz.ui.tabs.scoring import ScoringTab

_WHOLE, _LINES, _COLUMN = "As one text", "Each line on its own", "A column of a table"
_TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl")


class TextTab(ScoringTab):
    name = "text"
    ranked_by = ("Most surprising first", "surprisal")

    def __init__(self, page: Page, panels: Panels, tab: gr.Tab) -> None:
        super().__init__(page, panels)
        with gr.Column(elem_classes="scroll"):
            page.why_not("score")
            with gr.Column(elem_classes="task") as form:
                self.add_source("Paste a text, to see how likely the model finds each of its tokens")
                with gr.Accordion("Context and first word", open=False):
                    self._context = gr.Textbox(
                        label="Context",
                        placeholder="A prompt that the text answers. The model sees it, and it isn't scored.",
                        show_label=False,
                        lines=2,
                        elem_id="text-context",
                    )
                    self.add_switches()
                with gr.Row():
                    self._split = gr.Dropdown(
                        [_WHOLE, _LINES, _COLUMN],
                        label="What to score",
                        show_label=False,
                        filterable=False,
                        elem_id="split",
                    )
                    self._column = gr.Dropdown([], label="Column", show_label=False, visible=False, elem_id="column")
                    self.add_buttons("Score")
            saved_file = saved_file_button("open-result")
            self.add_result()
        page.needs(["score"], form)
        page.remember(self._context)
        connect_opening(page, saved_file)

        source, settings = [self.text, self.file], panels.settings.inputs
        picker = [self._split, self._column]
        page.on([self.file.upload, self.file.clear], self._suit_file, [*source, *picker], picker)
        page.on([self._split.input, self.text.blur], self._offer_columns, [*source, *picker], [self._column])
        form_inputs = [*source, *picker, self._context, *self.switches.values()]
        self.on(self.start.click, self._score, [*form_inputs, *settings], unless_busy=True)
        self.on(self.view.branch, self._branch, settings, action="branch")
        self.on(self._continue.click, self._continue_text, settings, unless_busy=True)
        self.on(self._back.click, self._go_back)

    def add_actions(self) -> None:
        self._back, self._continue = gr.Button("← Back"), gr.Button("Continue", elem_classes="needs-branch")
        self.result_outputs += [self._back, self._continue]

    def show(self, job: Job, result: Result, html: str | None = None) -> None:
        super().show(job, result, html)
        can_go_on = len(result.traces) == 1 and result.traces[0].server != SAVED_RESPONSE
        job.outputs[self._back] = gr.update(visible=bool(result.earlier))
        job.outputs[self._continue] = gr.update(visible=can_go_on)

    def _suit_file(self, job: Job) -> None:
        upload = job.inputs[self.file] or {}
        if PurePath(upload.get("orig_name") or "").suffix.lower() in _TABLE_ENDINGS:
            split = _COLUMN
        else:
            split = _LINES if job.inputs[self._split] == _LINES else _WHOLE
        job.outputs[self._split] = split
        job.inputs = {**job.inputs, self._split: split}
        self._offer_columns(job)

    def _offer_columns(self, job: Job) -> None:
        is_table = job.inputs[self._split] == _COLUMN
        job.outputs[self._column] = gr.update(visible=is_table, choices=[], value=None)
        if is_table and (job.inputs[self.file] or job.text(self.text, limits.MAX_REQUEST_BYTES).strip()):
            columns, chosen = columns_in(job.source(self.file, self.text)), job.inputs[self._column]
            only = columns[0] if len(columns) == 1 else None
            job.outputs[self._column] = gr.update(
                visible=True, choices=columns, value=chosen if chosen in columns else only
            )

    def _score(self, job: Job) -> Showing:
        source, split, settings = job.source(self.file, self.text), job.inputs[self._split], self.panels.settings
        if split == _COLUMN and not job.inputs[self._column]:
            raise InputError(f"Choose which column to score: {', '.join(columns_in(source)[:20])}.")
        column = job.text(self._column) if split == _COLUMN else None
        items = items_in(source, column) if split in (_LINES, _COLUMN) else [whole_item(source)]
        model = settings.chosen_model(job)
        scoring = model.start_scoring(
            items,
            model.as_context(job.text(self._context), raw=self.is_on(job, "raw")),
            self.is_on(job, "bos"),
            alternatives=settings.value(job, "alternatives"),
            exact_join=self.is_on(job, "exact_join"),
        )
        scoring.work = limits.within_limits(scoring.work, scoring)
        yield from self._list_items(job, scoring) if split in (_LINES, _COLUMN) else self._fill_in(job, scoring)

    def _branch(self, job: Job, event: Forcing) -> Showing:
        trace = job.services.trace(job.visitor, event.key)
        yield from self._go_on(job, event.key, event.index, event.forced(trace), may_load=event.may_load)

    def _continue_text(self, job: Job) -> Showing:
        result = self.result(job)
        yield from self._go_on(job, result.key(0), len(result.traces[0].tokens), None, may_load=True)

    def _go_on(self, job: Job, key: str, keep: int, force: Force, *, may_load: bool) -> Showing:
        """The result is a new one, so the page can go back to the original."""
        trace = job.services.trace(job.visitor, key)
        model = job.model_of(trace, may_load=may_load)
        job.announce(follow=True)
        yield from self._fill_in(
            job, continue_text(model, trace, keep, force, self.panels.settings.options(job, model))
        )

    def _go_back(self, job: Job) -> None:
        self.show(job, job.services.results.find(job.visitor, self.result(job).earlier or ""))

    def _fill_in(self, job: Job, generation: Generation) -> Showing:
        reply = generation.replies[0]
        result = Result([reply.trace], earlier=job.state.text_result)
        body = LiveBody(Spans.of(reply.metadata, remarks_for(reply.metadata.revision)), markdown=False)
        self.show(job, result, open_passage(result.key(0)))

        def update() -> None:
            result.document = [reply.trace]
            if change := body.update(result.traces[0].tokens):
                job.draw(Tokens(type="tokens", updates={result.key(0): change}))
            if isinstance(generation, Scoring):
                job.progress(generation.share_done, "Scoring")

        try:
            yield from job.finish(generation, update)
        finally:
            result.document = [reply.trace]
            self.show(job, result)

    def _list_items(self, job: Job, scoring: Scoring) -> Showing:
        result = Result([], earlier=job.state.text_result)
        self.show(job, result)

        def update() -> None:
            shown = len(result.traces)
            finished = takewhile(lambda reply: reply.finish, scoring.replies[shown:])
            result.traces.extend(reply.trace for reply in finished)
            if len(result.traces) > shown:
                job.draw(Append(type="append", html=result.html(shown)))
            job.progress(scoring.share_done, "Scoring")

        try:
            with suppress(Stopped):
                yield from job.run(scoring.work, update)
        finally:
            update()
            if len(result.traces) < len(scoring.replies):
                job.warn(f"Only {len(result.traces):,} of {len(scoring.replies):,} items were scored.")
            self.show(job, result)
