"""Every setting of a reply, declared once. The command, the page and the requests to servers derive from this.

A new stage of the sampler is a field of `Settings`, in its place in the order, and a function in stages.py.
`tokenhue --help` imports this module, so it imports nothing slow.
"""

import json
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

from viz.core.errors import InputError
from viz.core.setting_values import Biases, Kind, Number, OptionalSwitch, Strings, Switch, WholeNumber

MAX_SEED = 2**53 - 1  # the largest integer that JavaScript holds exactly

LLAMA_CPP, OLLAMA, VLLM, SGLANG, OPENAI = "llama.cpp", "Ollama", "vLLM", "SGLang", "OpenAI-compatible"
_ALL_SERVERS = (LLAMA_CPP, OLLAMA, VLLM, SGLANG, OPENAI)
_OPEN_SERVERS = (LLAMA_CPP, OLLAMA, VLLM, SGLANG)


class Slider(NamedTuple):
    """The part of a setting's range that people mostly want."""

    low: float
    high: float
    step: float


@dataclass(frozen=True)
class Setting:
    label: str
    kind: Kind
    help: str
    slider: Slider | None = None
    group: str | None = None  # the heading under which it is folded away; None for the few that are always in sight
    shapes_distribution: bool = True
    cuts_as: str | None = None  # of a stage that cuts tokens: the words after "cut by"
    servers: tuple[str, ...] = ()  # the kinds that have it; a local model has every setting
    sent_as: Mapping[str, str] = field(default_factory=dict)  # where a server has another name for it
    is_sent: bool = True  # False if Tokenhue sees to it
    llama_cpp_sampler: str | None = None  # the stage that it switches on, in llama.cpp's list of them
    name: str = ""
    default: Any = None  # it leaves the distribution as it is

    def check(self, value: Any) -> Any:
        """A value from a program, in its standard form."""
        try:
            return self.kind.check(value)
        except ValueError, TypeError, OverflowError:
            raise self._refusal(value) from None

    def parse(self, text: str) -> Any:
        """The value of what a person typed."""
        try:
            return self.kind.parse(text)
        except ValueError, TypeError, OverflowError:
            raise self._refusal(text) from None

    def write(self, value: Any) -> str:
        """The text that `parse` reads as this value."""
        return self.kind.write(value)

    def _refusal(self, value: Any) -> InputError:
        is_named_alike = self.label.lower().replace("-", " ") == self.name.replace("_", " ")
        subject = self.label if is_named_alike else f"{self.label} ({self.name})"
        given = f", not {value!r}" if len(repr(value)) <= 40 else ""
        return InputError(f"{subject} must be {self.kind.expected}{given}.")


def _declare(default: Any, label: str, kind: Kind, help: str, **details: Any) -> Any:
    setting = Setting(label, kind, help, default=default, **details)
    return field(default_factory=lambda: copy(default), metadata={"setting": setting})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How a reply is drawn. The sampler's stages run in the order of these fields."""

    logit_bias: Mapping[int, float] = _declare(
        {},
        "Logit bias",
        Biases(),
        "Added to the logits of these token ids, as in 13: -100, 198: 2.5. At -100 a token is never drawn.",
        group="Logit bias",
        cuts_as="logit bias",
        servers=(LLAMA_CPP, VLLM, SGLANG, OPENAI),
    )
    repetition_penalty: float = _declare(
        1.0,
        "Repetition penalty",
        Number(0.01, 100),
        "Makes each token that is in the prompt or the reply less likely. 1 is off.",
        slider=Slider(1, 2, 0.01),
        group="Penalties",
        servers=_OPEN_SERVERS,
        sent_as={LLAMA_CPP: "repeat_penalty", OLLAMA: "repeat_penalty"},
        llama_cpp_sampler="penalties",
    )
    presence_penalty: float = _declare(
        0.0,
        "Presence penalty",
        Number(-100, 100),
        "Taken from the logit of each token that is already in the reply.",
        slider=Slider(-2, 2, 0.05),
        group="Penalties",
        servers=_ALL_SERVERS,
        llama_cpp_sampler="penalties",
    )
    frequency_penalty: float = _declare(
        0.0,
        "Frequency penalty",
        Number(-100, 100),
        "Taken from a token's logit once for each time that it is in the reply.",
        slider=Slider(-2, 2, 0.05),
        group="Penalties",
        servers=_ALL_SERVERS,
        llama_cpp_sampler="penalties",
    )
    dry_multiplier: float = _declare(
        0.0,
        "DRY multiplier",
        Number(0, 100),
        "Penalises a token that would carry on a repeated phrase. 0 is off; 0.8 is usual.",
        slider=Slider(0, 5, 0.05),
        group="DRY",
        servers=(LLAMA_CPP,),
        llama_cpp_sampler="dry",
    )
    dry_base: float = _declare(
        1.75,
        "DRY base",
        Number(1, 100),
        "The penalty grows by this factor with each further token of the repeat.",
        slider=Slider(1, 4, 0.05),
        group="DRY",
        servers=(LLAMA_CPP,),
    )
    dry_allowed_length: int = _declare(
        2,
        "DRY allowed length",
        WholeNumber(1, 1000),
        "Repeats of up to this many tokens go unpenalised.",
        slider=Slider(1, 20, 1),
        group="DRY",
        servers=(LLAMA_CPP,),
    )
    dry_penalty_last_n: int = _declare(
        4096,
        "DRY range",
        WholeNumber(1, 131_072),
        "How many of the latest tokens are searched for repeats.",
        slider=Slider(64, 16_384, 64),
        group="DRY",
        servers=(LLAMA_CPP,),
    )
    dry_sequence_breakers: tuple[str, ...] = _declare(
        ("\n", ":", '"', "*"),
        "DRY sequence breakers",
        Strings(),
        r"No repeat reaches back across one of these. Write \n for a newline.",
        group="DRY",
        servers=(LLAMA_CPP,),
    )
    temperature: float = _declare(
        1.0,
        "Temperature",
        Number(0, 100),
        "Lower is more predictable. 0 is greedy.",
        slider=Slider(0, 2, 0.05),
        cuts_as="greedy",
        servers=_ALL_SERVERS,
        llama_cpp_sampler="temperature",
    )
    top_n_sigma: float = _declare(
        0.0,
        "Top-n-sigma",
        Number(0, 100),
        "Keeps tokens whose logit is within n standard deviations of the highest. 0 keeps all.",
        slider=Slider(0, 5, 0.05),
        group="More cuts",
        cuts_as="top-n-sigma",
        servers=(LLAMA_CPP,),
        llama_cpp_sampler="top_n_sigma",
    )
    top_k: int = _declare(
        0,
        "Top-k",
        WholeNumber(0),
        "Keeps the k likeliest tokens. 0 keeps all.",
        slider=Slider(0, 200, 1),
        group="More cuts",
        cuts_as="top-k",
        servers=_OPEN_SERVERS,
        llama_cpp_sampler="top_k",
    )
    top_p: float = _declare(
        1.0,
        "Top-p",
        Number(0, 1, excludes_low=True),
        "Keeps the likeliest tokens until their sum reaches p. 1 keeps all.",
        slider=Slider(0.01, 1, 0.01),
        cuts_as="top-p",
        servers=_ALL_SERVERS,
        llama_cpp_sampler="top_p",
    )
    strict_top_p: bool = _declare(False, "Strict top-p", Switch(), "Keeps the sum at or under p.", group="More cuts")
    min_p: float = _declare(
        0.0,
        "Min-p",
        Number(0, 1),
        "Keeps tokens with at least this share of the likeliest one's probability. 0 keeps all.",
        slider=Slider(0, 1, 0.01),
        group="More cuts",
        cuts_as="min-p",
        servers=_OPEN_SERVERS,
        llama_cpp_sampler="min_p",
    )
    typical_p: float = _declare(
        1.0,
        "Typical-p",
        Number(0, 1, excludes_low=True),
        "Keeps the tokens whose surprisal is nearest to the entropy, until their sum reaches p. 1 keeps all.",
        slider=Slider(0.01, 1, 0.01),
        group="More cuts",
        cuts_as="typical-p",
        servers=(LLAMA_CPP,),
        llama_cpp_sampler="typ_p",
    )
    xtc_probability: float = _declare(
        0.0,
        "XTC probability",
        Number(0, 1),
        "The share of steps at which the top choices are cut. 0 is off; 0.5 is usual.",
        slider=Slider(0, 1, 0.05),
        group="XTC",
        cuts_as="XTC",
        servers=(LLAMA_CPP,),
        llama_cpp_sampler="xtc",
    )
    xtc_threshold: float = _declare(
        0.1,
        "XTC threshold",
        Number(0, 1),
        "Of the tokens that have at least this probability, only the least likely is kept.",
        slider=Slider(0, 0.5, 0.01),
        group="XTC",
        servers=(LLAMA_CPP,),
    )

    max_tokens: int = _declare(
        256,
        "Length limit",
        WholeNumber(0, 1_000_000),
        "The most new tokens that a reply may have.",
        slider=Slider(1, 16_384, 1),
        shapes_distribution=False,
        servers=_ALL_SERVERS,
        sent_as={LLAMA_CPP: "n_predict", OLLAMA: "num_predict"},
    )
    thinking: bool | None = _declare(
        None,
        "Thinking",
        OptionalSwitch(),
        "Whether the model reasons before it answers, where its chat template or its server has a switch.",
        shapes_distribution=False,
        servers=_ALL_SERVERS,
        is_sent=False,
    )
    seed: int | None = _declare(
        None,
        "Seed",
        WholeNumber(0, MAX_SEED, is_optional=True),
        "The same seed gives the same reply. Left out, it is random.",
        group="Reply",
        shapes_distribution=False,
        servers=_ALL_SERVERS,
    )
    stop: tuple[str, ...] = _declare(
        (),
        "Stop strings",
        Strings(),
        r"The reply ends before any of these. Write \n for a newline.",
        group="Reply",
        shapes_distribution=False,
        servers=_ALL_SERVERS,
        is_sent=False,
    )
    alternatives: int = _declare(
        5,
        "Alternatives",
        WholeNumber(1, 20),
        "How many of the likeliest tokens each step records.",
        slider=Slider(1, 20, 1),
        group="Reply",
        shapes_distribution=False,
        servers=_ALL_SERVERS,
        is_sent=False,
    )

    @classmethod
    def checked(cls, options: Mapping[str, Any]) -> Settings:
        """From a caller's options, or a trace's `sampling`."""
        for name in options:
            if name not in SETTINGS:
                hint = "".join(f" Did you mean {match}?" for match in get_close_matches(str(name), SETTINGS, n=1))
                raise InputError(f"There is no setting called {name!r:.40}.{hint}")
        return cls(**{name: SETTINGS[name].check(value) for name, value in options.items()})

    @cached_property
    def changed(self) -> dict[str, Any]:
        """The values that aren't the default, in order."""
        values = {name: getattr(self, name) for name in SETTINGS}
        return {name: value for name, value in values.items() if value != SETTINGS[name].default}

    def samples_like(self, other: Settings) -> bool:
        """Whether both put the same logits through the same stages."""
        shaping = (name for name, setting in SETTINGS.items() if setting.shapes_distribution)
        return all(getattr(self, name) == getattr(other, name) for name in shaping)

    def to_dict(self) -> dict[str, Any]:
        """As JSON holds them, and as `checked` takes them."""
        return dict(json.loads(json.dumps({name: getattr(self, name) for name in SETTINGS})))


SETTINGS: dict[str, Setting] = {
    entry.name: replace(entry.metadata["setting"], name=entry.name) for entry in fields(Settings)
}
# What `cut_by` may hold, and the words for each.
SUPPRESSION = "suppress_tokens"  # the checkpoint's, so no setting
CUTS: dict[str, str] = {
    SUPPRESSION: "the model's suppress_tokens",
    **{name: setting.cuts_as for name, setting in SETTINGS.items() if setting.cuts_as},
}
