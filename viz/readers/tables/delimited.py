"""CSV and its kin. The csv module splits the text; which of its readings is the table is decided here."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from viz.readers.tables.table import MAX_ROWS, MAX_ROWS_ABOVE_HEADER, Row, Table, best_fitting, extent, possible_headers
from viz.readers.text import MAX_TEXT_BYTES, Source, unfenced

csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))

_ROWS_TO_FIND_HEADER = 1000  # where only the columns' names are wanted
_SPACED_BY_R = re.compile(r'"[^"\n]*"(?: "[^"\n]*")*\n"[^"\n]*" ')  # what write.table gives by default
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|:\s]+")
_MARKDOWN_BAR = re.compile(r"(?<!\\)\|")
_QUOTED_TAB_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')
_QUOTED_WHOLE = re.compile(r'"[^"]*"')
_QUOTED_BY_EXCEL = re.compile(r'""|"[^",;]*[,;][^"]*"')  # it quotes its list separator even between tabs


class _Reading(NamedTuple):
    rows: list[Row]
    fault: str | None = None
    unquoted_line: int | None = None  # the first whose quotation marks were dropped, though they may be text


def read_delimited(source: Source, column: str | None) -> list[Table]:
    best = best_fitting(_possible_tables(source, column))
    if best is None:
        return [] if column is None else read_delimited(source, None)  # to say which columns it has
    best.notes = source.notes + best.notes
    return [best]


def _possible_tables(source: Source, column: str | None) -> Iterator[Table]:
    text = unfenced(source.text)
    reading = cache(partial(_reading, text))
    for delimiter in ",;\t| " if _SPACED_BY_R.match(text) else ",;\t|":
        for header in possible_headers(reading(delimiter, False, MAX_ROWS_ABOVE_HEADER + 1).rows, column):
            # If a space follows every delimiter in the header, it belongs to the delimiter.
            is_spaced = len(header.cells) > 1 and all(title.startswith(" ") for title in header.cells[1:])
            whole = reading(delimiter, is_spaced, _ROWS_TO_FIND_HEADER if column is None else MAX_ROWS)
            rows = [row for row in whole.rows if row.number >= header.number]
            if possible_headers(rows[:1], column):
                yield _table(source, delimiter, whole._replace(rows=rows))


def _reading(text: str, delimiter: str, is_spaced: bool, most_rows: int) -> _Reading:
    if delimiter == "|" and (rule := _markdown_rule(text)):
        return _Reading(list(islice(_markdown_rows(text, rule), most_rows)))
    quoted = _split(text, most_rows, delimiter=delimiter, skipinitialspace=is_spaced)
    if quoted.fault and text.startswith('"') and '\\"' in text:  # R puts a backslash before a quotation mark
        by_r = _split(text.replace('\\"', '""'), most_rows, delimiter=delimiter)
        if not by_r.fault:
            return by_r
    if delimiter == "\t" and '"' in text:
        return _quoted_or_plain(text, quoted, _split(text, most_rows, delimiter=delimiter, quoting=csv.QUOTE_NONE))
    return quoted


def _quoted_or_plain(text: str, quoted: _Reading, plain: _Reading) -> _Reading:
    """Tab-separated files are often written with no quoting, so that a quotation mark is just text."""
    if quoted.fault or (_lines_up(plain.rows) and _has_marks_that_are_text(text)):
        return plain
    if opened := _wholly_quoted_cells(plain.rows):
        if not all(_QUOTED_BY_EXCEL.fullmatch(cell) for _, cell in opened):
            return plain
        return quoted._replace(unquoted_line=next((line for line, cell in opened if cell != '""'), None))
    return quoted


def _markdown_rule(text: str) -> int | None:
    """The number of its line, which is straight under the first that has a bar."""
    above, _, rest = text.partition("|")
    lines = rest.split("\n", 2)
    return above.count("\n") + 2 if len(lines) > 1 and _MARKDOWN_RULE.fullmatch(lines[1]) else None


def _markdown_rows(text: str, rule: int) -> Iterator[Row]:
    """Such a table has no quoting, and its spaces only line the columns up."""
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip().replace("\\|", "|") for cell in _MARKDOWN_BAR.split(line)]
        if extent(cells) and number != rule:
            yield Row(number, cells)


def _lines_up(rows: list[Row]) -> bool:
    """Whether every line, from the first with a tab, has as many cells."""
    widths = [len(row.cells) for row in rows]
    first = next((place for place, width in enumerate(widths) if width > 1), None)
    return first is not None and len(set(widths[first:])) == 1


def _has_marks_that_are_text(text: str) -> bool:
    """A quotation that would swallow rows, or a mark that a program which quotes would have doubled."""
    return any("\n" in cell for cell in _QUOTED_TAB_CELL.findall(text)) or '"' in _QUOTED_TAB_CELL.sub("", text)


def _wholly_quoted_cells(rows: list[Row]) -> list[tuple[int, str]]:
    """With their lines. Empty if a program plainly did the quoting: of a title, a tab, a line end or another mark."""
    header = next((row for row in rows if len(row.cells) > 1), None)
    if not header or any(title.startswith('"') for title in header.cells):
        return []
    opened = [(row.number, cell) for row in rows for cell in row.cells if cell.startswith('"')]
    return opened if all(_QUOTED_WHOLE.fullmatch(cell) for _, cell in opened) else []


def _split(text: str, most_rows: int, **dialect: Any) -> _Reading:
    reader = csv.reader(io.StringIO(text, newline=None), strict=True, **dialect)
    rows: list[Row] = []
    # An empty line is no row, but "" is how a table of one column spells an empty cell.
    filled = (cells for cells in reader if cells == [""] or extent(cells))
    try:
        for cells in islice(filled, most_rows):
            rows.append(Row(reader.line_num - "".join(cells).count("\n"), cells))
    except csv.Error:
        line = rows[-1].number if rows else 0
        return _Reading(rows, f"a quotation mark is out of place after line {line}. Write it twice, in quotes.")
    return _Reading(rows)


def _table(source: Source, delimiter: str, reading: _Reading) -> Table:
    header, *rows = reading.rows
    titles, fault = [cell.strip() for cell in header.cells], reading.fault
    is_quoted_throughout = source.text.startswith('"')
    if (delimiter == "\t" or is_quoted_throughout) and _has_row_names(titles, rows):
        titles.insert(0, "row_name")
    if line := next((row.number for row in rows if any(map(str.strip, row.cells[len(titles) :]))), None):
        fault = f"line {line} has more cells than the header. Put quotes around text that holds {delimiter!r}."
    notes = []
    if (delimiter == "\t" or len(titles) == 1) and (line := _first_of_several_lines(rows)):
        notes.append(
            f"In {source.short_name}, quotation marks join line {line} and what follows into one item. "
            "If they are a part of the text, save the table as CSV from a spreadsheet, or score its lines."
        )
    if reading.unquoted_line:
        notes.append(
            f"In {source.short_name}, quotation marks around a whole cell, as on line {reading.unquoted_line}, were "
            'taken for the table\'s own. If they are a part of the text, write them three times: """Yes, now.""".'
        )
    return Table(titles, rows, "line", fault=fault, notes=tuple(notes))


def _has_row_names(titles: list[str], rows: list[Row]) -> bool:
    """R gives each row a name of its own, in a first column that has no title."""
    return (
        all(len(row.cells) == len(titles) + 1 for row in rows)
        and any(row.cells[-1].strip() for row in rows)
        and len({row.cells[0] for row in rows}) == len(rows)
    )


def _first_of_several_lines(rows: list[Row]) -> int | None:
    """Of a cell that may be rows run together: with several columns, it would hold their tabs."""
    for row in rows:
        if any("\n" in cell and ("\t" in cell or len(row.cells) == 1) for cell in row.cells):
            return row.number
    return None
