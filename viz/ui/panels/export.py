"""Saving what is on show as a file."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import gradio as gr

from viz.core.comparison import Comparison
from viz.core.errors import InputError
from viz.core.results import Document, results_in
from viz.exports import export, file_name
from viz.ui.job import Job
from viz.ui.page import Page, script
from viz.ui.results import KEY_PREFIX, OpenResult

_CORRECTED = "csv word corrected"
_FORMS = {
    "html": "A web page that works offline",
    "json": "JSON, which opens here again",
    "csv token": "CSV, a row for each token",
    "csv word": "CSV, a row for each word",
    _CORRECTED: "CSV, a row for each word, with the leading-space correction",
    "csv field": "CSV, a row for each JSON value",
    "csv text": "CSV, a row for each text",
}


class ExportPanel:
    def __init__(self, page: Page) -> None:
        with page.sidebar("export", 380):
            gr.Markdown("## Export")
            self._subject = gr.Radio([], label="What", elem_id="export-subject")
            self._form = gr.Radio(_choices(_FORMS), value="html", label="As", elem_id="export-form")
            self._with_context = gr.Checkbox(
                label="Put the prompt in a reply's file",
                info="The system prompt and earlier turns: as ids in JSON, and as the sentences of “Why this?”.",
                elem_id="export-context",
            )
            save = gr.Button("Save", variant="primary")
        self.download = gr.DownloadButton(elem_id="download")
        self.download.change(None, self.download, js=script("download"))
        self.outputs = [self._subject, self._form, self._with_context]
        page.on(save.click, self._save, self.outputs, [self.download])

    def offer(self, job: Job, subjects: dict[str, str]) -> None:
        """`subjects` has a label for the key of each thing that could be saved."""
        first = next(iter(subjects))
        is_comparison = isinstance(next(iter(results_in(_document(job, first))), None), Comparison)
        forms = {
            form: label for form, label in _FORMS.items() if form not in (_CORRECTED, "csv field") or not is_comparison
        }
        job.outputs[self._subject] = gr.update(choices=_choices(subjects), value=first, visible=len(subjects) > 1)
        job.outputs[self._form] = gr.update(choices=_choices(forms), value="html")
        job.outputs[self._with_context] = gr.update(value=False, visible=len(subjects) > 1)
        job.announce(panel="export")

    def send(self, job: Job, name: str, parts: Iterable[str]) -> None:
        job.take_slot()
        job.outputs[self.download] = job.services.files.write(job.ticket.visitor, name, parts)

    def _save(self, job: Job) -> None:
        key, choice = job.text(self._subject), job.text(self._form)
        if choice not in _FORMS:
            raise InputError("Choose what kind of file to save.")
        form, _, by = choice.removesuffix(" corrected").partition(" ")
        document, is_one_reply = _document(job, key), "/" in key
        with_context = not is_one_reply or job.inputs[self._with_context] is True
        options: dict[str, Any] = {"space_correction": choice == _CORRECTED, "with_context": with_context}
        if isinstance(document, OpenResult):
            options |= {"outline": document.outline, "group_by": document.facts.group_by}
        self.send(job, file_name(document, form, by), export(document, form, by, **options))


def _choices(labels: dict[str, str]) -> list[tuple[str, str]]:
    return [(label, value) for value, label in labels.items()]


def _document(job: Job, key: str) -> Document:
    if "/" in key:
        return [job.services.trace(job.visitor, key)]
    if key.startswith(KEY_PREFIX):
        return job.services.results.find(job.visitor, key).document
    conversation = job.services.library.open(job.visitor, key)
    is_on_show = key == job.state.conversation and job.state.leaf in conversation.turns
    return replace(conversation, leaf=job.state.leaf) if is_on_show else conversation  # another tab may show another
