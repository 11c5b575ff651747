"""Draws a single text or comparison while it is being worked out."""

from viz.analysis.audit.results import remarks_for
from viz.core.comparison import Comparison
from viz.core.results import Result
from viz.core.trace import Trace
from viz.render.body import LiveBody
from viz.render.passage import open_passage
from viz.render.spans import Spans
from viz.ui.job import Job
from viz.ui.patches import Replace, Tokens
from viz.ui.results import OpenResult

GROWTH = 2  # what can't be added to is drawn again when it has grown by this factor, which keeps the total linear


class Growth:
    def __init__(self, job: Job, result: OpenResult) -> None:
        self._job, self._result = job, result
        self._body: LiveBody | None = None
        self._drawn_share = 0.0

    def draw(self, item: Result | None, share: float = 0) -> None:
        self._result.growing = None if self._result.length else item
        if isinstance(item, Trace):
            self._add_tokens(item)
        elif isinstance(item, Comparison) and self._drawn_share * GROWTH < share < 1 / GROWTH:
            self._drawn_share = share
            self._job.draw(Replace(self._result.html(0)))

    def _add_tokens(self, trace: Trace) -> None:
        key = f"{self._result.key}/0/0"
        if not self._body:
            self._body = LiveBody(Spans((), remarks_for(trace.revision)), markdown=False)
            self._job.draw(Replace(open_passage(key)))
        if change := self._body.update(trace.tokens):
            self._job.draw(Tokens({key: change}))
