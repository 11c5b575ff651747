"""Traces and comparisons in the form that a command was asked for, with their notes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from viz.cli.destination import Destination
from viz.cli.messages import tell
from viz.core.comparison import Comparison
from viz.core.errors import InputError, name_of_text
from viz.core.words import word_notes
from viz.readers.saved import Document
from viz.render.exports import FORMATS, export, traces_in
from viz.render.spreadsheet import to_csv
from viz.render.tables import Table, table
from viz.render.terminal import Terminal, captioned_columns

_NOTES_SHOWN = 10


@dataclass
class Output:
    destination: Destination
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
        destination = Destination.checked(form, path, FORMATS, inputs)
        if by and destination.form == "html":
            raise InputError("--by makes a table. Use it with --format terminal, csv or json.")
        console = Console(color_system=None) if path else Console()
        output = Output(destination, by, space_correction, Terminal(console, scale, safe=safe_colours))
        output.check([])
        return output

    @property
    def is_for_the_screen(self) -> bool:
        """Coloured text on standard output, not a file or a table."""
        return self.destination == Destination("terminal", None) and not self.by

    def check(self, document: Document) -> None:
        """Refuses options that can't apply to a document like this one, before it is worked out."""
        next(table(document, self.by or "token", space_correction=self.space_correction).rows, None)

    def write(self, document: Document) -> None:
        self.destination.write(self._parts(document))
        self.tell_notes(document)

    def write_partial(self, document: Document, extent: str) -> None:
        if any(trace.tokens for trace in traces_in(document)):
            self.destination.write_partial(self._parts(document), extent)

    def _parts(self, document: Document) -> Iterator[str]:
        form = self.destination.form
        if not self.by:
            return self.terminal.document(document) if form == "terminal" else export(document, form)
        found = table(document, self.by, space_correction=self.space_correction)
        if form == "terminal":
            return captioned_columns(found)
        return to_csv(found) if form == "csv" else _json_lines(found)

    def tell_notes(self, document: Document) -> None:
        """Each note once. One that only a single text has is given that text's name."""
        holders: dict[str, list[str]] = {}
        for trace in traces_in(document):
            notes = [*trace.notes, *word_notes(trace)] if self.by == "word" else list(trace.notes)
            if trace.arithmetic not in (None, "float32"):
                notes.append(f"Computed in {trace.arithmetic}.")
            if trace.device_note:
                notes.append(trace.device_note)
            for note in notes:
                holders.setdefault(note, []).append(name_of_text(trace.labels))
        lines = [f"{names[0]}: {note}" if len(names) == 1 and names[0] else note for note, names in holders.items()]
        if isinstance(document, Comparison) and not self.is_for_the_screen:
            tell(document.verdict)
            lines = [*document.notes, *lines]
        for line in lines[:_NOTES_SHOWN]:
            tell(f"Note: {line}")
        if len(lines) > _NOTES_SHOWN:
            tell(f"There are {len(lines) - _NOTES_SHOWN:,} more notes; --format json has them all.")


def _json_lines(found: Table) -> Iterator[str]:
    return (json.dumps({name: row.get(name) for name in found.columns}) + "\n" for row in found.rows)
