"""The Compare tab."""

from contextlib import suppress

from viz.backends.comparing import Comparing
from viz.ui.forms import Form, Name, Scored, Text
from viz.ui.jobs import Job, Stopped
from viz.ui.results import Result
from viz.ui.routing import App, Routes

routes = Routes("compare")

_GROWTH = 2  # a comparison in progress is drawn again when it has grown by this factor, which keeps the total linear


class Side(Form):
    model: Name
    system: Text = ""
    context: Text = ""


class Compare(Scored):
    a: Side
    b: Side


@routes.job
def run(app: App, job: Job, form: Compare) -> None:
    text = form.source.read()
    sides = [(job.model(side.model), side) for side in (form.a, form.b)]
    contexts = [model.as_context(side.context, side.system, raw=form.raw) for model, side in sides]
    comparing = Comparing(text, [model for model, _ in sides], contexts, form.bos, form.alternatives)
    result, drawn = Result(comparing.result), 0.0

    def draw() -> None:
        result.document = comparing.result
        job.send("result", **app.results.keep(job.visitor, result).event())

    def update() -> None:
        nonlocal drawn
        if drawn * _GROWTH < comparing.share_done < 1 / _GROWTH:
            drawn = comparing.share_done
            draw()
        job.send("progress", share=comparing.share_done)

    with suppress(Stopped):
        job.run(comparing.turns, update)
    draw()
