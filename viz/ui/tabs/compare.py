"""The Compare tab: one text under two models, or after two contexts."""

from contextlib import suppress

import gradio as gr

from viz.analysis.comparing import Comparing, sides_of, typed_contexts
from viz.readers.items import whole_item
from viz.ui import limits
from viz.ui.job import Job, Showing, Stopped
from viz.ui.page import Page
from viz.ui.panels import Panels
from viz.ui.results import Result
from viz.ui.tabs.scoring import ScoringTab

_GROWTH = 2  # a comparison in progress is drawn again when it has grown by this factor, which keeps the total linear
_AS_IN_SETTINGS = "The model in Settings"


class CompareTab(ScoringTab):
    name = "compare"
    ranked_by = ("Biggest differences first", "difference")

    def __init__(self, page: Page, panels: Panels, tab: gr.Tab) -> None:
        super().__init__(page, panels)
        with gr.Column(elem_classes="scroll"):
            page.why_not("score")
            with gr.Column(elem_classes="task") as form:
                self.add_source("Paste a text, to see where two models, or two contexts, disagree about it")
                with gr.Row(elem_classes="pair"):
                    self._models = [
                        gr.Dropdown([_AS_IN_SETTINGS], label=f"Model {side}", filterable=False, elem_id=f"model-{side}")
                        for side in "AB"
                    ]
                with gr.Accordion("Contexts and first word", open=False):
                    self._systems, self._prompts = _pair("System prompt", "system"), _pair("Prompt", "context")
                    self.add_switches()
                with gr.Row():
                    self.add_buttons("Compare")
            self.add_result()
        page.needs(["score"], form)
        panels.settings.pickers += self._models
        for box in (*self._systems, *self._prompts):
            page.remember(box)
        inputs = [self.text, self.file, *self._models, *self._systems, *self._prompts, *self.switches.values()]
        self.on(self.start.click, self._compare, [*inputs, *panels.settings.inputs], unless_busy=True)

    def _compare(self, job: Job) -> Showing:
        settings, source = self.panels.settings, job.source(self.file, self.text)
        text = whole_item(source)
        names = [job.text(settings.model if job.inputs[one] == _AS_IN_SETTINGS else one) for one in self._models]
        by_name = {name: job.model(name) for name in dict.fromkeys(names)}
        models = [by_name[name] for name in names]
        typed = [
            (job.text(prompt), job.text(system)) for prompt, system in zip(self._prompts, self._systems, strict=True)
        ]
        comparing = Comparing(
            [sides_of(text, typed_contexts(models, typed, raw=self.is_on(job, "raw")))],
            models,
            self.is_on(job, "bos"),
            settings.value(job, "alternatives"),
            exact_join=self.is_on(job, "exact_join"),
        )
        work = limits.within_limits(comparing.work, *comparing.sides)
        result, drawn = Result(comparing.result()), 0.0

        def draw() -> None:
            result.document = comparing.result()
            self.show(job, result)

        def update() -> None:
            nonlocal drawn
            if drawn * _GROWTH < comparing.share_done < 1 / _GROWTH:
                drawn = comparing.share_done
                draw()
            job.progress(comparing.share_done, "Comparing")

        with suppress(Stopped):
            yield from job.run(work, update)
        draw()


def _pair(label: str, name: str) -> list[gr.Textbox]:
    with gr.Row(elem_classes="pair"):
        return [gr.Textbox(label=f"{label} {side}", lines=2, elem_id=f"{name}-{side}") for side in "AB"]
