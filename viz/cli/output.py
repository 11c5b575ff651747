"""Results in the form that a command was asked for, with their notes and their overview."""

import json
from collections.abc import Iterable, Iterator

from rich.console import Console

from viz.cli.destination import Destination
from viz.cli.messages import show, tell
from viz.cli.options import Colours, Writing
from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError, name_of_text
from viz.core.fields import fields_of
from viz.core.results import Document, Result, is_judged, results_in, traces_in, traces_of
from viz.core.tallies import Tally
from viz.core.trace import Trace
from viz.core.words import word_notes
from viz.exports import export
from viz.render.overview import overview
from viz.render.tables import Outline, Table, table
from viz.render.terminal import Terminal, captioned_columns, overview_lines

_NOTES_SHOWN = 10


class Output:
    def __init__(
        self,
        writing: Writing,
        inputs: Iterable[str | None] | None,
        colours: Colours | None = None,
        *,
        space_correction: bool = False,
        group_by: str | None = None,
    ) -> None:
        """It refuses options that can't go together, before any work is done."""
        self.destination = Destination.checked(writing.form, writing.output, inputs or ())
        self.by, self._space_correction = writing.by, space_correction
        if self.by and self.destination.form == "html":
            raise InputError("--by makes a table. Use it with --format terminal, csv or json.")
        table([], self.by or "token", space_correction=space_correction)  # which refuses a correction without words
        console = Console(color_system=None) if writing.output else Console()
        colours = colours or Colours()
        self.terminal = Terminal(console, colours.scale, safe=colours.safe_colours)
        self.tally = Tally(group_by)
        self._notes: dict[str, str] = {}  # each with the name of its text, if only one has it
        self._has_more_notes = self._is_judged = False

    @property
    def is_for_the_screen(self) -> bool:
        """Coloured text on standard output, not a file or a table."""
        return self.destination == Destination("terminal", None) and not self.by

    def write(self, document: Document, outline: Outline | None = None) -> None:
        for result in results_in(document):
            self.observe(result)
        self.destination.write(self.parts(document, outline))
        if isinstance(document, Comparison):
            if not self.is_for_the_screen:
                tell(document.verdict)
                self._notes = dict.fromkeys(document.notes, "") | self._notes
        elif not isinstance(document, Conversation):
            self.tell_overview()
        self.tell_notes()

    def write_partial(self, document: Document, extent: str) -> None:
        if any(trace.tokens for trace in traces_in(document)):
            self.destination.write_partial(self.parts(document), extent)

    def parts(self, document: Document, outline: Outline | None = None) -> Iterator[str]:
        form, corrected = self.destination.form, self._space_correction
        if form == "terminal" and not self.by:
            yield from self.terminal.document(document, outline)
        elif form in ("html", "csv") or not self.by:
            group_by = self.tally.choices.group_by
            yield from export(document, form, self.by, space_correction=corrected, outline=outline, group_by=group_by)
        else:
            found = table(document, self.by, space_correction=corrected, outline=outline)
            yield from captioned_columns(found) if form == "terminal" else _json_lines(found)

    def observe(self, result: Result) -> None:
        """Gathers its notes, and its share of the overview."""
        self._is_judged = is_judged(result)
        self.tally.add(result)
        traces = traces_of(result)
        for note in dict.fromkeys(note for trace in traces for note in self._notes_on(trace)):
            if note in self._notes:
                self._notes[note] = ""
            elif len(self._notes) < _NOTES_SHOWN:
                self._notes[note] = name_of_text(traces[0].labels)
            else:
                self._has_more_notes = True

    def _notes_on(self, trace: Trace) -> Iterator[str]:
        yield from trace.notes
        if self.by == "word":
            yield from word_notes(trace)
        if self.by == "field" and not next(fields_of(trace), None):
            yield "There is no JSON object or array in this text, so it has no rows."
        if trace.arithmetic not in (None, "float32"):
            yield f"Computed in {trace.arithmetic}."
        if trace.device_note:
            yield trace.device_note

    def tell_overview(self, *, even_of_one: bool = False) -> None:
        """After coloured text, or on standard error. A single item's own figures say it all."""
        count = self.tally.losses.items + self.tally.choices.items + self.tally.drift.items
        if self._is_judged and (count > 1 or even_of_one or (self.tally.choices.items and not self.is_for_the_screen)):
            write = self.destination.write if self.is_for_the_screen else show
            write(["\n", *overview_lines(overview(self.tally))])

    def tell_notes(self) -> None:
        for note, name in self._notes.items():
            tell(f"Note: {name}: {note}" if name else f"Note: {note}")
        if self._has_more_notes:
            tell("There are more notes; --format json has them all.")


def _json_lines(found: Table) -> Iterator[str]:
    return (json.dumps({name: row.get(name) for name in found.columns}) + "\n" for row in found.rows)
