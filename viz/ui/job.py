"""One event, as its handler sees it: who asks, what the form holds, the models, and what to show."""

import html
import logging
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component
from pydantic import BaseModel

from viz.backends.model import Model, run_to_end
from viz.core.errors import InputError, TokenhueError
from viz.core.reply import Generation
from viz.core.trace import Trace
from viz.readers.text import Source
from viz.ui import limits
from viz.ui.patches import Announce, Patch
from viz.ui.running import Ticket
from viz.ui.services import Services

logger = logging.getLogger(__name__)

Showing = Iterator[None]  # a handler that yields whenever there is something new to show
# Each update costs the browser a frame, and on a small machine that time is taken from the model.
# So they thin out once the reader has something to read.
UPDATE_SECONDS, _LONGEST_UPDATE_SECONDS = 0.09, 0.2


class Stopped(Exception):
    """The visitor pressed Stop."""


class ModelNeeded(Exception):
    """The work needs a model that isn't loaded. The page asks the visitor before that is done."""


class PageState(BaseModel):
    """What a browser tab has on show. The tab keeps it, and sends it with each event: see static/app/main.js."""

    conversation: str | None = None
    leaf: str | None = None
    text_result: str | None = None
    compare_result: str | None = None
    pinned_key: str | None = None  # the inspector's passage
    pinned_index: int = 0
    markdown: bool = True
    colour_own: bool = False


@dataclass
class Job:
    services: Services
    ticket: Ticket
    state: PageState = field(default_factory=PageState)
    inputs: Mapping[Component, Any] = field(default_factory=dict)
    outputs: dict[Block, Any] = field(default_factory=dict)  # to go out with the next yield
    progress: gr.Progress = field(default_factory=gr.Progress)

    @property
    def visitor(self) -> str:
        return self.ticket.visitor.name

    @property
    def is_owner(self) -> bool:
        return self.ticket.visitor.is_owner

    def text(self, box: Component, limit: int = limits.MAX_MESSAGE_CHARACTERS) -> str:
        return limits.check_length(self.inputs[box] or "", str(box.label), limit)

    def whole_number(self, field: Component, low: int, high: int) -> int:
        value = self.inputs[field]
        if not isinstance(value, int | float) or not low <= value <= high or value % 1:
            raise InputError(f"{field.label} must be a whole number from {low:,} to {high:,}.")
        return int(value)

    def source(self, file: Component, box: Component | None = None, limit: int = limits.MAX_TEXT_BYTES) -> Source:
        """The uploaded file or, with none, what was pasted."""
        if upload := self.inputs[file]:
            return Source.from_path(upload["path"], name=upload.get("orig_name") or "The file", limit=limit)
        return Source(self.text(box, limits.MAX_REQUEST_BYTES) if box else "", "The text", limit)

    def draw(self, *patches: Patch) -> None:
        self.ticket.log.add(*patches)

    def announce(self, **data: object) -> None:
        """To the page's script, which keeps the fields of `PageState` among these."""
        self.draw(Announce(data))

    def warn(self, message: str) -> None:
        gr.Warning(html.escape(message), duration=20)

    def take_slot(self) -> None:
        self.services.running.start_job(self.ticket)

    def check_room(self) -> None:
        if not self.is_owner:
            self.services.library.check_room(self.visitor)

    def model(self, name: str, *, may_load: bool = True) -> Model:
        """Waits for the model, and shows how its loading goes."""
        models = self.services.models
        if not may_load and not models.loaded(name) and name != models.names[0]:
            raise ModelNeeded(name)
        self.take_slot()
        slot = models.request(name, is_shared=not self.is_owner)
        if not slot.settled.is_set():
            while not slot.settled.wait(0.2):
                self.progress(slot.share, f"{name}: {slot.stage}")
                if self.ticket.stop.is_set():
                    raise Stopped
            self.progress(None)
        if slot.error:
            raise slot.error
        assert slot.model
        return slot.model if self.is_owner else slot.model.for_visitor(self.visitor)

    def model_of(self, trace: Trace, *, may_load: bool) -> Model:
        return self.model(self.services.models.name_for(trace), may_load=may_load)

    def run[Result](
        self, work: Generator[None, None, Result], update: Callable[[], None] = lambda: None
    ) -> Generator[None, None, Result]:
        """Do a model's work, calling `update` and yielding now and then."""
        due = start = time.monotonic()
        try:
            while not self.ticket.stop.is_set():
                next(work)
                if time.monotonic() >= due:
                    update()
                    yield
                    now = time.monotonic()
                    due = now + min(UPDATE_SECONDS * (1 + now - start), _LONGEST_UPDATE_SECONDS)
        except StopIteration as end:
            result: Result = end.value
            return result
        finally:
            work.close()
        raise Stopped

    def complete[Result](self, work: Generator[None, None, Result]) -> Result:
        return run_to_end(self.run(work))

    def finish(self, generation: Generation, update: Callable[[], None]) -> Showing:
        """However the work ends, each reply is closed, and says why."""
        try:
            update()
            yield
            yield from self.run(generation.work, update)
        except Stopped:
            pass
        except Exception as error:
            generation.fail(error)
            raise
        finally:
            generation.cancel()


def visitor_ticket(request: gr.Request, view: str | None = None) -> Ticket:
    """The gate names the visitor. A request that didn't pass it has none, and fails here."""
    return Ticket(request.request.state.visitor, (request.session_hash or "", view) if view else None)  # type: ignore[union-attr]


def explained(error: Exception) -> str:
    """In words for the visitor. The details of one that nobody foresaw go only to the log."""
    if isinstance(error, TokenhueError):
        return str(error)
    logger.error("An event failed", exc_info=error)
    return "Something went wrong inside Tokenhue. The terminal that runs it has details."


@contextmanager
def errors_as_messages() -> Iterator[None]:
    """Gradio shows a message as HTML."""
    try:
        yield
    except Exception as error:
        raise gr.Error(html.escape(explained(error), quote=False), duration=20, print_exception=False) from None
