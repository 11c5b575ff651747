"""A table of text cells, its limits, and how its header is told from a title."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from viz.core.errors import InputError
from viz.readers.text import Source, check_size

MAX_ITEMS = 100_000
MAX_CELLS = 2_000_000
MAX_ROWS_ABOVE_HEADER = 30
MAX_ROWS = MAX_ITEMS + MAX_ROWS_ABOVE_HEADER + 1  # enough to see that a table has too many items
UNPACKED_SHARE = 16  # a compressed file may unpack to this many times the limit, as most of it is markup


class Row(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]


@dataclass
class Table:
    header: list[str]
    rows: list[Row]
    row_word: str = "row"  # what a row's number counts
    sheet: str = ""
    fault: str | None = None  # why it can't be used
    notes: tuple[str, ...] = ()
    nested: set[str] = field(default_factory=set)  # columns whose lists or objects are spelled as JSON

    @property
    def fit(self) -> tuple[int, int, bool]:
        """How many cells line up under the header. A title or a row of data may hold the column's name too."""
        width = extent(self.header)
        return width * sum(len(row.cells) == len(self.header) for row in self.rows), width, not self.fault


def places_of(column: str, titles: list[str]) -> list[int]:
    """Where the column is among the titles: as it is spelled or, failing that, in any case."""
    exact = [place for place, title in enumerate(titles) if title.strip() == column]
    wanted = column.strip().casefold()
    return exact or [place for place, title in enumerate(titles) if title.strip().casefold() == wanted]


def extent(cells: list[str]) -> int:
    """Up to the last cell that holds something."""
    return next((place for place in range(len(cells), 0, -1) if cells[place - 1].strip()), 0)


def possible_headers(rows: list[Row], column: str | None) -> list[Row]:
    top = [row for row in rows[: MAX_ROWS_ABOVE_HEADER + 1] if extent(row.cells)]
    if column is not None:
        return [row for row in top if places_of(column, row.cells)]
    extents = sorted(extent(row.cells) for row in top)
    # With no name to go by, it is the first row of the usual width. A header over R's row names lacks one cell.
    usual = [place for place, row in enumerate(top) if extent(row.cells) >= extents[len(extents) // 2]]
    return top[max(usual[0] - 1, 0) : usual[0] + 1] if usual else []


def best_fitting(tables: Iterable[Table]) -> Table | None:
    return max(tables, key=lambda table: table.fit, default=None)


def check_items(count: int, name: str) -> None:
    if count > MAX_ITEMS:
        raise InputError(f"{name} has more than the limit of {MAX_ITEMS:,} items. Split it into parts.")


def check_cells(count: int, name: str) -> None:
    if count > MAX_CELLS:
        raise InputError(f"{name} has more than the limit of {MAX_CELLS:,} cells. Remove some columns or rows.")


def check_unpacked(size: int, source: Source, share: int = 1) -> None:
    check_size(size, f"Unpacked, {source.name}", source.limit * share)
