"""The Text tab: scoring a text or a list of items, and continuing a text."""

from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Literal

from viz.analysis.branching import continue_text
from viz.backends.model import Scoring
from viz.core.reply import Generation
from viz.readers.items import Item, parse_items
from viz.render.body import LiveBody
from viz.render.passage import open_passage
from viz.render.spans import Spans
from viz.ui.forms import Forcing, Name, Sampled, Scored, Text
from viz.ui.jobs import Job, Stopped
from viz.ui.results import Result
from viz.ui.routing import App, Routes

routes = Routes("text")


class Score(Scored):
    model: Name
    split: Literal["whole", "lines", "column"] = "whole"
    column: Name = ""
    context: Text = ""


class Continue(Sampled, Forcing):
    key: Name


@routes.job
def score(app: App, job: Job, form: Score) -> None:
    text = form.source.read()
    items = [Item(text, {})]
    if form.split != "whole":
        items = parse_items(text, form.source.name, form.column if form.split == "column" else None)
    model = job.model(form.model)
    context = model.as_context(form.context, raw=form.raw)
    scoring = model.start_scoring(items, context, form.bos, alternatives=form.alternatives)
    form.check_work(scoring)
    if form.split == "whole":
        _fill_in(app, job, scoring, lambda: scoring.share_done)
    else:
        _list_items(app, job, scoring)


@routes.job
def continue_(app: App, job: Job, form: Continue) -> None:
    """The result is a new one, so the page can go back to the original."""
    trace = app.trace(job.visitor, form.key)
    model = job.model(trace.model, may_load=form.may_load)
    _fill_in(app, job, continue_text(model, trace, form.keep, form.forced(trace), form.options()), lambda: None)


def _fill_in(app: App, job: Job, generation: Generation, share_done: Callable[[], float | None]) -> None:
    reply = generation.replies[0]
    result, body = (
        app.results.keep(job.visitor, Result([reply.trace])),
        LiveBody(Spans.of(reply.metadata), markdown=False),
    )
    job.send("result", **result.event(open_passage(result.key(0))))

    def update() -> None:
        result.document = [reply.trace]
        if change := body.update(reply.tokens):
            job.send("tokens", updates={result.key(0): change})
        job.send("progress", share=share_done())

    try:
        job.finish(generation, update)
    finally:
        result.document = [reply.trace]
        job.send("result", **app.results.keep(job.visitor, result).event())


def _list_items(app: App, job: Job, scoring: Scoring) -> None:
    result = app.results.keep(job.visitor, Result([]))
    job.send("result", **result.event())

    def update() -> None:
        shown = len(result.traces)
        result.traces.extend(reply.trace for reply in takewhile(lambda reply: reply.finish, scoring.replies[shown:]))
        job.send("more", html=result.html(shown) if len(result.traces) > shown else "")
        job.send("progress", share=scoring.share_done)

    try:
        with suppress(Stopped):
            job.run(scoring.work, update)
    finally:
        update()
        if len(result.traces) < len(scoring.replies):
            job.send("warning", message=f"Only {len(result.traces):,} of {len(scoring.replies):,} items were scored.")
        app.results.keep(job.visitor, result)
