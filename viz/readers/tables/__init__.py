"""Tables, in whichever format they were saved. A file's content tells its format; its name doesn't."""

import re

from viz.readers.tables import delimited, records, workbook
from viz.readers.tables.table import Table
from viz.readers.text import Source

_JSON_RECORDS = re.compile(r"""(?:\s+|```.*|//.*)*+(?:\[\s*)?\{\s*["']""")


def is_binary_table(source: Source) -> bool:
    return workbook.is_workbook(source) or records.is_parquet(source)


def tables_in(source: Source, column: str | None) -> list[Table]:
    """The file's table, or one for each sheet. A known `column` helps to tell the header from a title."""
    if workbook.is_workbook(source):
        return workbook.read_sheets(source, column)
    if records.is_parquet(source):
        return [records.read_parquet(source)]
    if _JSON_RECORDS.match(source.text):
        return [records.read_json(source)]
    return delimited.read_delimited(source, column)
