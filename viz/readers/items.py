"""Texts that are each scored on their own: a whole file, its lines, or one column of its table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from numbers import Integral
from os import PathLike

from viz.core.errors import InputError
from viz.core.joining import spaced_words
from viz.core.prompt import Prompt
from viz.core.trace import Labels, Rows
from viz.core.words import has_unspaced_run
from viz.readers.tables import is_binary_table, tables_in
from viz.readers.tables.table import MAX_ITEMS, Table, check_cells, check_items, places_of
from viz.readers.text import Source

_MOSTLY = 0.9
_FEWEST_WORDS = 3  # in a column that is taken for a text's words
_LONGEST_WORD = 30


@dataclass(frozen=True)
class Item:
    text: Prompt  # a string, its ids, or a conversation
    labels: Labels  # carried through to the results
    notes: tuple[str, ...] = ()  # how it was read; they go into its trace
    context: Prompt | None = None  # its own
    rows: Rows = ()  # those of a table that were joined to make it

    def with_plain_labels(self) -> Item:
        """Only text and whole numbers come back from JSON as they were."""
        return replace(self, labels={str(name): _plain(value) for name, value in self.labels.items()})


def _plain(value: object) -> str | int:
    """A file's name needn't be valid Unicode."""
    return int(value) if isinstance(value, Integral) else str(value).encode(errors="backslashreplace").decode()


def numbered(texts: Iterable[Prompt | Item | InputError]) -> Iterator[Item | InputError]:
    if isinstance(texts, str):
        raise InputError("Expected a list of texts, not one text.")
    return (one if isinstance(one, Item | InputError) else Item(one, {"item": n}) for n, one in enumerate(texts, 1))


def read_items(
    path: str | PathLike[str],
    column: str | None = None,
    *,
    encoding: str | None = None,
    context_column: str | None = None,
    join_by: str | Sequence[str] | None = None,
) -> list[Item]:
    """The file's lines or, with `column`, that column of its table, labelled with the other columns.

    With `join_by`, rows that follow each other and agree in those columns make one text; with [], all rows do.
    """
    by = [join_by] if isinstance(join_by, str) else join_by
    return items_in(Source.from_path(path, encoding=encoding), column, context_column, by)


def whole_item(source: Source) -> Item:
    if is_binary_table(source):
        columns = ", ".join(columns_in(source))
        raise InputError(f"{source.name} is a table, not plain text. Name the column to score: {columns:.200}.")
    return Item(source.text, {}, source.notes)


def items_in(
    source: Source, column: str | None = None, context_column: str | None = None, join_by: Sequence[str] | None = None
) -> list[Item]:
    if column is None and (context_column or join_by is not None):
        raise InputError("Name the column that holds the texts.")
    items = lines_or_cells(source, column)
    if context_column:
        name = column_named(context_column, items[0].labels, source)
        items = [replace(item, context=str(item.labels[name])) for item in items]
    if join_by is not None:
        return _joined(items, [column_named(name, items[0].labels, source) for name in join_by])
    if column and not context_column and _are_single_words(items):
        note = (
            f"The column “{column}” holds single words, and each is scored alone. "
            "If they are the words of running text, join the rows."
        )
        items = [replace(item, notes=(*item.notes, note)) for item in items]
    return items


def lines_or_cells(source: Source, column: str | None) -> list[Item]:
    found = _lines(source) if column is None else _cells(source, column)
    items = list(islice(found, MAX_ITEMS + 1))
    check_items(len(items), source.name)
    if not any(str(item.text).strip() for item in items):
        raise InputError(f"{source.name} has no text to score{f' in the column “{column}”' if column else ''}.")
    return items


def column_named(name: str, labels: Labels, source: Source) -> str:
    """As the table spells it."""
    titles = list(labels)
    if not (places := places_of(name, titles)):
        raise InputError(f"{source.name} has no other column “{name}”. It has: {', '.join(titles[1:]):.200}.")
    return titles[places[0]]


def _are_single_words(items: list[Item]) -> bool:
    cells = [str(item.text).strip() for item in items]
    words = sum(len(cell.split()) == 1 and len(cell) <= _LONGEST_WORD and not has_unspaced_run(cell) for cell in cells)
    return words >= max(_FEWEST_WORDS, _MOSTLY * len(cells))


def _joined(cells: list[Item], by: list[str]) -> list[Item]:
    texts: list[Item] = []
    seen = set()
    for key, run in groupby(cells, key=lambda cell: tuple(cell.labels[name] for name in by)):
        group = list(run)
        notes = list(dict.fromkeys(note for cell in group for note in cell.notes))
        if key in seen:
            notes.append(f"Rows with the same {' and '.join(by)} stand apart. Each run of them is a text of its own.")
        seen.add(key)
        parts = spaced_words([str(cell.text) for cell in group])
        rows = tuple(zip(parts, (cell.labels for cell in group), strict=True))
        labels: Labels = {"item": len(texts) + 1, **dict(zip(by, key, strict=True))}
        texts.append(Item("".join(parts), labels, tuple(notes), group[0].context, rows))
    return texts


def columns_in(source: Source) -> list[str]:
    """The names that `items_in` takes."""
    return _titles(tables_in(source, None))


def _titles(tables: list[Table]) -> list[str]:
    return list(dict.fromkeys(title for table in tables for title in table.header if title))


def _lines(source: Source) -> Iterator[Item]:
    whole = whole_item(source)
    lines = filter(str.strip, source.text.replace("\r\n", "\n").split("\n"))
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
