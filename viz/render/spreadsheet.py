"""A table as CSV that a spreadsheet opens safely, and from which a program still gets the exact text."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice

from viz.render.formats import harmless
from viz.render.tables import Table

_BOM = "\ufeff"  # without it, Excel takes UTF-8 for a local code page
# Where a formula could start: at the cell's start or, for a spreadsheet that splits at semicolons or tabs, inside it.
_FORMULA = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|[\t'])|(?<=[;\t\n])(?=\"?[=+\-@])")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_ROWS_AT_ONCE = 2000


def to_csv(table: Table) -> Iterator[str]:
    exact = ["text_json"] if "text" in table.columns else []
    yield _BOM + _lines([list(map(_cell, table.columns + exact))])
    while rows := list(islice(table.rows, _ROWS_AT_ONCE)):
        yield _lines(
            [[_cell(row.get(name)) for name in table.columns] + [_exact(row["text"]) for _ in exact] for row in rows]
        )


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return value if _NUMBER.fullmatch(value) else _FORMULA.sub("'", harmless(value))


def _exact(text: str) -> str:
    return json.dumps(text).replace(";", "\\u003b")


def _lines(rows: list[list[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()
