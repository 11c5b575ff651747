"""The Vocabulary tab. The audit is imported when it is first run, as it brings in torch."""

from contextlib import suppress

import gradio as gr

from viz.analysis.audit.report import NEEDS_WEIGHTS, Report
from viz.analysis.audit.results import SavedVerdicts
from viz.backends.model import Model
from viz.core.errors import InputError, ModelError
from viz.render import audit as rendering
from viz.render.assets import render
from viz.render.passage import passage
from viz.ui.events import OnRow
from viz.ui.job import Job, Showing, Stopped
from viz.ui.page import Page
from viz.ui.panels import Panels
from viz.ui.parts import data_frame, start_and_stop, view
from viz.ui.patches import Replace
lazy from viz.analysis.audit.indicators import parse_ids
lazy from viz.analysis.audit.running import Audit
lazy from viz.analysis.audit.verification import prompts_for

_REPEAT_TOKENS, _PROMPT_END = 8, 14
_FILES = {"HTML": ("html", "html"), "Markdown": ("markdown", "md"), "JSON": ("json", "json")}
_INTRODUCTION = (
    "Some tokens were hardly seen in training, and a model that meets one goes off the rails. An audit finds them; "
    "from then on they are flagged in Chat and Text. It takes a few minutes, and resumes if stopped."
)


class VocabularyTab:
    def __init__(self, page: Page, panels: Panels) -> None:
        self._settings, self._export = panels.settings, panels.export
        with gr.Column(elem_classes="scroll"):
            with page.task("logits"):
                gr.Markdown(_INTRODUCTION)
                with gr.Row():
                    self._top = _box("top-count", "Candidates to verify", "all")
                    self._reference = _box("reference", "Reference ids", "automatic, or 177-187")
                    start, stop = start_and_stop("Audit")
            summary = view("vocabulary-result")
            with gr.Column(visible=False, elem_id="listings") as self._listings:
                self._kind = gr.Radio(
                    rendering.TABLE_TITLES, value=rendering.TABLE_TITLES[0], label="Tokens", elem_id="listing"
                )
                self._search = gr.Textbox(
                    label="Search the table", placeholder="Search the table", show_label=False, max_lines=1
                )
                self._table = data_frame("tokens", 420, max_chars=32)
                attempts = view("attempts")
                with gr.Row(elem_classes="result-actions"):
                    self._form = gr.Dropdown(
                        list(_FILES), label="Save as", show_label=False, filterable=False, elem_id="audit-form"
                    )
                    save = gr.Button("Save")
        inputs, outputs = [self._settings.model, self._kind, self._search], [self._listings, self._kind, self._table]
        page.on(
            start.click, self._audit, [*inputs, self._top, self._reference], outputs, view=summary, unless_busy=True
        )
        page.on(summary.action("stale"), self._show_saved, inputs, outputs, view=summary, unless_busy=True)
        page.stop_on(stop.click, summary)
        page.on([self._kind.input, self._search.change], self._list, inputs, outputs, only_latest=True)
        page.on(self._table.select, self._repeat, inputs, view=attempts)
        page.on(save.click, self._save, [*inputs, self._form], [self._export.download])

    def _audit(self, job: Job) -> Showing:
        top, reference = job.text(self._top, 20).strip(), job.text(self._reference, 500).strip()
        if top and not top.isdecimal():
            raise InputError("Candidates to verify must be a whole number. Leave it empty for all.")
        audit = self._start(job, int(top) if top else None, parse_ids(reference) if reference else None)
        self._show(job, audit.report, is_running=bool(audit.chosen))
        yield
        listed = audit.share_done

        def update() -> None:
            nonlocal listed
            if audit.share_done > listed:
                listed = audit.share_done
                self._list(job)
            job.progress(audit.share_done, "Verifying")

        with suppress(Stopped):
            yield from job.run(audit.verify(), update)
        self._show(job, audit.report)

    def _show_saved(self, job: Job) -> None:
        """What earlier audits of the model found."""
        name = self._settings.model_name(job)
        model = job.services.models.loaded(name)
        if report := job.services.reports.get(job.visitor, name):
            self._show(job, report)
        elif model and model.revision and not model.server and SavedVerdicts.load(model.revision).verdicts:
            self._show(job, self._start(job, 0, None).report)
        else:
            job.draw(Replace(""))
            job.outputs[self._listings] = gr.update(visible=False)

    def _start(self, job: Job, top: int | None, reference_ids: list[int] | None) -> Audit:
        model = self._local_model(job)
        audit = Audit(model, top, reference_ids, lambda stage, share: job.progress(share, stage.capitalize()))
        job.services.reports.put(job.visitor, self._settings.model_name(job), audit.report)
        return audit

    def _local_model(self, job: Job) -> Model:
        if (model := self._settings.chosen_model(job)).server:
            raise ModelError(NEEDS_WEIGHTS)
        return model

    def _report(self, job: Job) -> Report:
        if report := job.services.reports.get(job.visitor, self._settings.model_name(job)):
            return report
        raise InputError("There is no report on this model in memory. Run the audit again: its verdicts are kept.")

    def _show(self, job: Job, report: Report, *, is_running: bool = False) -> None:
        job.draw(Replace(rendering.content(report, with_tables=False, is_running=is_running)))
        job.outputs[self._listings] = gr.update(visible=True)
        self._list(job)

    def _list(self, job: Job) -> None:
        sections = {section.title: section for section in rendering.sections(self._report(job))}
        section = sections.get(job.text(self._kind)) or next(iter(sections.values()))
        wanted = job.text(self._search, 100).strip().casefold()
        rows = [
            [_sortable(name, cell) for name, cell in zip(section.columns, line.cells, strict=True)]
            for line in section.lines
            if any(wanted in cell.casefold() for cell in line.cells)
        ]
        job.outputs[self._table] = {"headers": section.columns, "data": rows}
        job.outputs[self._kind] = gr.update(
            info=f"{section.caption} Click a row to see the model try to repeat its token."
        )

    def _repeat(self, job: Job, event: OnRow) -> None:
        """The model's greedy answer to each of the audit's prompts."""
        model, token_id = self._local_model(job), event.row_value[0] if event.row_value else None
        if token_id not in self._report(job).tokens:
            raise InputError("There is no such token.")
        attempts = []
        for name, ids in prompts_for(model, token_id).items():
            generation = model.start(ids, max_tokens=_REPEAT_TOKENS, temperature=0)
            job.complete(generation.work)
            ending = "".join(token.text for token in model.describe(ids)[-_PROMPT_END:])
            attempts.append({"name": name, "ending": ending, "passage": passage(generation.traces[0], brief=True)})
        job.draw(Replace(render("app/repeat.html", token=model.describe([token_id])[0], attempts=attempts)))

    def _save(self, job: Job) -> None:
        form, ending = _FILES.get(job.text(self._form), _FILES["HTML"])
        report = self._report(job)
        name = f"vocabulary-{report.subject.model.rpartition('/')[2]}.{ending}"
        self._export.send(job, name, rendering.export(report, form))


def _box(name: str, label: str, hint: str) -> gr.Textbox:
    return gr.Textbox(label=label, placeholder=hint, max_lines=1, elem_id=name)


def _sortable(column: str, cell: str) -> object:
    if column in ("id", "ord"):
        return int(cell)
    return float(cell) if column == "indicator" else cell
