"""The Compare tab."""

from contextlib import suppress

from viz.analysis.comparing import Comparing, typed_contexts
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
    models = [job.model(side.model) for side in (form.a, form.b)]
    contexts = typed_contexts(models, [(side.context, side.system) for side in (form.a, form.b)], raw=form.raw)
    comparing = Comparing(text, models, contexts, form.bos, form.alternatives)
    for scoring in comparing.sides:
        form.check_work(scoring)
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
        job.run(comparing.work, update)
    draw()
