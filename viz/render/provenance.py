"""What a table says of where its numbers came from, so that it can be understood away from the command that made it."""

import json
from collections.abc import Mapping

from viz.core.model_names import public_name
from viz.core.settings import Settings
from viz.core.trace import Trace

COLUMNS = ("finish", "model", "revision", "options")
_DEFAULTS = Settings().to_dict()


def provenance(trace: Trace, *, space_correction: bool = False) -> dict[str, str | None]:
    options = {
        "arithmetic": trace.arithmetic,
        "server": trace.server,
        "probabilities": trace.probabilities if trace.server else None,
        **trace.scoring,
        "context_tokens": len(trace.context_ids) or None,
        "dropped_messages": trace.dropped_messages or None,
        "window": trace.window,
        **_changed_sampling(trace.sampling),
        "other_settings_to_token": trace.earlier_sampling[-1][0] if trace.earlier_sampling else None,
        "space_correction": space_correction or None,
    }
    return {
        "finish": trace.finish,
        "model": public_name(trace.model) or None,
        "revision": trace.revision,
        "options": written(options),
    }


def written(options: Mapping[str, object]) -> str:
    """Such as `context=plain bos=true`. An option that is None is left out."""
    return " ".join(f"{name}={_value(value)}" for name, value in options.items() if value is not None)


def _value(value: object) -> str:
    is_one_word = isinstance(value, str) and len(value.split()) == 1
    return str(value) if is_one_word else json.dumps(value, separators=(",", ":"))


def _changed_sampling(sampling: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in sampling.items() if value != _DEFAULTS.get(name)}
