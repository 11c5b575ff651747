"""Texts that are each scored on their own: a whole file, its lines, or one column of its table."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from numbers import Integral
from os import PathLike
from typing import NamedTuple, Self

from viz.core.errors import InputError
from viz.core.trace import Labels
from viz.readers.tables import is_binary_table, tables_in
from viz.readers.tables.table import MAX_ITEMS, Table, check_cells, check_items, places_of
from viz.readers.text import Source


class _LabelledText(NamedTuple):
    text: str
    labels: Labels  # carried through to the results


class Item(_LabelledText):
    """The pair of a text and its labels. Its notes say how it was read, and go into its trace."""

    notes: tuple[str, ...] = ()

    def __new__(cls, text: str, labels: Labels, notes: tuple[str, ...] = ()) -> Self:
        item = super().__new__(cls, text, labels)
        item.notes = notes
        return item

    def with_plain_labels(self) -> "Item":
        """Only text and whole numbers come back from JSON as they were."""
        plain: Labels = {str(k): int(v) if isinstance(v, Integral) else str(v) for k, v in self.labels.items()}
        return Item(self.text, plain, self.notes)


def read_items(path: str | PathLike[str], column: str | None = None, *, encoding: str | None = None) -> list[Item]:
    """The file's lines or, with `column`, that column of its table, labelled with the other columns."""
    return items_in(Source.from_path(path, encoding=encoding), column)


def whole_item(source: Source) -> Item:
    if is_binary_table(source):
        columns = ", ".join(columns_in(source))
        raise InputError(f"{source.name} is a table, not plain text. Name the column to score: {columns:.200}.")
    return Item(source.text, {}, source.notes)


def items_in(source: Source, column: str | None = None) -> list[Item]:
    found = _lines(source) if column is None else _cells(source, column)
    items = list(islice(found, MAX_ITEMS + 1))
    check_items(len(items), source.name)
    if not any(item.text.strip() for item in items):
        raise InputError(f"{source.name} has no text to score{f' in the column “{column}”' if column else ''}.")
    return items


def columns_in(source: Source) -> list[str]:
    """The names that `items_in` takes."""
    return _titles(tables_in(source, None))


def _titles(tables: list[Table]) -> list[str]:
    return list(dict.fromkeys(title for table in tables for title in table.header if title))


def _lines(source: Source) -> Iterator[Item]:
    whole = whole_item(source)
    lines = filter(str.strip, whole.text.replace("\r\n", "\n").split("\n"))
    return (Item(line, {"item": number}, whole.notes) for number, line in enumerate(lines, 1))


def _cells(source: Source, column: str) -> Iterator[Item]:
    table, place = _table_with(column, source)
    carried = _carried_columns(table, place)
    for number, row in enumerate(table.rows, 1):
        cells, notes = row.cells + [""] * (len(table.header) - len(row.cells)), table.notes
        if not cells[place].strip():
            notes += (f"In {source.short_name}, {table.row_word} {row.number} has no text in the column “{column}”.",)
        labels: Labels = {"item": number, **{title: cells[other] for other, title in carried.items()}}
        yield Item(cells[place], labels, notes)


def _table_with(column: str, source: Source) -> tuple[Table, int]:
    """The first table that has the column, and the column's place in it."""
    if not column.strip():
        raise InputError("Name the column that holds the texts.")
    tables = tables_in(source, column)
    having = [table for table in tables if places_of(column, table.header)]
    if not having:
        titles = ", ".join(_titles(tables))
        raise InputError(f"{source.name} has no column “{column}”. Its columns seem to be: {titles:.200}.")
    table, *other_sheets = having
    place, *namesakes = places_of(column, table.header)
    if table.fault:
        raise InputError(f"{source.name} isn't a well-formed table: {table.fault}")
    if namesakes:
        raise InputError(f"In {source.name}, more than one column is called “{column}”. Rename one.")
    if table.header[place] in table.nested:
        raise InputError(f"In {source.name}, the column “{column}” holds lists or objects, not text.")
    check_cells(len(table.rows) * len(table.header), source.name)
    if other_sheets:
        unread = ", ".join(f"“{other.sheet}”" for other in other_sheets)
        table.notes += (f"Of {source.short_name}, only the sheet “{table.sheet}” was read, not {unread:.200}.",)
    return table, place


def _carried_columns(table: Table, scored: int) -> dict[int, str]:
    """By place, a name of its own for each other column that has a title or a value."""
    names, seen = {}, Counter[str]()
    for place, title in enumerate(table.header):
        if place != scored and (title or any(row.cells[place].strip() for row in table.rows if place < len(row.cells))):
            seen[title] += 1
            names[place] = title if title and seen[title] == 1 else f"{title or 'column'}_{place + 1}"
    return names
