"""The Compare tab: texts under two models, or after two contexts."""

import os
from typing import NamedTuple

import gradio as gr

from viz.analysis.comparing import contexts_for
from viz.analysis.drift import comparing, usual_alternatives
from viz.backends import load
from viz.backends.model import DTYPES, Model
from viz.core.errors import InputError
from viz.ui.job import Job, Showing
from viz.ui.limits import MAX_NAME_CHARACTERS
from viz.ui.page import Page
from viz.ui.panels import Panels
from viz.ui.tabs.scoring import ScoringTab
from viz.ui.tabs.source import CHATS, COLUMN, LINES, WHOLE

_AS_IN_SETTINGS, _AS_LOADED = "The model in Settings", "As loaded"
_HINT = "Paste a text, to see where two models, or two contexts, disagree about it"


class _Side(NamedTuple):
    model: str
    dtype: str
    server: str

    def load(self, job: Job) -> Model:
        if not self.server:
            return job.model(job.services.models.with_dtype(self.model, self.dtype) if self.dtype else self.model)
        job.take_slot()
        # Asked anew each time, as it may have been restarted with another model.
        return load(self.model or None, server=self.server, dtype=self.dtype or "auto")


class CompareTab(ScoringTab):
    name = "compare"
    ranked_by = ("Biggest differences first", "difference")

    def __init__(self, page: Page, panels: Panels) -> None:
        super().__init__(page, panels)
        with gr.Column(elem_classes="scroll"):
            with self.form("Compare", [WHOLE, LINES, COLUMN, CHATS], _HINT, without="join"):
                self._models = _dropdowns("Model", "model", [_AS_IN_SETTINGS])
                with gr.Accordion("Other models, arithmetic and servers", open=False, visible=False) as self._others:
                    self._typed = _boxes("Another model", "typed-model", "A hub id, folder or GGUF file")
                    self._dtypes = _dropdowns("Arithmetic", "dtype", [_AS_LOADED, *DTYPES])
                    self._servers = _boxes("Server", "server", "Such as http://localhost:8080")
                with gr.Accordion("Contexts and first word", open=False):
                    self._systems = _boxes("System prompt", "system", lines=2)
                    self._prompts = _boxes("Prompt", "context", lines=2)
                    self.add_switches()
            self.add_result()
        panels.settings.pickers += self._models
        for box in (*self._systems, *self._prompts):
            page.remember(box)
        page.on(page.loaded, self._offer_others, [], [self._others])
        sides = [*self._models, *self._typed, *self._dtypes, *self._servers, *self._systems, *self._prompts]
        inputs = [*self.source.inputs, *sides, *self.switches.values(), *panels.settings.inputs]
        self.on(self.start.click, self._compare, inputs, unless_busy=True)

    def _offer_others(self, job: Job) -> None:
        job.outputs[self._others] = gr.update(visible=job.is_owner)

    def _side(self, job: Job, side: int) -> _Side:
        picked, typed, dtype, server = (
            job.text(fields[side], MAX_NAME_CHARACTERS).strip()
            for fields in (self._models, self._typed, self._dtypes, self._servers)
        )
        dtype = "" if dtype == _AS_LOADED else dtype
        if (typed or dtype or server) and not job.is_owner:
            raise InputError("A shared app compares only the models in its list.")
        if server and os.environ.get("TOKENHUE_API_KEY") and job.services.models.server not in (None, server):
            raise InputError("That server would be sent the key that is meant for --server. Start without the key.")
        if picked == _AS_IN_SETTINGS:
            picked = self.panels.settings.model_name(job)
        return _Side(typed if typed or server else picked, dtype, server)

    def _compare(self, job: Job) -> Showing:
        items, sides = self.source.items(job), [self._side(job, 0), self._side(job, 1)]
        loaded = {side: side.load(job) for side in dict.fromkeys(sides)}
        a, b = (loaded[side] for side in sides)
        typed = [
            (job.text(prompt), job.text(system)) for prompt, system in zip(self._prompts, self._systems, strict=True)
        ]
        raw, alternatives = self.is_on(job, "raw"), self.panels.settings.value(job, "alternatives")
        method = comparing(
            (a, b),
            lambda item: contexts_for(item, (a, b), typed, raw=raw),
            bos=self.is_on(job, "bos"),
            alternatives=usual_alternatives((a, b)) if a.server or b.server else alternatives,
            exact_join=self.is_on(job, "exact_join"),
        )
        yield from self.begin(job, items, method, (a, b))


def _boxes(label: str, name: str, placeholder: str = "", lines: int = 1) -> list[gr.Textbox]:
    with gr.Row(elem_classes="pair"):
        return [
            gr.Textbox(label=f"{label} {side}", placeholder=placeholder, lines=lines, elem_id=f"{name}-{side}")
            for side in "AB"
        ]


def _dropdowns(label: str, name: str, choices: list[str]) -> list[gr.Dropdown]:
    with gr.Row(elem_classes="pair"):
        return [
            gr.Dropdown(choices, label=f"{label} {side}", filterable=False, elem_id=f"{name}-{side}") for side in "AB"
        ]
