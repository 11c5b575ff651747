"""Chat data: rows of `messages`, of ShareGPT's `conversations`, or of a `prompt` and a `completion`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from viz.core.errors import InputError, naming_failure
from viz.core.prompt import check_text
from viz.core.trace import Labels
from viz.readers.items import Item
from viz.readers.tables import records
from viz.readers.text import Source, lines_of, unfenced

_LAYOUTS = (("messages",), ("conversations",), ("prompt", "completion"))
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}
_TRIED_LINES = 20  # the first may be among the bad ones
_BLANK_OR_FENCE = re.compile(r"\s*+(?:```\w*\s*)?")
# Told by its start, so that a fault further on is reported, and the file isn't scored as plain text.
_CHAT_LIST = re.compile(r'\s*+\[\s*+\{[^{}]*?"(?:messages|conversations)"\s*+:\s*+\[')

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
        return any(map(_layout, islice(_records(source), _TRIED_LINES)))
    return False


def chats_in(source: Source) -> list[Item | InputError]:
    if records.is_parquet(source):
        return list(_from_records(source))
    chats = _from_lines(source.text.split("\n")) if _is_in_lines(source) else _from_records(source)
    return [chat.changed(notes=source.notes) if isinstance(chat, Item) else chat for chat in chats]


def _from_records(source: Source) -> Chats:
    return (_item(record, {"item": number}) for number, record in enumerate(_records(source), 1))


def _records(source: Source) -> Iterator[object]:
    if not records.is_parquet(source):
        return records.json_records(source)
    table = records.read_parquet(source)
    cells = (zip(table.header, row.cells, strict=True) for row in table.rows)
    return ({name: json.loads(cell) if cell and name in table.nested else cell for name, cell in row} for row in cells)


def _utf8_lines(path: str | PathLike[str]) -> Iterator[str]:
    """Bytes that aren't UTF-8 spoil only their own line, when it is parsed."""
    return (line.decode("utf-8-sig", "surrogateescape") for line in lines_of(path))


def _is_in_lines(source: Source) -> bool:
    return _are_chat_lines(source.text.split("\n", _TRIED_LINES))


def _are_chat_lines(lines: Iterable[str]) -> bool:
    """A list that is spread over lines isn't, though its last entry may have a line to itself."""
    for line in islice(lines, _TRIED_LINES):
        if line.lstrip().startswith("["):
            return False
        with suppress(InputError):
            if _layout(_parsed(line)):
                return True
    return False


def _from_lines(lines: Iterable[str]) -> Chats:
    filled = ((number, line) for number, line in enumerate(lines, 1) if not _BLANK_OR_FENCE.fullmatch(line))
    for count, (number, line) in enumerate(filled, 1):
        labels: Labels = {"item": count, "line": number}
        try:
            with naming_failure(labels):
                record = _parsed(line)
        except InputError as error:
            yield error
        else:
            yield _item(record, labels)


def _parsed(text: str) -> object:
    try:
        text.encode()
        return json.loads(text)
    except UnicodeEncodeError:
        raise InputError("This isn't UTF-8. Give --encoding, or save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"This isn't valid JSON: {getattr(error, 'msg', 'it is too large')}.") from None


def _layout(record: object) -> tuple[str, ...] | None:
    return next(
        (names for names in _LAYOUTS if isinstance(record, dict) and all(map(record.__contains__, names))), None
    )


def _item(record: Any, labels: Labels) -> Item | InputError:
    try:
        with naming_failure(labels):
            layout = _layout(record)
            if not layout:
                raise InputError("This has neither `messages`, `conversations`, nor `prompt` and `completion`.")
            return Item(_messages(record, layout), labels | _carried(record, (*layout, "system", "tools"), labels))
    except InputError as error:
        return error


def _carried(record: dict[str, Any], used: tuple[str, ...], taken: Labels) -> Labels:
    plain = {name: value for name, value in record.items() if name not in used and isinstance(value, str | int | float)}
    return {check_text(f"input_{name}" if name in taken else name): check_text(str(plain[name])) for name in plain}


def _messages(record: dict[str, Any], layout: tuple[str, ...]) -> list[dict[str, Any]]:
    if len(layout) == 1:
        messages = _turns(record[layout[0]])
    else:
        prompt, completion = (
            _turns(record[name], role) for name, role in zip(layout, ("user", "assistant"), strict=True)
        )
        messages = [*(message | {"weight": 0} for message in prompt), *completion]
    if record.get("system") and messages[0].get("role") != "system":
        messages.insert(0, {"role": "system", "content": record["system"]})
    if tools := record.get("tools"):
        messages[0] |= {"tools": _parsed(tools) if isinstance(tools, str) else tools}
    return messages


def _turns(given: object, role_of_text: str | None = None) -> list[dict[str, Any]]:
    if role_of_text and isinstance(given, str):
        return [{"role": role_of_text, "content": given}]
    if not (given and isinstance(given, list) and all(isinstance(turn, dict) for turn in given)):
        raise InputError("Expected a list of messages.")
    return [_from_sharegpt(turn) if "from" in turn else turn for turn in given]


def _from_sharegpt(turn: Mapping[str, Any]) -> dict[str, Any]:
    speaker, value = str(turn["from"]), turn.get("value")
    if speaker == "function_call" and isinstance(value, str):
        calls = _parsed(value)
        return {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [calls]}
    return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": value, "weight": turn.get("weight")}
