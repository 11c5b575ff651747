"""Models' names: the default, and the form in which one may leave this computer."""

import re
from pathlib import PureWindowsPath

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_PLACE = re.compile(r"[/\\~]|\.\.[/\\]|[A-Za-z]:[/\\]")


def public_name(model: str) -> str:
    """A path would give away a user's name and folders, so only its last part is kept. A hub id is no path."""
    return PureWindowsPath(model).name if _PLACE.match(model) else model  # that kind splits at either slash
