"""A Gradio control for each declared setting, which Settings and the inspector both use."""

from collections.abc import Iterable, Mapping
from typing import Any

import gradio as gr
from gradio.components import Component

from viz.core.setting_values import OptionalSwitch, Strings, Switch
from viz.core.settings import SETTINGS, Setting
from viz.ui import limits

_THREE_WAYS = {"Model's default": None, "On": True, "Off": False}


def control(setting: Setting, prefix: str, value: Any, *, with_help: bool) -> Component:
    common: dict[str, Any] = {
        "label": setting.label,
        "info": setting.help if with_help else None,
        "elem_id": f"{prefix}-{setting.name}",
        "interactive": True,
    }
    if setting.slider:
        low, high, step = setting.slider
        return gr.Slider(low, high, value, step=step, buttons=[], **common)
    if isinstance(setting.kind, OptionalSwitch):
        choices = [(label, setting.write(choice)) for label, choice in _THREE_WAYS.items()]
        return gr.Radio(choices, value=setting.write(value), **common)
    if isinstance(setting.kind, Switch):
        return gr.Checkbox(value, **common)
    lines = 2 if isinstance(setting.kind, Strings) else 1
    return gr.Textbox(setting.write(value), lines=lines, max_lines=lines, **common)


def edited(component: Any) -> Any:
    """A text box raises `input` before it has its new value."""
    return component.change if isinstance(component, gr.Textbox | gr.Number) else component.input


def by_group(settings: Iterable[Setting]) -> dict[str | None, list[Setting]]:
    """Those that are always in sight come first, under None."""
    groups: dict[str | None, list[Setting]] = {None: []}
    for setting in settings:
        groups.setdefault(setting.group, []).append(setting)
    return groups


def shown_value(name: str, value: Any) -> Any:
    setting = SETTINGS[name]
    return value if setting.slider or type(setting.kind) is Switch else setting.write(value)


def read(controls: Mapping[str, Component], inputs: Mapping[Component, Any]) -> dict[str, Any]:
    values = {}
    for name, one in controls.items():
        if isinstance(one, gr.Textbox):
            values[name] = SETTINGS[name].parse(limits.check_length(inputs[one] or "", SETTINGS[name].label))
        else:
            values[name] = SETTINGS[name].check(inputs[one])
    return values
