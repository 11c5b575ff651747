"""Chat data: a file with a conversation in each row."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from viz.core.errors import InputError, or_error
from viz.core.prompt import check_text
from viz.core.trace import Labels
from viz.readers.items import Item
from viz.readers.json_values import json_value
from viz.readers.messages import layout_of, messages_of
from viz.readers.tables import records
from viz.readers.text import Source, lines_of, unfenced

_TRIED_ROWS = 20  # the first may be among the bad ones
_BLANK_OR_FENCE = re.compile(r"\s*+(?:```\w*\s*)?")
# Told by its start, so that a fault further on is reported, and the file isn't scored as plain text.
_CHAT_LIST = re.compile(r'(?:\s+|//.*)*+\[\s*+\{[^{}]*?"(?:messages|conversations)"\s*+:\s*+\[')

Chats = Iterator[Item | InputError]


def read_chats(path: str | PathLike[str], *, encoding: str | None = None) -> Chats:
    """Each conversation as an item, labelled with its row's other fields; for a row that can't be read, the error."""
    if has_chat_lines(path) and not encoding:
        return _from_lines(_utf8_lines(path))
    source = Source.from_path(path, encoding=encoding)
    if not has_chats(source):
        raise InputError(f"{source.name} has no rows with `messages`, `conversations`, or `prompt` and `completion`.")
    return iter(chats_in(source))


def has_chat_lines(path: str | PathLike[str]) -> bool:
    """Whether it is chat data in JSON Lines and UTF-8, which is read a line at a time, and so may be of any size."""
    with suppress(InputError):
        return Path(path).is_file() and _are_chat_lines(_utf8_lines(path))
    return False


def has_chats(source: Source) -> bool:
    with suppress(InputError):
        if not records.is_parquet(source) and (_is_in_lines(source) or _CHAT_LIST.match(unfenced(source.text))):
            return True
        return any(map(layout_of, islice(_records(source), _TRIED_ROWS)))
    return False


def chats_in(source: Source) -> list[Item | InputError]:
    if records.is_parquet(source):
        return list(_from_records(source))
    chats = _from_lines(source.text.split("\n")) if _is_in_lines(source) else _from_records(source)
    return [replace(chat, notes=source.notes) if isinstance(chat, Item) else chat for chat in chats]


def _from_records(source: Source) -> Chats:
    for number, record in enumerate(_records(source), 1):
        labels: Labels = {"item": number}
        yield or_error(partial(_item, record, labels), labels)


def _from_lines(lines: Iterable[str]) -> Chats:
    filled = ((number, line) for number, line in enumerate(lines, 1) if not _BLANK_OR_FENCE.fullmatch(line))
    for count, (number, line) in enumerate(filled, 1):
        labels: Labels = {"item": count, "line": number}
        yield or_error(partial(_item_on, line, labels), labels)


def _item_on(line: str, labels: Labels) -> Item:
    return _item(_record_on(line), labels)


def _item(record: Any, labels: Labels) -> Item:
    messages, used = messages_of(record), (*layout_of(record), "system", "tools")
    carried = {
        check_text(f"input_{name}" if name in labels else name): check_text(str(value))
        for name, value in record.items()
        if name not in used and isinstance(value, str | int | float)
    }
    return Item(messages, {**labels, **carried})


def _records(source: Source) -> Iterator[object]:
    if not records.is_parquet(source):
        return records.json_records(source)
    table = records.read_parquet(source)
    cells = (zip(table.header, row.cells, strict=True) for row in table.rows)
    return ({name: json.loads(cell) if cell and name in table.nested else cell for name, cell in row} for row in cells)


def _is_in_lines(source: Source) -> bool:
    return _are_chat_lines(source.text.split("\n", _TRIED_ROWS))


def _are_chat_lines(lines: Iterable[str]) -> bool:
    """A list that is spread over lines isn't, though its last entry may have a line to itself."""
    for line in islice(lines, _TRIED_ROWS):
        if line.lstrip().startswith("["):
            return False
        with suppress(InputError):
            if layout_of(_record_on(line)):
                return True
    return False


def _utf8_lines(path: str | PathLike[str]) -> Iterator[str]:
    """Bytes that aren't UTF-8 spoil only their own line, when it is parsed."""
    return (line.decode("utf-8-sig", "surrogateescape") for line in lines_of(path))


def _record_on(line: str) -> object:
    try:
        line.encode()
    except UnicodeEncodeError:
        raise InputError("This isn't UTF-8. Give --encoding, or save the file as UTF-8.") from None
    return json_value(line)
