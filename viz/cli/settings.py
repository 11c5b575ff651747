"""An option for each setting of a reply, made from its declaration."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Option

from viz.core.setting_values import Biases, Number, OptionalSwitch, Strings, Switch, WholeNumber, unescape
from viz.core.settings import SETTINGS, Setting


def with_setting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the command's `**typed` as those options. `read_settings` gives their values."""
    signature = inspect.signature(command)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    added = [_parameter(setting) for setting in SETTINGS.values()]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    command.__annotations__ |= {parameter.name: parameter.annotation for parameter in added}
    return command


def read_settings(typed: dict[str, Any]) -> dict[str, Any]:
    """The checked values of the options that were given."""
    return {name: _value(SETTINGS[name], given) for name, given in typed.items() if given is not None}


def _value(setting: Setting, given: Any) -> Any:
    match setting.kind:
        case Strings():
            return setting.check([unescape(string) for string in given if string])  # '' alone stands for none
        case Biases():
            return setting.parse(",".join(given))
    return setting.check(given)


def _parameter(setting: Setting) -> inspect.Parameter:
    default = setting.write(setting.default).replace("\n", " ") or False
    flag = setting.name.replace("_", "-")
    option = partial(Option, f"--{flag}", help=setting.help, show_default=default)
    repeated = f"{setting.help} It can be repeated."
    annotation: Any
    match setting.kind:
        case OptionalSwitch():
            annotation = Annotated[bool | None, Option(f"--{flag}/--no-{flag}", help=setting.help, show_default=False)]
        case Switch():
            annotation = Annotated[bool | None, option(show_default=False)]
        case Number():
            annotation = Annotated[float | None, option()]
        case WholeNumber():
            annotation = Annotated[int | None, option()]
        case Biases():
            annotation = Annotated[list[str] | None, option(metavar="ID:BIAS", help=repeated)]
        case _:
            annotation = Annotated[list[str] | None, option(metavar="TEXT", help=repeated)]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
