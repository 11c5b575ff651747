"""`tokenhue audit`"""

from typing import Annotated, Literal

from typer import Option

import viz
from viz.cli import options
from viz.cli.messages import progress, tell
lazy from viz.analysis.audit.indicators import parse_ids
lazy from viz.analysis.audit.report import NEEDS_WEIGHTS
lazy from viz.analysis.audit.running import Audit
lazy from viz.cli.destination import Destination
lazy from viz.exports import FORMATS
lazy from viz.render.audit import export


def audit(
    model: options.ModelName = None,
    top: Annotated[
        int | None, Option(min=0, help="Verify only this many of the most suspect; 0, none.", show_default="all")
    ] = None,
    reference_ids: Annotated[
        str | None, Option(help="Tokens known to be unused, such as 177-187.", show_default="chosen for the model")
    ] = None,
    server: Annotated[str | None, Option(hidden=True)] = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    revision: options.Revision = None,
    form: Annotated[
        Literal["terminal", "json", "csv", "html", "markdown"] | None,
        Option("--format", show_default="by the ending of --output, else terminal"),
    ] = None,
    output: options.OutputFile = None,
) -> None:
    """Find the tokens that a model hardly saw in training. An interrupted audit resumes."""
    if server:
        raise viz.ModelError(NEEDS_WEIGHTS)
    destination = Destination.checked(form, output, formats=FORMATS | {".md": "markdown"})
    name, ids = model or options.DEFAULT_MODEL, parse_ids(reference_ids) if reference_ids else None
    with progress() as report_progress:
        work = Audit(name, top, ids, report_progress, revision=revision, device=device, dtype=dtype)
        try:
            for _ in work.verify():
                report_progress("verifying", work.share_done)
        except BaseException:
            if output:
                extent = f"{work.share_done:.0%} of the candidates were tested, and the same command will go on"
                destination.write_partial(export(work.report, destination.form), extent)
            raise
    destination.write(export(work.report, destination.form))
    if work.report.trusted is False and (output or destination.form != "terminal"):
        tell("Note: the model can't repeat well-trained tokens either, so these verdicts can't be trusted.")
