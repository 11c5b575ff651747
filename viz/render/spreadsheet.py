"""A table as CSV that a spreadsheet opens safely, and from which a program still gets the exact text."""

import csv
import io
import json
import re
from collections.abc import Iterator
from functools import lru_cache

from viz.render.formats import harmless
from viz.render.tables import Table

_BOM = "\ufeff"  # without it, Excel takes UTF-8 for a local code page
# Where a formula could start: at the cell's start or, for a spreadsheet that splits at semicolons or tabs, inside it.
_FORMULA = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|[\t'])|(?<=[;\t\n])(?=\"?[=+\-@])")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_ROWS_AT_ONCE = 2000


def to_csv(table: Table) -> Iterator[str]:
    """`text`, and any other column in which a cell had to be changed, gets an exact copy as JSON."""
    rows = [[row.get(name) for name in table.columns] for row in table.rows]
    copied = [
        place
        for place, name in enumerate(table.columns)
        if name == "text" or any(isinstance(row[place], str) and _safe(row[place]) != row[place] for row in rows)
    ]
    header = list(table.columns)
    for place in copied:
        name = f"{header[place]}_json"
        while name in header:
            name += "_json"
        header.append(name)
    yield _BOM + _lines([list(map(_cell, header))])
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        share = rows[start : start + _ROWS_AT_ONCE]
        yield _lines([[*map(_cell, row), *(_exact(row[place]) for place in copied)] for row in share])


def _cell(value: object) -> object:
    return _safe(value) if isinstance(value, str) else value


@lru_cache(maxsize=65536)
def _safe(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", harmless(text))


def _exact(value: object) -> str:
    return json.dumps(value).replace(";", "\\u003b")


def _lines(rows: list[list[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()
