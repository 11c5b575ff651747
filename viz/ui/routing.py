"""What the routes share: the app's state, and the way a plain function becomes a route."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from viz.backends.step import Step
from viz.errors import TokenhueError, explaining_invalid
from viz.files import MAX_TEXT_BYTES, check_size, decode
from viz.store.library import Library
from viz.ui.jobs import Job, Jobs
from viz.ui.models import Models
from viz.ui.recent import Recent

Handler = TypeVar("Handler", bound=Callable[..., Any])
Name = Annotated[str, Field(max_length=500)]


class Form(BaseModel):
    """The JSON body of a request."""

    model_config = ConfigDict(allow_inf_nan=False)


class Source(Form):
    """Text that was pasted, or a file that was uploaded."""

    name: Name = "The text"
    text: str = ""
    data: Base64Bytes | None = None

    def read(self, limit: int = MAX_TEXT_BYTES) -> str:
        if self.data is not None:
            return decode(self.data, self.name, limit)
        check_size(len(self.text.encode()), self.name, limit)
        return self.text


@dataclass
class App:
    models: Models
    library: Library
    jobs: Jobs
    steps: Recent[Step] = field(default_factory=lambda: Recent(32))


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
