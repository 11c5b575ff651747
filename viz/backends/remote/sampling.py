"""A reply's settings, as each kind of server names and writes them."""

from typing import Any

from viz.core.settings import SETTINGS, SGLANG, VLLM, Settings

SEED_RANGE = 2**31  # servers keep a seed in 32 bits, and take the highest to mean "random"


def settings_of(server: str | None) -> list[str]:
    return [name for name, setting in SETTINGS.items() if server in setting.servers]


def sampling_fields(settings: Settings, server: str) -> dict[str, Any]:
    """Every setting that the server has, neutral or not, so that no default of its own applies."""
    values = settings.to_dict() | {"seed": (settings.seed or 0) % SEED_RANGE}
    if server in (VLLM, SGLANG):
        values["top_k"] = settings.top_k or -1
    sent = (SETTINGS[name] for name in settings_of(server) if SETTINGS[name].is_sent)
    fields = {setting.sent_as.get(server, setting.name): values[setting.name] for setting in sent}
    return fields | {"presence_penalty": 0, "frequency_penalty": 0}
