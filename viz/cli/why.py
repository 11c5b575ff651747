"""`tokenhue look-ahead`, `tokenhue fillings` and `tokenhue attribute`: questions about a saved reply or text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from typer import Argument, Option

import viz
from viz.cli import options
from viz.cli.messages import work_through
lazy from viz.analysis.why.attribution import Attributing
lazy from viz.analysis.why.look_ahead import LookingAhead
lazy from viz.analysis.why.places import spans_of
lazy from viz.backends.model import run_to_end
lazy from viz.cli.destination import Destination
lazy from viz.cli.inputs import read_input
lazy from viz.core.conversation import Conversation
lazy from viz.core.findings import Finding
lazy from viz.core.results import traces_in
lazy from viz.core.trace import Trace
lazy from viz.exports import export
lazy from viz.readers.saved import MAX_SAVED_BYTES, parse
lazy from viz.render.findings import rows_of, terminal_lines
lazy from viz.render.spreadsheet import rows_to_csv


@dataclass(frozen=True, kw_only=True)
class Selection(options.Loading):
    text: Annotated[str, Argument(metavar="TEXT", help="A word or a phrase of the reply or the scored text.")]
    file: Annotated[str, Argument(help="JSON from generate, score or the app; - reads standard input.")] = "-"
    model: Annotated[str | None, Option("--model", help="A hub id or a folder.", show_default="the file's")] = None
    occurrence: Annotated[int, Option(min=1, help="Which place is meant, if TEXT stands in several.")] = 1
    form: options.Format = None
    output: options.OutputFile = None


class _Place:
    """The selected tokens, with the model that made them."""

    def __init__(self, selection: Selection) -> None:
        self.destination = Destination.checked(selection.form, selection.output, [selection.file])
        self.trace, self.start, self.end = _find(selection)
        if self.trace.server and not selection.server:
            raise viz.InputError(f"These numbers are from a server ({self.trace.server}). Name it with --server.")
        dtype = selection.dtype
        if dtype == "auto" and not selection.server:
            arithmetic = str(self.trace.arithmetic)
            dtype = next((name for name in ("bfloat16", "float16") if arithmetic.startswith(name)), dtype)
        self.model = replace(selection, model=selection.model or self.trace.model, dtype=dtype).load()

    def write(self, finding: Finding) -> None:
        self.destination.write(self.parts(finding))

    def parts(self, finding: Finding) -> Iterator[str]:
        """JSON and HTML are the whole trace, with this finding added."""
        if self.destination.form == "terminal":
            return terminal_lines(self.trace, finding)
        if self.destination.form == "csv":
            return rows_to_csv(rows_of(self.trace, finding))
        return export([self.trace.with_findings(finding)], self.destination.form)


def _find(selection: Selection) -> tuple[Trace, int, int]:
    document = parse(read_input(selection.file, None, MAX_SAVED_BYTES), selection.file)
    traces = traces_in(document)
    # A message that was never scored has no model.
    places = [(trace, *span) for trace in traces if trace.model for span in spans_of(trace, selection.text)]
    if len(places) < selection.occurrence:
        found = f"stands only {len(places)} time{'s' if len(places) > 1 else ''} in" if places else "isn't in"
        raise viz.InputError(f"“{selection.text}” {found} the replies or scored texts of this file.")
    trace, start, end = places[selection.occurrence - 1]
    if isinstance(document, Conversation):
        trace = document.with_prompt(document.path(document.leaf)[traces.index(trace)], trace)
    return trace, start, end


def look_ahead(
    selection: Selection, tokens: Annotated[int, Option(min=1, help="How far each row goes on.")] = 8
) -> None:
    """Show where each alternative to the first token of TEXT leads."""
    place = _Place(selection)
    looking = LookingAhead(place.model, place.trace, place.start, tokens)
    run_to_end(looking.work)
    place.write(looking.finding)


def fillings(selection: Selection, top: Annotated[int, Option(min=1, help="How many to list.")] = 8) -> None:
    """List what else TEXT could have been, with the probability of each."""
    place = _Place(selection)
    place.write(place.model.fillings(place.trace, place.start, place.end, top))


def attribute(
    selection: Selection,
    exact: Annotated[bool, Option("--exact", help="Really remove every sentence. It is slow.")] = False,
) -> None:
    """List the earlier sentences that TEXT depends on."""
    place = _Place(selection)
    attributing = Attributing(place.model, place.trace, place.start, place.end)
    work = attributing.measure_all() if exact else attributing.measure_strongest()
    try:
        work_through(work, "measuring", lambda: attributing.share_done)
    except BaseException:
        if (found := attributing.finding).sources:
            place.destination.write_partial(place.parts(found), f"{len(found.sources):,} sentences were measured")
        raise
    place.write(attributing.finding)
