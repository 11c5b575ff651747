"""A reply's settings, as each kind of server names and writes them."""

from typing import Any

from viz.core.setting_values import BAN
from viz.core.settings import LLAMA_CPP, SETTINGS, SGLANG, VLLM, Settings

SEED_RANGE = 2**31  # servers keep a seed in 32 bits, and take the highest to mean "random"
_IN_NO_TEXT = "\x00\x01"


def settings_of(server: str | None) -> list[str]:
    return [name for name, setting in SETTINGS.items() if server in setting.servers]


def sampling_fields(settings: Settings, server: str) -> dict[str, Any]:
    """Every setting that the server has, neutral or not, so that no default of its own applies."""
    values = settings.to_dict() | _spelled_otherwise(settings, server)
    sent = (SETTINGS[name] for name in settings_of(server) if SETTINGS[name].is_sent)
    return {setting.sent_as.get(server, setting.name): values[setting.name] for setting in sent}


def _spelled_otherwise(settings: Settings, server: str) -> dict[str, Any]:
    values: dict[str, Any] = {"seed": (settings.seed or 0) % SEED_RANGE}
    if server in (VLLM, SGLANG):
        values["top_k"] = settings.top_k or -1
    if server == LLAMA_CPP:
        values["top_n_sigma"] = settings.top_n_sigma or -1
        values["logit_bias"] = [[key, False if bias == BAN else bias] for key, bias in settings.logit_bias.items()]
        values["dry_sequence_breakers"] = settings.dry_sequence_breakers or [_IN_NO_TEXT]  # it refuses an empty list
    return values
