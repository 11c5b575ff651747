"""Getting results out as files, and back in."""

from itertools import chain, islice
from typing import Any, Literal

from starlette.responses import Response, StreamingResponse

from viz.core.conversation import Conversation
from viz.readers.saved import Document, parse
from viz.render.assets import render
from viz.render.exports import export
from viz.render.tables import table
from viz.ui.forms import Form, Name, Source
from viz.ui.jobs import Job
from viz.ui.results import KEY_PREFIX, Result
from viz.ui.routing import App, Routes

routes = Routes("documents")

MAX_OPENED_BYTES, MAX_OPENED_BYTES_SHARED = 256 * 2**20, 32 * 2**20
_PREVIEW_ROWS = 500
_NOT_PREVIEWED = ("position", "text", "tokens", "tokens_a", "tokens_b")


class Chosen(Form):
    key: Name  # of a passage, a result or a conversation


class Export(Chosen):
    format: Literal["html", "json", "csv"] = "html"
    by: Name = "token"
    space_correction: bool = False


class Open(Form):
    source: Source


def _document(app: App, visitor: str, key: str) -> Document:
    if "/" in key:
        return [app.trace(visitor, key)]
    return app.results.find(visitor, key).document if key.startswith(KEY_PREFIX) else app.library.open(visitor, key)


@routes.call
def show(app: App, visitor: str, form: Chosen) -> dict[str, Any]:
    return app.results.find(visitor, form.key).event()


@routes.call
def download(app: App, visitor: str, form: Export) -> Response:
    parts = export(_document(app, visitor, form.key), form.format, form.by, space_correction=form.space_correction)
    first = next(parts, "")  # a refusal comes here, before the response has begun
    return StreamingResponse(chain([first], parts), media_type="application/octet-stream")


@routes.call
def preview(app: App, visitor: str, form: Export) -> dict[str, Any]:
    found = table(_document(app, visitor, form.key), form.by, space_correction=form.space_correction)
    rows = list(islice(found.rows, _PREVIEW_ROWS))
    names = [name for name in found.columns if name not in _NOT_PREVIEWED]
    return {"html": render("app/preview.html", columns=names, rows=rows, has_more=any(found.rows))}


@routes.job
def open_(app: App, job: Job, form: Open) -> None:
    """A JSON export, or a saved API response."""
    limit = MAX_OPENED_BYTES_SHARED if app.models.only_named else MAX_OPENED_BYTES
    document = parse(form.source.read(limit), form.source.name)
    if isinstance(document, Conversation):
        app.library.check_room(job.visitor)
        document.owner = job.visitor
        app.library.save(document, *document.turns.values())
        job.send("conversation", id=document.id)
    else:
        job.send("result", **app.results.keep(job.visitor, Result(document)).event())
