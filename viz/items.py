"""Lists of texts that are each scored on their own: the lines of a file, or one column of a table."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from typing import NamedTuple

from viz.errors import InputError
from viz.files import MAX_TEXT_BYTES, read_text
from viz.trace import Labels

MAX_ITEMS = 100_000
_ROWS_ABOVE_HEADER = 30
# The last is for tab-separated files written with no quoting, in which a quotation mark is just a character.
_DIALECTS = [(",", csv.QUOTE_MINIMAL), (";", csv.QUOTE_MINIMAL), ("\t", csv.QUOTE_MINIMAL), ("|", csv.QUOTE_MINIMAL)]
_DIALECTS.append(("\t", csv.QUOTE_NONE))

csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))


class Item(NamedTuple):
    text: str
    labels: Labels  # carried through to the results


def read_items(path: str | PathLike[str], column: str | None = None) -> list[Item]:
    """The file's lines or, with `column`, that column of its table, labelled with the other columns."""
    return parse_items(read_text(path), str(path), column)


def parse_items(text: str, name: str, column: str | None = None) -> list[Item]:
    found: Iterable[Item]
    if column is None:
        found = (Item(line, {}) for line in text.split("\n") if line.strip())
    else:
        found = _best_reading(text, name, column).items(name)
    items = [Item(item.text, {"item": n} | item.labels) for n, item in enumerate(islice(found, MAX_ITEMS + 1), 1)]
    if len(items) > MAX_ITEMS:
        raise InputError(f"{name} has more than the limit of {MAX_ITEMS:,} items. Split it into parts.")
    if not any(item.text for item in items):
        raise InputError(f"{name} has no text to score{f' in the column “{column}”' if column else ''}.")
    return items


@dataclass
class _Table:
    """A file as one dialect reads it."""

    rows: list[tuple[int, list[str]]]  # those that aren't empty, each with the line that it ends on
    fault: str | None
    header: list[str]
    place: int = 0  # of the wanted column

    def items(self, name: str) -> Iterable[Item]:
        if self.fault:
            raise InputError(f"{name} isn't a well-formed table: {self.fault}")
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
    """The dialect under which the header has the most columns and, of those, one under which nothing is amiss."""
    tables = [_read(text, column, *dialect) for dialect in _DIALECTS]
    best = max(tables, key=lambda table: (_filled(table.header), not table.fault))
    if best.header:
        return best
    widest = max((cells for table in tables for _, cells in table.rows[:_ROWS_ABOVE_HEADER]), key=_filled, default=[])
    raise InputError(f"{name} has no column “{column}”. Its columns seem to be: {', '.join(widest):.200}.")


def _read(text: str, column: str, delimiter: str, quoting: int) -> _Table:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)  # type: ignore[arg-type]
    rows: list[tuple[int, list[str]]] = []
    fault = None
    try:
        for cells in islice(filter(_filled, reader), MAX_ITEMS + _ROWS_ABOVE_HEADER + 1):
            rows.append((reader.line_num, cells))
    except csv.Error:
        fault = f"a quotation mark is out of place after line {rows[-1][0] if rows else 0}. Write it twice, in quotes."
    headers = [index for index, (_, cells) in enumerate(rows[:_ROWS_ABOVE_HEADER]) if _places(cells, column)]
    if not headers:
        return _Table(rows, fault, [])
    # A title above the header may be the column's name too, but stands alone.
    index = next((index for index in headers if _filled(rows[index][1]) > 1), headers[0])
    header, rows = [cell.strip() for cell in rows[index][1]], rows[index + 1 :]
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
