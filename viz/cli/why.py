"""`tokenhue look-ahead`, `tokenhue fillings` and `tokenhue attribute`: questions about a saved reply or text."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

import viz
from viz.cli import options
from viz.cli.messages import work_through
lazy from viz.analysis.why.attribution import Attributing
lazy from viz.analysis.why.look_ahead import LookingAhead
lazy from viz.analysis.why.places import spans_of
lazy from viz.backends.model import Model, run_to_end
lazy from viz.cli.destination import Destination
lazy from viz.core.conversation import Conversation
lazy from viz.core.findings import Finding
lazy from viz.core.results import traces_in
lazy from viz.core.trace import Trace
lazy from viz.exports import FORMATS, export
lazy from viz.readers.saved import MAX_SAVED_BYTES, parse
lazy from viz.render.findings import rows_of, terminal_lines
lazy from viz.render.spreadsheet import rows_to_csv

Selected = Annotated[str, Argument(metavar="TEXT", help="A word or a phrase of the reply or the scored text.")]
File = Annotated[str, Argument(help="JSON from generate, score or the app; - reads standard input.")]
Occurrence = Annotated[int, Option(min=1, help="Which place is meant, if TEXT stands in several.")]
OwnModel = Annotated[str | None, Option("--model", help="A hub id or a folder.", show_default="the file's")]


class _Place:
    """No dataclass, which would import the types of its fields before --help could answer."""

    def __init__(self, trace: Trace, start: int, end: int, model: Model, destination: Destination) -> None:
        self.trace, self.start, self.end = trace, start, end
        self.model, self.destination = model, destination

    def write(self, finding: Finding) -> None:
        self.destination.write(self.parts(finding))

    def parts(self, finding: Finding) -> Iterator[str]:
        """JSON and HTML are the whole trace, with this finding added."""
        if self.destination.form == "terminal":
            return terminal_lines(self.trace, finding)
        if self.destination.form == "csv":
            return rows_to_csv(rows_of(self.trace, finding))
        return export([self.trace.with_findings(finding)], self.destination.form)


def _place(
    text: Selected,
    file: File = options.STANDARD_INPUT,
    occurrence: Occurrence = 1,
    model: OwnModel = None,
    server: options.Server = None,
    extra_body: options.ExtraBody = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    revision: options.Revision = None,
    form: options.Format = None,
    output: options.OutputFile = None,
) -> _Place:
    destination = Destination.checked(form, output, FORMATS, [file])
    document = parse(options.read_input(file, None, MAX_SAVED_BYTES), file)
    traces = traces_in(document)
    # A message that was never scored has no model.
    places = [(trace, *span) for trace in traces if trace.model for span in spans_of(trace, text)]
    if len(places) < occurrence:
        found = f"stands only {len(places)} time{'s' if len(places) > 1 else ''} in" if places else "isn't in"
        raise viz.InputError(f"“{text}” {found} the replies or scored texts of this file.")
    trace, start, end = places[occurrence - 1]
    if isinstance(document, Conversation):
        trace = document.with_prompt(document.path(document.leaf)[traces.index(trace)], trace)
    if trace.server and not server:
        raise viz.InputError(f"These numbers are from a server ({trace.server}). Name it with --server.")
    if dtype == "auto" and not server:
        dtype = next((name for name in ("bfloat16", "float16") if str(trace.arithmetic).startswith(name)), dtype)
    loaded = options.load_model(model or trace.model, server, extra_body, device, dtype, revision)
    return _Place(trace, start, end, loaded, destination)


def _about_a_place(question: Callable[..., None]) -> Callable[..., None]:
    """As a command, it takes the arguments of `_place` in place of its first."""
    _, *own = inspect.signature(question).parameters.values()
    shared = inspect.signature(_place).parameters

    @wraps(question)
    def command(**given: Any) -> None:
        question(_place(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@_about_a_place
def look_ahead(place: _Place, tokens: Annotated[int, Option(min=1, help="How far each row goes on.")] = 8) -> None:
    """Show where each alternative to the first token of TEXT leads."""
    looking = LookingAhead(place.model, place.trace, place.start, tokens)
    run_to_end(looking.work)
    place.write(looking.finding)


@_about_a_place
def fillings(place: _Place, top: Annotated[int, Option(min=1, help="How many to list.")] = 8) -> None:
    """List what else TEXT could have been, with the probability of each."""
    place.write(place.model.fillings(place.trace, place.start, place.end, top))


@_about_a_place
def attribute(
    place: _Place, exact: Annotated[bool, Option("--exact", help="Really remove every sentence. It is slow.")] = False
) -> None:
    """List the earlier sentences that TEXT depends on."""
    attributing = Attributing(place.model, place.trace, place.start, place.end)
    work = attributing.measure_all() if exact else attributing.measure_strongest()
    try:
        work_through(work, "measuring", lambda: attributing.share_done)
    except BaseException:
        if (found := attributing.finding).sources:
            place.destination.write_partial(place.parts(found), f"{len(found.sources):,} sentences were measured")
        raise
    place.write(attributing.finding)
