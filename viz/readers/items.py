"""Lists of texts that are each scored on their own: the lines of a file, or one column of a table."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from numbers import Integral
from os import PathLike
from typing import Any, NamedTuple

from viz.core.errors import InputError
from viz.core.trace import Labels
from viz.readers.text import MAX_TEXT_BYTES, read_text

MAX_ITEMS = 100_000
_ROWS_ABOVE_HEADER = 30
_MAX_CELLS = 2_000_000
csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))


class Item(NamedTuple):
    text: str
    labels: Labels  # carried through to the results

    def with_plain_labels(self) -> "Item":
        """Only text and whole numbers come back from JSON as they were."""
        plain: Labels = {str(k): int(v) if isinstance(v, Integral) else str(v) for k, v in self.labels.items()}
        return Item(self.text, plain)


def read_items(path: str | PathLike[str], column: str | None = None) -> list[Item]:
    """The file's lines or, with `column`, that column of its table, labelled with the other columns."""
    return parse_items(read_text(path), str(path), column)


def parse_items(text: str, name: str, column: str | None = None) -> list[Item]:
    found: Iterable[Item]
    if column is None:
        found = (Item(line, {}) for line in text.split("\n") if line.strip())
    elif not column.strip():
        raise InputError("Name the column that holds the texts.")
    else:
        found = _best_reading(text, name, column).items(name)
    items = [Item(item.text, {"item": n} | item.labels) for n, item in enumerate(islice(found, MAX_ITEMS + 1), 1)]
    if len(items) > MAX_ITEMS:
        raise InputError(f"{name} has more than the limit of {MAX_ITEMS:,} items. Split it into parts.")
    if not any(item.text for item in items):
        raise InputError(f"{name} has no text to score{f' in the column “{column}”' if column else ''}.")
    return items


Rows = list[tuple[int, list[str]]]  # those that aren't empty, each with the line that it ends on


@dataclass
class _Table:
    """A file as one delimiter splits it, with one of its rows as the header."""

    rows: Rows
    fault: str | None
    header: list[str]
    place: int  # of the wanted column

    @property
    def fit(self) -> tuple[int, int]:
        """How many cells line up under the header. A title or a row of data may hold the column's name too."""
        width = max(place for place, title in enumerate(self.header, 1) if title)
        return width * sum(len(cells) == len(self.header) for _, cells in self.rows), width

    def items(self, name: str) -> Iterable[Item]:
        if self.fault:
            raise InputError(f"{name} isn't a well-formed table: {self.fault}")
        if len(self.rows) * len(self.header) > _MAX_CELLS:
            raise InputError(f"{name} has more than the limit of {_MAX_CELLS:,} cells. Remove some columns.")
        used = {place for _, cells in self.rows for place, cell in enumerate(cells) if cell.strip()}
        names, seen = {}, Counter[str]()
        for place, title in enumerate(self.header):
            if place != self.place and (title or place in used):
                seen[title] += 1
                names[place] = f"{title or 'column'}_{place + 1}" if seen[title] > 1 or not title else title
        for _, cells in self.rows:
            cells = cells + [""] * (len(self.header) - len(cells))
            yield Item(cells[self.place], {title: cells[place] for place, title in names.items()})


def _best_reading(text: str, name: str, column: str) -> _Table:
    reading = cache(partial(_reading, text))
    tops = [
        (delimiter, line, cells)
        for delimiter in ",;\t|"
        for line, cells in reading(delimiter, False)[0][:_ROWS_ABOVE_HEADER]
    ]

    def table_under(delimiter: str, line: int, header: list[str]) -> _Table | None:
        # If a space follows every delimiter in the header, it belongs to the delimiter.
        rows, fault = reading(delimiter, len(header) > 1 and all(title.startswith(" ") for title in header[1:]))
        rows = [row for row in rows if row[0] >= line]
        return _table(rows, fault, column, delimiter) if rows and _places(rows[0][1], column) else None

    tables = filter(None, (table_under(*top) for top in tops if _places(top[2], column)))
    if best := max(tables, key=lambda table: (table.fit, not table.fault), default=None):
        return best
    widest = max((cells for _, _, cells in tops), key=_filled, default=[])
    raise InputError(f"{name} has no column “{column}”. Its columns seem to be: {', '.join(widest):.200}.")


def _reading(text: str, delimiter: str, is_spaced: bool) -> tuple[Rows, str | None]:
    rows, fault = _read(text, delimiter=delimiter, skipinitialspace=is_spaced)
    if fault and delimiter == "\t":  # such files are often written with no quoting
        return _read(text, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    return rows, fault


def _read(text: str, **dialect: Any) -> tuple[Rows, str | None]:
    reader = csv.reader(io.StringIO(text), strict=True, **dialect)
    rows: Rows = []
    try:
        for cells in islice(filter(_filled, reader), MAX_ITEMS + _ROWS_ABOVE_HEADER + 1):
            rows.append((reader.line_num, cells))
    except csv.Error:
        line = rows[-1][0] if rows else 0
        return rows, f"a quotation mark is out of place after line {line}. Write it twice, in quotes."
    return rows, None


def _table(rows: Rows, fault: str | None, column: str, delimiter: str) -> _Table:
    header, rows = [cell.strip() for cell in rows[0][1]], rows[1:]
    place, *others = _places(header, column)
    if others:
        fault = f"more than one column is called “{column}”. Rename one."
    if line := next((line for line, cells in rows if _filled(cells[len(header) :])), None):
        fault = f"line {line} has more cells than the header. Put quotes around text that holds {delimiter!r}."
    return _Table(rows, fault, header, place)


def _places(cells: list[str], column: str) -> list[int]:
    exact = [place for place, cell in enumerate(cells) if cell.strip() == column]
    return exact or [place for place, cell in enumerate(cells) if cell.strip().casefold() == column.strip().casefold()]


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
