"""An option for each setting of a reply, made from its declaration."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from viz.core.setting_values import Biases, Number, Strings, Switch, WholeNumber, unescape
from viz.core.settings import SETTINGS, Setting

_REPEATED = " It can be repeated."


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
        case Switch():
            return given
        case Strings():
            return setting.check([unescape(string) for string in given])
        case Biases():
            return setting.parse(",".join(given))
    return setting.parse(given)


def _parameter(setting: Setting) -> inspect.Parameter:
    """Numbers are taken as text, so that a bad one is refused in the same words as anywhere else."""
    flag = "--" + setting.name.replace("_", "-")
    default = setting.write(setting.default).replace("\n", " ") or False
    annotation: Any
    match setting.kind:
        case Switch():
            annotation = Annotated[bool | None, Option(flag, help=setting.help)]
        case Number() | WholeNumber():
            annotation = Annotated[str | None, Option(flag, metavar="N", help=setting.help, show_default=default)]
        case Biases():
            annotation = Annotated[list[str] | None, Option(flag, metavar="ID:BIAS", help=setting.help + _REPEATED)]
        case _:
            annotation = Annotated[list[str] | None, Option(flag, help=setting.help + _REPEATED, show_default=default)]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
