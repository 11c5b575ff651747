"""The Compare tab: texts under two models, or after two contexts."""

import gradio as gr

from viz.analysis.comparing import contexts_for
from viz.analysis.drift import comparing
from viz.ui.job import Job, Showing
from viz.ui.page import Page
from viz.ui.panels import Panels
from viz.ui.tabs.scoring import ScoringTab
from viz.ui.tabs.source import CHATS, COLUMN, LINES, WHOLE, SourceForm

_AS_IN_SETTINGS = "The model in Settings"


class CompareTab(ScoringTab):
    name = "compare"
    ranked_by = ("Biggest differences first", "difference")

    def __init__(self, page: Page, panels: Panels) -> None:
        super().__init__(page, panels)
        with gr.Column(elem_classes="scroll"):
            page.why_not("score")
            with gr.Column(elem_classes="task") as form:
                self.source = SourceForm(
                    page,
                    self.name,
                    [WHOLE, LINES, COLUMN, CHATS],
                    "Paste a text, to see where two models, or two contexts, disagree about it",
                )
                with gr.Row(elem_classes="pair"):
                    self._models = [
                        gr.Dropdown([_AS_IN_SETTINGS], label=f"Model {side}", filterable=False, elem_id=f"model-{side}")
                        for side in "AB"
                    ]
                with gr.Accordion("Contexts and first word", open=False):
                    self._systems, self._prompts = _pair("System prompt", "system"), _pair("Prompt", "context")
                    self.add_switches()
                self.source.add_details(["column", "context"])
                with gr.Row():
                    self.add_buttons("Compare")
            self.add_result()
        page.needs(["score"], form)
        panels.settings.pickers += self._models
        for box in (*self._systems, *self._prompts):
            page.remember(box)
        inputs = [*self.source.inputs, *self._models, *self._systems, *self._prompts, *self.switches.values()]
        self.on(self.start.click, self._compare, [*inputs, *panels.settings.inputs], unless_busy=True)

    def _compare(self, job: Job) -> Showing:
        settings, items = self.panels.settings, self.source.items(job)
        names = [job.text(settings.model if job.inputs[one] == _AS_IN_SETTINGS else one) for one in self._models]
        by_name = {name: job.model(name) for name in dict.fromkeys(names)}
        models = [by_name[name] for name in names]
        typed = [
            (job.text(prompt), job.text(system)) for prompt, system in zip(self._prompts, self._systems, strict=True)
        ]
        raw = self.is_on(job, "raw")
        method = comparing(
            models,
            lambda item: contexts_for(item, models, typed, raw=raw),
            bos=self.is_on(job, "bos"),
            alternatives=settings.value(job, "alternatives"),
            exact_join=self.is_on(job, "exact_join"),
        )
        yield from self.begin(job, items, method)


def _pair(label: str, name: str) -> list[gr.Textbox]:
    with gr.Row(elem_classes="pair"):
        return [gr.Textbox(label=f"{label} {side}", lines=2, elem_id=f"{name}-{side}") for side in "AB"]
