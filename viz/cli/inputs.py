"""The files that `score` and `compare` are given, as items."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from viz.cli import options
from viz.cli.messages import complain
from viz.core.errors import InputError
from viz.readers.chats import chats_in, has_chat_lines, has_chats, read_chats
from viz.readers.items import Item, items_in, whole_item
from viz.render.formats import harmless

Reading = Callable[[], Iterable[Item | InputError]]


@dataclass
class Inputs:
    """A file that can't be used is reported, and the others go ahead."""

    files: list[str]
    encoding: str | None
    lines: bool
    column: str | None
    context_column: str | None
    join_by: list[str] | None = None

    def __post_init__(self) -> None:
        if self.lines and self.column:
            raise InputError("Use --lines or --column, not both.")
        self.is_one_text = len(self.files) == 1
        self._readings: list[tuple[str, Reading]] = []
        for name in self.files:
            try:
                self._readings.append((name, self._read(name)))
            except InputError as error:
                complain(str(error))

    def __bool__(self) -> bool:
        return bool(self._readings)

    @property
    def lack(self) -> str:
        count = len(self._readings)
        return f"{count} of {len(self.files)} files could be read" if count < len(self.files) else ""

    def items(self) -> Iterator[Item | InputError]:
        for name, reading in self._readings:
            yield from reading() if len(self.files) == 1 else map(partial(_from_file, name), reading())

    def _read(self, name: str) -> Reading:
        is_split = self.lines or self.column or self.context_column or self.join_by is not None
        if not (is_split or self.encoding) and name != options.STANDARD_INPUT and has_chat_lines(name):
            self.is_one_text = False
            return partial(read_chats, name)
        source = options.open_input(name, self.encoding)
        if not is_split and not has_chats(source):
            return [whole_item(source)].copy
        self.is_one_text = False
        return (items_in(source, self.column, self.context_column, self.join_by) if is_split else chats_in(source)).copy


def _from_file(name: str, item: Item | InputError) -> Item | InputError:
    name = "standard input" if name == options.STANDARD_INPUT else harmless(name)
    if isinstance(item, InputError):
        return InputError(f"{name}, {item}")
    return replace(item, labels={"input_file" if "file" in item.labels else "file": name} | item.labels)
