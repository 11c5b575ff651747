"""The Vocabulary tab. The audit is imported when it is first run, as it brings in torch."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import Field
from starlette.responses import Response

from viz.analysis.audit.report import NEEDS_WEIGHTS, Report
from viz.backends.model import Model
from viz.core.errors import InputError, ModelError
from viz.render import audit as rendering
from viz.render.assets import render
from viz.render.passage import passage
from viz.ui.forms import Form, Name
from viz.ui.jobs import Job, Stopped
from viz.ui.routing import App, Routes

routes = Routes("vocabulary")

_REPEAT_TOKENS, _PROMPT_END = 8, 14


class Audit(Form):
    model: Name
    top: int | None = Field(default=None, ge=0)
    reference_ids: Name = ""


class Repeat(Form):
    model: Name
    token: int


class Download(Form):
    model: Name
    format: Literal["html", "markdown", "json", "csv"]


def _local_model(job: Job, name: str) -> Model:
    if (model := job.model(name)).server:
        raise ModelError(NEEDS_WEIGHTS)
    return model


@routes.job
def audit(app: App, job: Job, form: Audit) -> None:
    model = _local_model(job, form.model)
    from viz.analysis.audit import indicators, running

    job.send("progress", share=None)
    reference_ids = indicators.parse_ids(form.reference_ids) if form.reference_ids.strip() else None
    work = running.Audit.of(model, form.top, reference_ids, None)
    app.reports.put(job.visitor, form.model, work.report)
    job.send("report", html=rendering.content(work.report, in_app=True, is_running=bool(work.chosen)))
    sent = 0

    def update() -> None:
        nonlocal sent
        tested = [token for token in work.chosen[sent:] if token.max_prob is not None]
        sent += len(tested)
        job.send("verdicts", verdicts=[[token.id, rendering.verdict(token), token.verified] for token in tested])
        job.send("progress", share=work.share_done)

    if work.chosen:
        with suppress(Stopped):
            job.run(work.verify(), update)
        job.send("report", html=rendering.content(work.report, in_app=True))


@routes.job
def repeat(app: App, job: Job, form: Repeat) -> None:
    """The model's greedy answer to each of the audit's prompts."""
    model = _local_model(job, form.model)
    from viz.analysis.audit.verification import prompts_for

    attempts: list[dict[str, Any]] = []
    for name, ids in prompts_for(model, form.token).items():
        generation = model.start(ids, max_tokens=_REPEAT_TOKENS, temperature=0)
        job.run(generation.work)
        ending = "".join(token.text for token in model.describe(ids)[-_PROMPT_END:])
        attempts.append({"name": name, "ending": ending, "passage": passage(generation.traces[0], brief=True)})
    job.send("repeat", html=render("app/repeat.html", attempts=attempts))


@routes.call
def download(app: App, visitor: str, form: Download) -> Response:
    report: Report | None = app.reports.get(visitor, form.model)
    if not report:
        raise InputError("That report is no longer in memory. Run the audit again: its verdicts are kept.")
    return Response("".join(rendering.export(report, form.format)), media_type="application/octet-stream")
