"""The files that a command is given, and the items in them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from typer import Exit

from viz.cli.messages import complain, tell
from viz.cli.options import STANDARD_INPUT, Reading
from viz.core.errors import InputError
from viz.readers.chats import chats_in, has_chat_lines, has_chats, read_chats
from viz.readers.items import Item, items_in, whole_item
from viz.readers.text import MAX_TEXT_BYTES, Source
from viz.render.formats import harmless

type _Reader = Callable[[], Iterable[Item | InputError]]


def open_input(name: str, encoding: str | None, limit: int = MAX_TEXT_BYTES) -> Source:
    if name != STANDARD_INPUT:
        return Source.from_path(name, limit=limit, encoding=encoding)
    if sys.stdin.isatty():
        raise InputError("Name a file, or pipe text in.")
    return Source(sys.stdin.buffer.read(limit + 1), "Standard input", limit, encoding)


def read_input(name: str, encoding: str | None, limit: int = MAX_TEXT_BYTES) -> str:
    """Its text. An encoding that had to be guessed is named at once."""
    source = open_input(name, encoding, limit)
    for note in source.notes:
        tell(f"Note: {note}")
    return source.text


class Inputs:
    """A file that can't be used is reported, and the others go ahead."""

    def __init__(self, reading: Reading, join_by: list[str] | None = None, *, has_context: bool) -> None:
        if reading.lines and reading.column:
            raise InputError("Use --lines or --column, not both.")
        if has_context and reading.context_column:
            raise InputError("Use --context or --context-column, not both.")
        self._files = reading.files or [STANDARD_INPUT]
        self.is_one_text = len(self._files) == 1
        self._readers: list[tuple[str, _Reader]] = []
        for name in self._files:
            try:
                self._readers.append((name, self._reader(name, reading, join_by)))
            except InputError as error:
                complain(str(error))
        if not self._readers:
            raise Exit(1)
        read, given = len(self._readers), len(self._files)
        self.lack = f"{read} of {given} files could be read" if read < given else ""

    def items(self) -> Iterator[Item | InputError]:
        for name, read in self._readers:
            yield from read() if len(self._files) == 1 else (_from_file(name, item) for item in read())

    def _reader(self, name: str, reading: Reading, join_by: list[str] | None) -> _Reader:
        is_split = reading.lines or reading.column or reading.context_column or join_by is not None
        if not (is_split or reading.encoding) and name != STANDARD_INPUT and has_chat_lines(name):
            self.is_one_text = False
            return partial(read_chats, name)
        source = open_input(name, reading.encoding)
        if not is_split and not has_chats(source):
            return [whole_item(source)].copy
        self.is_one_text = False
        return (
            items_in(source, reading.column, reading.context_column, join_by) if is_split else chats_in(source)
        ).copy


def _from_file(name: str, item: Item | InputError) -> Item | InputError:
    name = "standard input" if name == STANDARD_INPUT else harmless(name)
    if isinstance(item, InputError):
        return InputError(f"{name}, {item}")
    return replace(item, labels={"input_file" if "file" in item.labels else "file": name} | item.labels)
