"""Where a command's result goes, and in what form. It is checked before the work, so that none is wasted."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from viz.cli.messages import tell
from viz.core.comparison import Comparison
from viz.core.errors import InputError
from viz.disk import write_text
from viz.readers.saved import Document
from viz.render.exports import FORMATS, export
from viz.render.spreadsheet import to_csv
from viz.render.tables import Table, table
from viz.render.terminal import Terminal, columns

_NOTES_SHOWN = 5


def chosen_format(form: str | None, path: Path | None, formats: Mapping[str, str], inputs: Iterable[str] = ()) -> str:
    if path:
        if path.is_dir() or not (path.exists() or os.access(path.parent, os.W_OK)):
            raise InputError(f"{path} can't be written. Give --output a file's name, in a folder that exists.")
        if path.is_file() and any(Path(name).exists() and path.samefile(name) for name in inputs):
            raise InputError(f"{path} is also an input, and would be overwritten. Give --output another name.")
    return form or (formats.get(path.suffix.lower()) if path else None) or "terminal"


def deliver(parts: Iterable[str], path: Path | None, *, for_people: bool) -> None:
    """Data is UTF-8 whatever the locale; text for people is in the terminal's encoding."""
    if path:
        write_text(path, parts)
        return
    encoding = sys.stdout.encoding if for_people else "utf-8"
    sys.stdout.buffer.writelines(part.encode(encoding, "replace") for part in parts)
    sys.stdout.buffer.flush()


@dataclass
class Output:
    form: str
    path: Path | None
    by: str | None
    space_correction: bool
    terminal: Terminal

    @staticmethod
    def checked(
        form: str | None,
        path: Path | None,
        by: str | None = None,
        space_correction: bool = False,
        scale: str = "probability",
        safe_colours: bool = False,
        inputs: Iterable[str] = (),
    ) -> "Output":
        form = chosen_format(form, path, FORMATS, inputs)
        if by and form == "html":
            raise InputError("--by makes a table. Use it with --format terminal, csv or json.")
        table([], by or "token", space_correction=space_correction)
        console = Console(color_system=None) if path else Console()
        return Output(form, path, by, space_correction, Terminal(console, scale, safe=safe_colours))

    def write(self, document: Document) -> None:
        if not self.by:
            parts = self.terminal.document(document) if self.form == "terminal" else export(document, self.form)
        else:
            found = table(document, self.by, space_correction=self.space_correction)
            parts = {"terminal": columns, "csv": to_csv, "json": _json_lines}[self.form](found)
        deliver(parts, self.path, for_people=self.form == "terminal")
        tell_notes(document)


def _json_lines(found: Table) -> Iterator[str]:
    return (json.dumps({name: row.get(name) for name in found.columns}) + "\n" for row in found.rows)


def tell_notes(document: Document) -> None:
    traces = [document.a, document.b] if isinstance(document, Comparison) else document
    notes: dict[str, str] = {}
    for trace in traces if isinstance(traces, list) else traces.traces():
        source = next((f"{name} {value}: " for name, value in trace.labels.items() if name in ("file", "item")), "")
        inexact = [f"Computed in {trace.arithmetic}."] if trace.arithmetic not in (None, "float32") else []
        for note in (*trace.notes, *inexact):
            notes.setdefault(note, source)
    for note, source in list(notes.items())[:_NOTES_SHOWN]:
        tell(f"Note: {source}{note}")
    if len(notes) > _NOTES_SHOWN:
        tell(f"There are {len(notes) - _NOTES_SHOWN} more notes; --format json has them all.")
