"""Routes that every tab uses: stopping a job, and loading a model."""

from typing import Any

from viz.ui.forms import Form, Name
from viz.ui.jobs import Job
from viz.ui.routing import App, Routes

routes = Routes("control")


class Stop(Form):
    job: Name


class Load(Form):
    model: Name


@routes.call
def stop(app: App, visitor: str, form: Stop) -> dict[str, Any]:
    app.jobs.stop(visitor, form.job)
    return {}


@routes.job
def load(app: App, job: Job, form: Load) -> None:
    job.model(form.model)
