"""Tables whose rows name their own columns: JSON, JSON Lines and Parquet."""

import json
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from viz.core.errors import InputError, first_line, naming_failure
from viz.readers.json_values import json_entries
from viz.readers.tables.table import (
    MAX_ROWS,
    UNPACKED_SHARE,
    Row,
    Table,
    check_cells,
    check_items,
    check_unpacked,
)
from viz.readers.text import Source

_PARQUET_MARK = b"PAR1\x15"  # with the first byte of its data, as a text may start with PAR1


def json_records(source: Source) -> Iterator[Any]:
    with naming_failure({"file": source.name}):
        yield from json_entries(source.text)


def read_json(source: Source) -> Table:
    records = list(islice(json_records(source), MAX_ROWS))
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{source.name} isn't a well-formed table: row {number} isn't a JSON object.")
    titles = list(dict.fromkeys(title for record in records for title in record))
    check_cells(len(titles) * len(records), source.name)
    try:
        table = _table(titles, ([record.get(title) for title in titles] for record in records), source)
    except UnicodeEncodeError:
        raise InputError(f"{source.name} holds half of a Unicode character, such as \\ud83d.") from None
    table.notes = source.notes
    return table


def is_parquet(source: Source) -> bool:
    return isinstance(source.content, bytes) and source.content.startswith(_PARQUET_MARK)


def read_parquet(source: Source) -> Table:
    try:
        file = ParquetFile(pyarrow.BufferReader(source.content))
        return _table(file.schema_arrow.names, _parquet_rows(file, source), source)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{source.name} is a Parquet file that can't be read: {first_line(error)}") from None


def _parquet_rows(file: Any, source: Source) -> Iterator[Iterable[object]]:
    groups = [file.metadata.row_group(place) for place in range(file.num_row_groups)]
    size = sum(group.total_byte_size for group in groups)
    check_items(file.metadata.num_rows, source.name)
    values = (group.column(place).num_values for group in groups for place in range(group.num_columns))
    check_cells(sum(values), source.name)
    check_unpacked(size, source, UNPACKED_SHARE)
    # A value that many rows share is stored once, so only a few rows are spelled out before their size is checked.
    for batch in file.iter_batches(max(source.limit * UNPACKED_SHARE // max(size, 1), 1), use_threads=False):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _table(titles: list[str], records: Iterable[Iterable[object]], source: Source) -> Table:
    table, size = Table(titles, []), len("".join(titles).encode())
    for number, values in enumerate(records, 1):
        cells = []
        for title, value in zip(titles, values, strict=True):
            if isinstance(value, list | dict):
                table.nested.add(title)
            cells.append(_spelled(value))
        size += len("".join(cells).encode())
        check_unpacked(size, source)
        table.rows.append(Row(number, cells))
    return table


def _spelled(value: object) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):  # some programs store text so
        return value.decode(errors="backslashreplace")
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))  # the second is pandas's way
    return "" if is_missing else str(value)
