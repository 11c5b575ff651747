"""The kinds of value that a setting can have: how each is checked, typed by a person, and written out again.

`check` and `parse` raise ValueError or TypeError. `Setting` turns that into a sentence, with `expected`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

BAN = -100.0  # the logit bias at which a token is never drawn
_ESCAPES = {"\n": r"\n", "\t": r"\t", "\r": r"\r", "\\": r"\\"}
_UNESCAPED = {escape: character for character, escape in _ESCAPES.items()}


class Kind(ABC):
    @property
    @abstractmethod
    def expected(self) -> str:
        """What follows "must be"."""

    @abstractmethod
    def check(self, value: Any) -> Any:
        """The value in its one standard form."""

    def parse(self, text: str) -> Any:
        return self.check(text)

    def write(self, value: Any) -> str:
        return "" if value is None else str(value).removesuffix(".0")


@dataclass(frozen=True)
class Number(Kind):
    low: float
    high: float
    excludes_low: bool = False

    @property
    def expected(self) -> str:
        if self.excludes_low:
            return f"a number above {self.low:g}, up to {self.high:g}"
        return f"a number from {self.low:g} to {self.high:g}"

    def check(self, value: Any) -> float:
        number = float(value)
        if not self.low <= number <= self.high or (self.excludes_low and number == self.low):
            raise ValueError
        return number


@dataclass(frozen=True)
class WholeNumber(Kind):
    low: int
    high: int | None = None
    is_optional: bool = False

    @property
    def expected(self) -> str:
        if self.high is None:
            return f"a whole number, {self.low:,} or more"
        return f"a whole number from {self.low:,} to {self.high:,}"

    def check(self, value: Any) -> Any:
        if self.is_optional and (value is None or not str(value).strip()):
            return None
        number = int(value)
        if number != float(value) or number < self.low or (self.high is not None and number > self.high):
            raise ValueError
        return number


class Switch(Kind):
    expected = "true or false"

    def check(self, value: Any) -> bool | None:
        word = str(value).strip().lower()
        if word not in ("true", "false", "1", "0"):
            raise ValueError
        return word in ("true", "1")

    def write(self, value: Any) -> str:
        return super().write(value).lower()


class OptionalSwitch(Switch):
    """On, off, or left as the model has it."""

    expected = "true, false or left out"

    def check(self, value: Any) -> bool | None:
        return None if value in (None, "") else super().check(value)


class Strings(Kind):
    r"""Typed one a line, with \n, \t, \r and \\ for a newline, a tab, a carriage return and a backslash."""

    MOST, LONGEST = 16, 200
    expected = f"at most {MOST} strings, each of 1 to {LONGEST} characters"

    def check(self, value: Any) -> tuple[str, ...]:
        strings = (value,) if isinstance(value, str) else tuple(value or ())
        if len(strings) > self.MOST:
            raise ValueError
        for string in strings:
            if not isinstance(string, str) or not 1 <= len(string) <= self.LONGEST:
                raise ValueError
            string.encode()  # refuses half a surrogate pair
        return strings

    def parse(self, text: str) -> tuple[str, ...]:
        return self.check([unescape(line) for line in re.split(r"\r?\n", text) if line])

    def write(self, value: Any) -> str:
        return "\n".join(string.translate(str.maketrans(_ESCAPES)) for string in value)


class Biases(Kind):
    """A number for each of some token ids, typed as `13: -100, 198: 2.5`. JSON's braces and quotes may stay."""

    MOST = 1024
    expected = f"at most {MOST:,} token ids, each with a number from {BAN:g} to {-BAN:g}, such as 13: -100, 198: 2.5"

    def check(self, value: Any) -> dict[int, float]:
        biases = value or {}
        if not isinstance(biases, Mapping) or len(biases) > self.MOST:
            raise ValueError
        return {WholeNumber(0).check(key): Number(BAN, -BAN).check(bias) for key, bias in biases.items()}

    def parse(self, text: str) -> dict[int, float]:
        pairs = re.split(r"[,\n]", re.sub(r"[{}\"']", "", text))
        return self.check(dict(re.split("[:=]", pair) for pair in pairs if pair.strip()))

    def write(self, value: Any) -> str:
        return ", ".join(f"{token_id}: {Kind.write(self, bias)}" for token_id, bias in value.items())


def unescape(text: str) -> str:
    """Any other backslash stands for itself."""
    return re.sub(r"\\[ntr\\]", lambda escape: _UNESCAPED[escape[0]], text)
