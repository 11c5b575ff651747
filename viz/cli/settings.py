"""An option for each setting of a reply, made from its declaration."""

from collections.abc import Mapping
from dataclasses import make_dataclass
from functools import partial
from typing import Annotated, Any

from typer import Option

from viz.core.setting_values import Biases, Number, OptionalSwitch, Strings, Switch, WholeNumber, unescape
from viz.core.settings import SETTINGS, Setting


def read_settings(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The checked values of the options that were given."""
    return {name: _value(SETTINGS[name], given) for name, given in typed.items() if given is not None}


def _value(setting: Setting, given: Any) -> Any:
    match setting.kind:
        case Strings():
            return setting.check([unescape(string) for string in given if string])  # '' alone stands for none
        case Biases():
            return setting.parse(",".join(given))
    return setting.check(given)


def _annotation(setting: Setting) -> Any:
    default = setting.write(setting.default).replace("\n", " ") or False
    flag = setting.name.replace("_", "-")
    option = partial(Option, f"--{flag}", help=setting.help, show_default=default)
    match setting.kind:
        case OptionalSwitch():
            return Annotated[bool | None, Option(f"--{flag}/--no-{flag}", help=setting.help, show_default=False)]
        case Switch():
            return Annotated[bool | None, option(show_default=False)]
        case Number():
            return Annotated[float | None, option()]
        case WholeNumber():
            return Annotated[int | None, option()]
    metavar = "ID:BIAS" if isinstance(setting.kind, Biases) else "TEXT"
    return Annotated[list[str] | None, option(metavar=metavar, help=f"{setting.help} It can be repeated.")]


SettingOptions = make_dataclass("SettingOptions", [(name, _annotation(one), None) for name, one in SETTINGS.items()])
