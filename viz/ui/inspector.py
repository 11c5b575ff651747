"""The inspector: one step's full distribution, what the sampler makes of it, and the exact prompt."""

import math
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from viz.backends.model import Model
from viz.core.errors import InputError
from viz.core.settings import Settings
from viz.core.step import Step
from viz.core.trace import Candidate, Trace
from viz.render.assets import render
from viz.ui.forms import Form, Name
from viz.ui.jobs import Job
from viz.ui.routing import App, Routes

routes = Routes("inspector")

MAX_ROWS = 100


class OnPassage(Form):
    key: Name
    may_load: bool = False


class Inspect(OnPassage):
    index: int = Field(ge=0)
    rows: int = Field(default=10, ge=1, le=MAX_ROWS)
    search: Name = ""
    sampler: dict[str, Any] = Field(default_factory=dict)  # what differs from the trace's own settings


@routes.job
def inspect(app: App, job: Job, form: Inspect) -> None:
    trace = app.trace(job.visitor, form.key)
    if form.index > len(trace.tokens):
        raise InputError(f"There is no token {form.index}.")
    chosen = trace.tokens[form.index] if form.index < len(trace.tokens) else None
    settings = Settings.checked(trace.sampling | form.sampler | {"stop": ()})
    view = {"trace": trace, "index": form.index, "chosen": chosen, "search": form.search}
    if chosen and (trace.server or not chosen.top or not (form.may_load or app.models.loaded(trace.model))):
        rows = [(chosen.rank if entry is chosen else place, entry) for place, entry in enumerate(chosen.listed, 1)]
        html = render(
            "app/inspection.html", **view, rows=rows, tail=_recorded_tail(chosen.top), step=None, listed=len(chosen.top)
        )
    else:
        model = job.model(trace.model, may_load=form.may_load)
        step = _step(app, job, model, trace, form.index).under(settings)
        top = step.top(form.rows)
        outsider = [step.candidate(chosen.id)] if chosen and chosen.id is not None else []
        outsider = [entry for entry in outsider if entry not in top]
        html = render(
            "app/inspection.html",
            **view,
            rows=_ranked(step, [*top, *outsider]),
            tail=step.tail_logprob(top),
            found=_ranked(step, step.search(form.search) if form.search else ()),
            step=step,
            is_same_model=model.produced(trace),
            listed=len(top),
        )
    job.send("inspection", html=html, settings=settings.to_dict())


def _step(app: App, job: Job, model: Model, trace: Trace, index: int) -> Step:
    """Kept, so that moving a slider doesn't run the model again."""
    key = (model.name, model.revision, trace.context_ids, tuple(trace.ids[:index]))
    step: Step = app.steps.get(job.visitor, key) or job.run(model.start_inspecting(trace, index))
    app.steps.put(job.visitor, key, step)
    return step


def _ranked(step: Step, candidates: Sequence[Candidate]) -> list[tuple[int, Candidate]]:
    return [(step.rank(candidate.id), candidate) for candidate in candidates if candidate.id is not None]


def _recorded_tail(top: Sequence[Candidate]) -> float | None:
    left = 1 - sum(candidate.probability or 0 for candidate in top)
    return math.log(left) if top and left > 1e-6 else None  # below that, rounding is all that's left


@routes.job
def prompt(app: App, job: Job, form: OnPassage) -> None:
    trace = app.trace(job.visitor, form.key)
    tokens = job.model(trace.model, may_load=form.may_load).describe(trace.context_ids)
    job.send("prompt", html=render("app/prompt.html", trace=trace, tokens=tokens))
