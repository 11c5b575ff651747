"""A reply's settings, as each kind of server names and writes them."""

from typing import Any

from viz.core.setting_values import BAN
from viz.core.settings import LLAMA_CPP, OLLAMA, OPENAI, SETTINGS, SGLANG, VLLM, Settings

SEED_RANGE = 2**31  # servers keep a seed in 32 bits, and take the highest to mean "random"
_WHOLE_CONTEXT = 2**17  # for a penalty's reach: -1 should say this, but it turns Ollama's off
# In OpenAI's API. Some services refuse these even at their neutral values.
_OFF_UNLESS_SENT = {"logit_bias", "presence_penalty", "frequency_penalty"}
_IN_NO_TEXT = "\x00\x01"


def settings_of(server: str) -> list[str]:
    return [name for name, setting in SETTINGS.items() if server in setting.servers]


def field_names(server: str) -> dict[str, str]:
    """For each setting that is sent to the server, its name there."""
    return {name: SETTINGS[name].sent_as.get(server, name) for name in settings_of(server) if SETTINGS[name].is_sent}


def sampling_fields(settings: Settings, server: str) -> dict[str, Any]:
    """Neutral values are sent too, so that no default of the server's applies."""
    values = settings.to_dict() | _spelled_otherwise(settings, server)
    names = field_names(server)
    if server == OPENAI:
        for name in _OFF_UNLESS_SENT - settings.changed.keys():
            del names[name]
    fields = {field: values[name] for name, field in names.items()}
    if server in (LLAMA_CPP, OLLAMA):
        fields["repeat_last_n"] = _WHOLE_CONTEXT
    if server == LLAMA_CPP:  # its own order puts temperature last
        stages = dict.fromkeys(setting.llama_cpp_sampler for setting in SETTINGS.values() if setting.llama_cpp_sampler)
        fields |= {"samplers": list(stages), "mirostat": 0, "dynatemp_range": 0}
    return {"options": fields} if server == OLLAMA else fields


def optional_fields(settings: Settings, server: str) -> set[str]:
    """Those that a request can do without: the seed, and stages that are off."""
    off = (name for name, setting in SETTINGS.items() if setting.shapes_distribution and name not in settings.changed)
    names = field_names(server)
    return {names[name] for name in ("seed", *off) if name in names}


def _spelled_otherwise(settings: Settings, server: str) -> dict[str, Any]:
    values: dict[str, Any] = {"seed": (settings.seed or 0) % SEED_RANGE}
    if server in (VLLM, SGLANG):
        values["top_k"] = settings.top_k or -1
    if server == LLAMA_CPP:
        values["top_n_sigma"] = settings.top_n_sigma or -1
        values["logit_bias"] = [[key, False if bias == BAN else bias] for key, bias in settings.logit_bias.items()]
        values["dry_sequence_breakers"] = settings.dry_sequence_breakers or [_IN_NO_TEXT]  # it refuses an empty list
    return values
