"""Excel workbooks."""

import io
import re
import zipfile
import zlib
from dataclasses import replace
from functools import reduce

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from viz.core.errors import InputError, first_line
from viz.readers.tables.table import (
    MAX_CELLS,
    UNPACKED_SHARE,
    Row,
    Table,
    best_fitting,
    check_cells,
    check_unpacked,
    extent,
    possible_headers,
)
from viz.readers.text import Source

_ZIP_MARK, _OLD_OFFICE_MARK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED_CELL = re.compile(rb'[<:]c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')
_SHARED_STRING_USE = re.compile(rb' t="s"[^<>]*><(?:\w+:)?v>(\d{1,9})<')


def is_workbook(source: Source) -> bool:
    data = source.content if isinstance(source.content, bytes) else b""
    return (data.startswith(_ZIP_MARK) and b"xl/workbook.xml" in data) or data.startswith(_OLD_OFFICE_MARK)


def read_sheets(source: Source, column: str | None) -> list[Table]:
    """A table for each visible sheet that isn't empty."""
    assert isinstance(source.content, bytes)
    if source.content.startswith(_OLD_OFFICE_MARK):  # calamine would lay out all its sheets before any could be checked
        raise InputError(
            f"{source.name} is in an old Office format, such as .xls, or has a password. Save it as .xlsx or CSV."
        )
    sheets, cells, size = {}, 0, 0
    try:
        _check_archive(zipfile.ZipFile(io.BytesIO(source.content)), source)
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.content))
        for about in book.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                cells += sheet.height * sheet.width
                check_cells(cells, source.name)
                numbered = enumerate(sheet.to_python(), sheet.start[0] + 1 if sheet.start else 1)
                rows = (Row(number, [_spelled(value) for value in values]) for number, values in numbered)
                sheets[about.name] = [row for row in rows if extent(row.cells)]
                size += sum(len("".join(row.cells).encode()) for row in sheets[about.name])
                check_unpacked(size, source)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(
            f"{source.name} can't be read as an Excel workbook ({first_line(error)}). Save it as CSV."
        ) from None
    return [replace(table, sheet=name) for name, rows in sheets.items() if (table := _table(rows, column))]


def _table(rows: list[Row], column: str | None) -> Table | None:
    return best_fitting(
        Table([cell.strip() for cell in header.cells], [row for row in rows if row.number > header.number])
        for header in possible_headers(rows, column) or possible_headers(rows, None)
    )


def _spelled(value: object) -> str:
    """A workbook holds every number as a float."""
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _check_archive(archive: zipfile.ZipFile, source: Source) -> None:
    """Calamine fills in every cell up to the farthest, and copies shared strings, before any limit could apply."""
    check_unpacked(sum(part.file_size for part in archive.infolist()), source, UNPACKED_SHARE)
    names = archive.namelist()
    strings = b"".join(archive.read(name) for name in names if name.lower().endswith("sharedstrings.xml"))
    sizes = dict(enumerate(map(len, re.split(rb"</(?:\w+:)?si>", strings))))
    for name in names:
        if "worksheets/" not in name:
            continue
        markup, columns, last_row = archive.read(name), set(), 0
        for cell in _FILLED_CELL.finditer(markup):
            columns.add(cell[1])
            last_row = max(last_row, int(cell[2]))
        last_column = max(columns, key=_column_number, default=b"")
        if _column_number(last_column) * last_row > MAX_CELLS:
            raise InputError(
                f"{source.name} has a sheet that reaches {last_column.decode()}{last_row}, past the limit of "
                f"{MAX_CELLS:,} cells. Remove some columns or rows."
            )
        copied = sum(sizes.get(int(use[1]), 0) for use in _SHARED_STRING_USE.finditer(markup))
        check_unpacked(copied, source, UNPACKED_SHARE)


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0)
