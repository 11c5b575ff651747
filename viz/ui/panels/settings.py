"""Settings: the model, the system prompt and the sampler."""

from typing import Any

import gradio as gr
from gradio.components import Component

from viz.backends.model import ABILITIES, MAX_REPLIES, Model
from viz.core.errors import InputError
from viz.core.settings import SETTINGS, Settings
from viz.core.trace import Trace
from viz.render.assets import render
from viz.ui import limits
from viz.ui.job import Job, Showing
from viz.ui.page import Page
from viz.ui.panels import controls
from viz.ui.parts import hinted_box
from viz.ui.patches import Replace

PRESETS: dict[str, dict[str, Any]] = {
    "Greedy": {"temperature": 0},
    "Balanced": {"temperature": 0.7, "top_p": 0.9},
    "Creative": {"temperature": 1.2, "min_p": 0.05},
    "Untouched": {},
}
_AT_FIRST = PRESETS["Balanced"] | {"max_tokens": 512}


class SettingsPanel:
    def __init__(self, page: Page) -> None:
        self._page = page
        self.controls: dict[str, Component] = {}
        self.pickers: list[gr.Dropdown] = []  # other tabs' lists of models
        names = page.services.models.names
        with page.sidebar("settings", 380):
            self.model = page.remember(gr.Dropdown(names, label="Model", filterable=False, elem_id="model"))
            hint = "Or type a hub id, folder or file"
            self._typed_model = hinted_box("typed-model", "Another model", hint, visible=False)
            self._loaded_model = page.remember(gr.Textbox(names[0], visible=False, elem_id="loaded-model"))
            self.system = gr.Textbox(label="System prompt", lines=2, max_lines=8, elem_id="system")
            self._preset = gr.Radio(list(PRESETS), value="Balanced", label="Sampling", elem_id="preset")
            for group, settings in controls.by_group(SETTINGS.values()).items():
                with gr.Accordion(group, open=False) if group else gr.Column() as fold:
                    for setting in settings:
                        value = _AT_FIRST.get(setting.name, setting.default)
                        one = controls.control(setting, "setting", value, with_help=bool(group))
                        self.controls[setting.name] = page.remember(one)
                        page.needing[one] = [setting.name]
                    if not group:
                        self.count = gr.Slider(
                            1, MAX_REPLIES, 1, step=1, buttons=[], label="Replies at once", elem_id="count"
                        )
                    if SETTINGS["seed"] in settings:
                        self._same_seed = gr.Checkbox(
                            label="Retries, edits and branches reuse the reply's seed", elem_id="same-seed"
                        )
                page.needing[fold] = [setting.name for setting in settings]
        for one in (self.count, self._same_seed, self._preset):
            page.remember(one)
        self.inputs = [self.model, self.system, self.count, self._same_seed, *self.controls.values()]

    def connect(self) -> None:
        page = self._page
        self._shaping = {name: one for name, one in self.controls.items() if SETTINGS[name].shapes_distribution}
        shaping = list(self._shaping.values())
        page.on(self._preset.input, self._apply_preset, [self._preset], shaping)
        moved = [controls.edited(one) for one in shaping]
        page.on(moved, self._name_preset, shaping, [self._preset], only_latest=True)

        inputs = [self.model, self._typed_model, self._loaded_model]
        outputs = [*inputs, *self.pickers, *page.needing, *page.excuses]
        page.on(self._typed_model.submit, self._type_model, inputs, outputs, view=page.status)
        page.on(self.model.input, self._choose_model, inputs, outputs, view=page.status)
        page.on(page.loaded, self._start, inputs, outputs, view=page.status)

    def model_name(self, job: Job) -> str:
        return job.text(self.model, limits.MAX_NAME_CHARACTERS)

    def chosen_model(self, job: Job) -> Model:
        return job.model(self.model_name(job))

    def is_chosen(self, job: Job, model: Model) -> bool:
        chosen = job.services.models.loaded(self.model_name(job))
        return chosen is not None and chosen.name == model.name

    def options(self, job: Job, model: Model, earlier: Trace | None = None) -> dict[str, Any]:
        """What the form shows, which is only what the model has."""
        shown = {name: one for name, one in self.controls.items() if name in model.supports}
        options = controls.read(shown, job.inputs)
        limits.check_settings(Settings.checked(options))
        if not self.is_chosen(job, model):  # to another model, the ids are other tokens
            options.pop("logit_bias", None)
        if job.inputs[self._same_seed] and earlier and "seed" in earlier.sampling:
            options["seed"] = earlier.sampling["seed"]
        return options

    def replies(self, job: Job) -> int:
        return job.whole_number(self.count, 1, MAX_REPLIES)

    def value(self, job: Job, name: str) -> Any:
        return controls.read({name: self.controls[name]}, job.inputs)[name]

    def _preset_values(self, preset: str) -> dict[Component, Any]:
        values = {name: PRESETS[preset].get(name, SETTINGS[name].default) for name in self._shaping}
        return {self._shaping[name]: controls.shown_value(name, value) for name, value in values.items()}

    def _apply_preset(self, job: Job) -> None:
        if job.inputs[self._preset] in PRESETS:
            job.outputs.update(self._preset_values(job.inputs[self._preset]).items())

    def _name_preset(self, job: Job) -> None:
        job.outputs[self._preset] = next((name for name in PRESETS if self._preset_values(name) == job.inputs), None)

    def _start(self, job: Job) -> Showing:
        self._show_model(job, None)
        yield
        remembered = self.model_name(job)
        is_offered = job.is_owner or remembered in job.services.models.names
        self._switch_model(job, remembered if is_offered else job.services.models.names[0])
        for block in self._page.needing:
            if job.outputs[block].get("visible"):  # it is already, and being told so would make the page build it
                del job.outputs[block]

    def _choose_model(self, job: Job) -> None:
        self._switch_model(job, self.model_name(job))

    def _type_model(self, job: Job) -> None:
        if not (name := job.text(self._typed_model, limits.MAX_NAME_CHARACTERS).strip()):
            raise InputError("Type a model's hub id, or the path of its folder.")
        self._switch_model(job, name)
        job.outputs[self._typed_model] = gr.update(value="", visible=True)

    def _switch_model(self, job: Job, name: str) -> None:
        """The list names a model only once it has loaded, and goes back to the last one if it fails."""
        self._offer_models(job, job.text(self._loaded_model))
        model = job.model(name)
        self._offer_models(job, name)
        job.outputs[self._loaded_model] = name
        for block, abilities in self._page.needing.items():
            job.outputs[block] = gr.update(visible=not model.supports.isdisjoint(abilities))
        for note, ability in self._page.excuses.items():
            is_missing = ability not in model.supports
            job.outputs[note] = gr.update(visible=is_missing, value=model.why_not(ability) if is_missing else "")
        if name != job.inputs[self._loaded_model]:  # its ids would be other tokens now
            bias = self.controls["logit_bias"]
            job.outputs[bias] = gr.update(value="", visible="logit_bias" in model.supports)
        self._show_model(job, model)
        if model.device_note:
            job.warn(model.device_note)
        job.announce(unsupported=sorted(ABILITIES.keys() - model.supports))

    def _offer_models(self, job: Job, chosen: str) -> None:
        names = list(dict.fromkeys([*job.services.models.offered(is_shared=not job.is_owner), chosen]))
        job.outputs[self.model] = gr.update(choices=names, value=chosen)
        job.outputs[self._typed_model] = gr.update(visible=job.is_owner)
        for picker in self.pickers:
            job.outputs[picker] = gr.update(choices=[picker.choices[0], *names])

    def _show_model(self, job: Job, model: Model | None) -> None:
        job.draw(Replace(render("app/status.html", model=model, login=job.ticket.visitor.login)))
