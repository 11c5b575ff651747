"""Errors whose message is meant for the user: it names the cause and, where there is one, the mend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic_core import ValidationError


class TokenhueError(Exception):
    """The base of every error that Tokenhue raises on purpose."""

    traces: Sequence[Any] = ()  # what had arrived, where the error cut work short
    failed_text = ""  # which of several texts it is about, where the message says so


class InputError(TokenhueError, ValueError):
    """A prompt, setting or file can't be used as given."""


class ModelError(TokenhueError):
    """A model can't be loaded or run."""


class TooLargeError(ModelError):
    """A model doesn't fit in the memory that is free."""


class StoreError(TokenhueError):
    """Saved conversations can't be read or written."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def name_of_text(labels: Mapping[str, object]) -> str:
    """Such as "a.txt, item 3"; empty for a text on its own."""
    file = labels.get("input_file", labels.get("file"))
    unit = "line" if isinstance(labels.get("line"), int) else "item"  # a table's own column of that name is text
    item = f"{unit} {labels[unit]}" if unit in labels else None
    return ", ".join(str(part) for part in (file, item) if part)


@contextmanager
def naming_failure(*labels: Mapping[str, object]) -> Iterator[None]:
    """Starts an error's message with the texts that were being worked on. The innermost use knows best."""
    try:
        yield
    except TokenhueError as error:
        names = [name for name in map(name_of_text, labels) if name]
        if names and not error.failed_text:
            error.failed_text = names[0] if len(names) == 1 else f"{names[0]}, or another in its batch of {len(names)}"
            error.args = (f"{error.failed_text}: {error}",)
        raise


def or_error[Made](make: Callable[[], Made], labels: Mapping[str, object]) -> Made | InputError:
    """For a row of a data set, whose fault mustn't stop the others. The error names the row."""
    try:
        with naming_failure(labels):
            return make()
    except InputError as error:
        return error


@contextmanager
def explaining_invalid(subject: str) -> Iterator[None]:
    """Turn pydantic's report into one line that names the first bad field."""
    try:
        yield
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        given = f" (got {fault['input']!r:.40})" if isinstance(fault["input"], int | float) else ""
        reason = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{subject}: {place + ': ' if place else ''}{reason}{given}.") from None
