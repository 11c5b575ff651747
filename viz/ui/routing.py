"""What the routes share: the app's state, and the way a plain function becomes a route."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from viz.analysis.audit.report import Report
from viz.core.errors import InputError, TokenhueError, explaining_invalid
from viz.core.step import Step
from viz.core.trace import Trace
from viz.store.library import Library
from viz.ui.forms import Form
from viz.ui.jobs import Job, Jobs
from viz.ui.models import Models
from viz.ui.recent import Recent
from viz.ui.results import KEY_PREFIX, Results

Handler = TypeVar("Handler", bound=Callable[..., Any])


@dataclass
class App:
    models: Models
    library: Library
    jobs: Jobs
    steps: Recent[Step] = field(default_factory=lambda: Recent(32))
    results: Results = field(default_factory=Results)
    reports: Recent[Report] = field(default_factory=lambda: Recent(4))

    def trace(self, visitor: str, key: str) -> Trace:
        """The trace behind a passage in the page."""
        holder, _, place = key.partition("/")
        if holder.startswith(KEY_PREFIX):
            traces = self.results.find(visitor, holder).traces
            trace = traces[int(place)] if place.isdecimal() and int(place) < len(traces) else None
        else:
            trace = self.library.open(visitor, holder).turn(place).trace
        if not trace:
            raise InputError("That text has no numbers.")
        return trace


class Routes(list[Route]):
    """Each route is a POST, named after its function, whose `form` parameter says what the body must be."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def call(self, handler: Handler) -> Handler:
        """For `handler(app, visitor, form)`, which returns JSON data or a response."""

        async def respond(request: Request, app: App, form: Form) -> Response:
            result = await run_in_threadpool(handler, app, request.state.visitor, form)
            return result if isinstance(result, Response) else JSONResponse(result)

        return self._add(handler, respond)

    def job(self, handler: Handler) -> Handler:
        """For `handler(app, job, form)`, which sends events."""

        async def respond(request: Request, app: App, form: Form) -> Response:
            def work(job: Job) -> None:
                handler(app, job, form)

            return app.jobs.stream(request.state.visitor, request.headers.get("x-job", "")[:64], work)

        return self._add(handler, respond)

    def _add(self, handler: Handler, respond: Callable[..., Any]) -> Handler:
        form_type = get_type_hints(handler)["form"]

        async def endpoint(request: Request) -> Response:
            try:
                with explaining_invalid("This can't be used"):
                    form = form_type.model_validate_json(await request.body())
                response: Response = await respond(request, request.app.state.app, form)
            except TokenhueError as error:
                return JSONResponse({"error": str(error)}, 400)
            return response

        self.append(Route(f"/api/{self._prefix}/{handler.__name__.rstrip('_')}", endpoint, methods=["POST"]))
        return handler
