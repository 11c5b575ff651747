"""A table as CSV that a spreadsheet opens safely, and from which a program still gets the exact text."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import SimpleNamespace

from viz.render.formats import harmless

_BOM = "\ufeff"  # without it, Excel takes UTF-8 for a local code page
# Where a formula could start: at the cell's start or, for a spreadsheet that splits at semicolons or tabs, inside it.
_FORMULA = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|[\t'])|(?<=[;\t\n])(?=\"?[=+\-@])")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]], unsafe: Collection[str]) -> Iterator[str]:
    """The `unsafe` columns, in which a cell may have to be changed, get an exact copy as JSON."""
    copied = [name for name in columns if name in unsafe]
    header = list(columns)
    for name in copied:
        while name in header:
            name += "_json"
        header.append(name)
    line = csv.writer(SimpleNamespace(write=str)).writerow  # which returns what `write` returns
    yield _BOM + line(map(safe_cell, header))
    for row in rows:
        yield line([*(safe_cell(row.get(name)) for name in columns), *(_exact(row.get(name)) for name in copied)])


def rows_to_csv(rows: Sequence[Mapping[str, object]]) -> Iterator[str]:
    """For rows that are all at hand, and all have the first one's columns."""
    changed = {name for row in rows for name, value in row.items() if safe_cell(value) != value}
    return to_csv(list(rows[0]) if rows else ["text"], rows, {"text", *changed})


def safe_cell(value: object) -> object:
    return _safe(value) if isinstance(value, str) else value


@lru_cache(maxsize=1024)
def _safe(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", harmless(text))


def _exact(value: object) -> str:
    return json.dumps(value).replace(";", "\\u003b")
