"""`tokenhue audit`"""

from typing import Annotated, Literal

from typer import Option

import viz
from viz.cli import options
from viz.cli.messages import progress, tell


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
    from viz.analysis.audit.report import NEEDS_WEIGHTS
    from viz.cli.output import chosen_format, deliver
    from viz.render.audit import export
    from viz.render.exports import FORMATS

    if server:
        raise viz.ModelError(NEEDS_WEIGHTS)
    chosen = chosen_format(form, output, FORMATS | {".md": "markdown"})
    from viz.analysis.audit.indicators import parse_ids
    from viz.analysis.audit.running import audit_vocabulary

    with progress() as report_progress:
        report = audit_vocabulary(
            model or options.DEFAULT_MODEL,
            top=top,
            reference_ids=parse_ids(reference_ids) if reference_ids else None,
            progress=report_progress,
            revision=revision,
            device=device,
            dtype=dtype,
        )
    deliver(export(report, chosen), output, for_people=chosen == "terminal")
    if report.trusted is False and (output or chosen != "terminal"):
        tell("Note: the model can't repeat well-trained tokens either, so these verdicts can't be trusted.")
