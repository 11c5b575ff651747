"""The inspector: one step's full distribution, and what the sampler makes of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import gradio as gr

from viz.backends.model import Model
from viz.core.errors import InputError
from viz.core.setting_values import BAN
from viz.core.settings import SETTINGS, Settings
from viz.core.step import Step
from viz.core.tokens import Candidate, Token
from viz.core.trace import Trace
from viz.render.assets import render
from viz.ui import limits
from viz.ui.events import Ban, Consent
from viz.ui.job import Job
from viz.ui.page import Page, script
from viz.ui.panels import controls
from viz.ui.panels.settings import SettingsPanel
from viz.ui.parts import hinted_box, plain_html, view
from viz.ui.patches import Log, Replace

_SHAPING = [setting for setting in SETTINGS.values() if setting.shapes_distribution]


class InspectorPanel:
    def __init__(self, page: Page, settings: SettingsPanel) -> None:
        self._controls = {}
        self._settings, self._bias = settings, settings.controls["logit_bias"]
        with page.sidebar("inspector", 500):
            with gr.Row(elem_classes="heading"):
                gr.Markdown("## Inspector")
                for arrow, move in (("‹", -1), ("›", 1)):
                    button = gr.Button(arrow, elem_id=f"move{move:+}", elem_classes="move")
                    button.click(None, js=script("movePin", move))
                self._rows = gr.Number(10, label="Top", precision=0, elem_id="rows")
            self._table = view("inspection")
            with gr.Row(elem_id="own-text"):
                label = "Your own text, in place of this token"
                own = hinted_box("own-token", label, "Or type your own text here", most_lines=5)
                branch = gr.Button("Branch")
                gr.Button("Step", elem_id="step-from-here").click(None, js=script("stepFromPin"))
            with gr.Column(elem_id="what-if") as self._what_if:
                self._search = hinted_box("find-token", "Find another token", "Find another token at this step")
                self._found = view("found")
                gr.Markdown("### What would the sampler do?")
                self._funnel = plain_html("funnel")
                for group, members in controls.by_group(_SHAPING).items():
                    with gr.Accordion(group, open=False) if group else gr.Column():
                        for setting in members:
                            self._controls[setting.name] = controls.control(
                                setting, "what-if", setting.default, with_help=False
                            )

        sliders = list(self._controls.values())
        inputs, shown = [self._rows, self._search, *sliders], [self._what_if, self._found, self._funnel]
        pinned = self._table.action("inspect")
        page.on(pinned, self._inspect, inputs, [*shown, *sliders], view=self._table, only_latest=True)
        changes = [controls.edited(one) for one in inputs]
        page.on(changes, self._explore, inputs, shown, view=self._table, only_latest=True)
        page.on_action(self._table, self._ban, [*inputs, settings.model, self._bias], [*shown, *sliders, self._bias])
        gr.on([own.submit, branch.click], None, own, js=script("branchFromPin"))

    def _inspect(self, job: Job, event: Consent) -> None:
        """Another token: the sliders go to the settings that it was recorded under."""
        settings = Settings.checked(_pinned(job).sampling_at(job.state.pinned_index))
        self._set_sliders(job, settings)
        self._show(job, settings, may_load=event.may_load)

    def _explore(self, job: Job) -> None:
        self._show(job, Settings.checked(controls.read(self._controls, job.inputs)))

    def _ban(self, job: Job, event: Ban) -> None:
        """Here, and in Settings for the replies to come."""
        if not self._settings.is_chosen(job, model := job.model_of(_pinned(job), may_load=True)):
            raise InputError(f"This is a token of {model.name}. To ban it, first choose that model in Settings.")
        biases = self._settings.value(job, "logit_bias") | {event.token: BAN}
        job.outputs[self._bias] = controls.shown_value("logit_bias", SETTINGS["logit_bias"].check(biases))
        settings = Settings.checked(controls.read(self._controls, job.inputs))
        settings = replace(settings, logit_bias={**settings.logit_bias, event.token: BAN})
        self._set_sliders(job, settings)
        self._show(job, settings)
        gr.Info("New replies won't use this token. To undo that, see Logit bias in Settings.", duration=6)

    def _set_sliders(self, job: Job, settings: Settings) -> None:
        for name, one in self._controls.items():
            job.outputs[one] = controls.shown_value(name, getattr(settings, name))

    def _show(self, job: Job, settings: Settings, *, may_load: bool = False) -> None:
        trace, index = _pinned(job), job.state.pinned_index
        count = job.whole_number(self._rows, 1, limits.MAX_INSPECTOR_ROWS)
        chosen, models = trace.tokens[index], job.services.models
        shown = {"trace": trace, "index": index, "chosen": chosen}
        needs_no_model = trace.server or not chosen.top
        if needs_no_model or not (may_load or models.loaded(models.name_for(trace))):
            job.draw(Replace(render("app/inspection.html", **shown, **_recorded(chosen), step=None)))
            job.outputs[self._what_if] = gr.update(visible=False)
            return
        model = job.model_of(trace, may_load=True)
        step = step_at(job, model, trace, index).under(settings)
        top = step.top(count)
        own = [] if chosen.id is None else [step.candidate(chosen.id)]
        rows = ranked(step, [*top, *(entry for entry in own if entry not in top)])
        figures = {"rows": rows, "tail": step.tail_logprob(top), "listed": len(top), "step": step}
        job.draw(Replace(render("app/inspection.html", **shown, **figures, is_same_model=model.produced(trace))))
        search = job.text(self._search, 100)
        found = ranked(step, step.search(search) if search else ())
        job.outputs[self._found] = Log(Replace(render("app/found.html", found=found, search=search, chosen=chosen)))
        job.outputs[self._funnel] = render("app/funnel.html", step=step)
        job.outputs[self._what_if] = gr.update(visible=True)


def step_at(job: Job, model: Model, trace: Trace, index: int) -> Step:
    """Kept, so that moving a slider doesn't run the model again."""
    key = (model.name, model.revision, model.arithmetic, len(trace.context_ids), tuple(trace.ids_before(index)))
    step = job.services.steps.get(job.visitor, key) or job.complete(model.start_inspecting(trace, index))
    job.services.steps.put(job.visitor, key, step)
    return step


def ranked(step: Step, candidates: Sequence[Candidate]) -> list[tuple[int, Candidate]]:
    return [(step.rank(candidate.id), candidate) for candidate in candidates if candidate.id is not None]


def _pinned(job: Job) -> Trace:
    trace = job.services.trace(job.visitor, job.state.pinned_key or "")
    if not 0 <= job.state.pinned_index < len(trace.tokens):
        raise InputError(f"There is no token {job.state.pinned_index}.")
    return trace


def _recorded(token: Token) -> dict[str, object]:
    left = 1 - sum(candidate.probability or 0 for candidate in token.top)
    return {
        "rows": [(token.rank if entry is token else place, entry) for place, entry in enumerate(token.listed, 1)],
        "tail": math.log(left) if token.top and left > 1e-6 else None,  # below that, rounding is all that's left
        "listed": len(token.top),
    }
