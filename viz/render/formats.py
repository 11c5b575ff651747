"""How tokens and numbers are written for people."""

import math
import re
from functools import lru_cache

from viz.core.settings import CUTS
from viz.core.tokens import Candidate
from viz.core.trace import Finish, Probabilities

UNKNOWN = "?"
RULED_OUT = -1e6  # a log-probability this low stands for minus infinity

FINISHES: dict[Finish, str] = {
    "eos": "ended by the model",
    "length": "reached the length limit",
    "stop": "reached a stop string",
    "context": "filled the model's context",
    "cancelled": "stopped early",
    "error": "cut short by an error",
    "unknown": "ended for an unknown reason",
    "scored": "scored",
}
PROBABILITIES: dict[Probabilities, str] = {
    "raw": "raw probabilities",
    "tempered": "probabilities after temperature",
    "unknown": "probabilities may be after temperature",
}

_WHITE_SPACE = {" ": "␣", "\n": "↵", "\t": "⇥"}
_WIDEST_CELL = 48
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_UNDECODED = range(0xDC80, 0xDD00)  # where "surrogateescape" puts bytes that aren't part of a whole character


def label(candidate: Candidate) -> str:
    """A token with nothing left invisible: not its spaces, its control characters or its loose bytes."""
    return visible(candidate.bytes) or (f"<id {candidate.id}>" if candidate.id is not None else "<empty>")


@lru_cache(maxsize=65536)
def visible(data: bytes) -> str:
    return "".join(map(_visible_character, data.decode(errors="surrogateescape")))


def _visible_character(character: str) -> str:
    if ord(character) in _UNDECODED:
        return f"<0x{ord(character) & 0xFF:02X}>"
    return _WHITE_SPACE.get(character) or (character if character.isprintable() else f"<U+{ord(character):04X}>")


def harmless(text: str) -> str:
    """With control characters spelled out, so that a terminal shows them and doesn't obey them."""
    return _CONTROL.sub(lambda control: _visible_character(control[0]), text)


def markdown_safe(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!$#@]|(?<=www)\.|:(?=\w|//)", r"\\\g<0>", harmless(text))


def probability(logprob: float | None) -> str:
    """Four decimals, or scientific notation where those would show nothing."""
    if logprob is None:
        return UNKNOWN
    return f"{math.exp(logprob):.4f}" if logprob >= math.log(1e-4) else _scientific(logprob)


def percent(logprob: float | None) -> str:
    if logprob is None:
        return UNKNOWN
    logprob += math.log(100)
    return f"{math.exp(logprob):.3f}%" if logprob >= math.log(1e-3) else f"{_scientific(logprob)}%"


def share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1%}"


def _scientific(logarithm: float) -> str:
    """Worked out from the logarithm, as the number itself may be too small for a float."""
    if logarithm <= RULED_OUT:
        return "0"
    exponent, fraction = divmod(logarithm / math.log(10), 1)
    mantissa = round(10**fraction, 1)
    return f"1.0e{exponent + 1:03.0f}" if mantissa == 10 else f"{mantissa:.1f}e{exponent:03.0f}"


def sampled(candidate: Candidate) -> str:
    """The chance after the sampler's stages, or the name of the stage that cut the token."""
    if candidate.cut_by:
        return f"cut by {CUTS[candidate.cut_by]}"
    if candidate.sampled_probability is None:
        return ""
    return probability(math.log(candidate.sampled_probability)) if candidate.sampled_probability else "<1e-300"


def number(value: float | None, decimals: int = 2) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.{decimals}f}" if abs(value) < 1e9 else f"{value:.2e}"


def cell(value: object) -> str:
    """For a table that people read."""
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-4 <= abs(value) < 1e9 or not value else f"{value:.1e}"
    if value is None:
        return UNKNOWN
    text = re.sub(r"^ | $|[\n\t]", lambda space: _WHITE_SPACE[space[0]], harmless(str(value)))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL // 2]}…{text[-_WIDEST_CELL // 2 + 1 :]}"
