"""Long work for one request: it runs in a thread, streams its events, and stops when the visitor does or leaves."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.responses import StreamingResponse

from viz.backends.model import Model
from viz.core.errors import InputError, TokenhueError
from viz.core.reply import Generation
from viz.ui.models import Models

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
MAX_JOBS, MAX_JOBS_EACH = 64, 6
# Each update costs the browser a frame, and on a small machine that time is taken from the model.
_UPDATE_SECONDS = 0.09

# torch keeps a set of busy-waiting helper threads for each thread that calls it, so only one thread does.
# Its queue is also what makes visitors take turns. Work on a server runs side by side instead.
_MODEL_THREAD = ThreadPoolExecutor(1, "tokenhue-model")


class Stopped(Exception):
    """The visitor pressed Stop, or left."""


class ModelNeeded(Exception):
    """The work needs a model that isn't loaded. The page asks the visitor before that is done."""


class Job:
    def __init__(self, visitor: str, models: Models, emit: Callable[[dict[str, Any]], None]) -> None:
        self.visitor = visitor
        self.stop = threading.Event()
        self._models = models
        self._emit = emit
        self._is_local = False

    def send(self, kind: str, **details: Any) -> None:
        self._emit({"type": kind, **details})

    def model(self, name: str, *, may_load: bool = True) -> Model:
        """Waits for the model, and shows how its loading goes."""
        if not may_load and not self._models.loaded(name):
            raise ModelNeeded(name)
        slot = self._models.request(name)
        while not slot.settled.is_set():
            self.send("loading", model=name, stage=slot.stage, share=slot.share)
            if self.stop.is_set():
                raise Stopped
            slot.settled.wait(0.25)
        if slot.error:
            raise slot.error
        assert slot.model
        model = slot.model
        self._is_local |= not model.server
        lacks = {ability: model.why_not(ability) for ability in Model.supports - model.supports}
        self.send("loaded", model=name, arithmetic=model.arithmetic, server=model.server, lacks=lacks)
        return model

    def run(self, turns: Generator[None, None, Result], update: Callable[[], None] = lambda: None) -> Result:
        """Do a model's work turn by turn, calling `update` now and then."""
        due = 0.0
        try:
            while not self.stop.is_set():
                _MODEL_THREAD.submit(next, turns).result() if self._is_local else next(turns)
                if time.monotonic() >= due:
                    update()
                    due = time.monotonic() + _UPDATE_SECONDS
        except StopIteration as end:
            result: Result = end.value
            return result
        turns.close()
        raise Stopped

    def finish(self, generation: Generation, update: Callable[[], None]) -> None:
        """However the work ends, each reply is closed, and says why."""
        try:
            update()
            self.run(generation.work, update)
        except Stopped:
            generation.cancel()
        finally:
            generation.cancel("error")


class Jobs:
    def __init__(self, models: Models) -> None:
        self._models = models
        self.running: dict[Job, str] = {}  # each with the name that its page gave it

    def stop(self, visitor: str, name: str) -> None:
        for job, job_name in list(self.running.items()):
            if (job.visitor, job_name) == (visitor, name):
                job.stop.set()

    def stop_all(self, seconds: float = 5) -> None:
        """Give replies in progress a moment to save what they have."""
        deadline = time.monotonic() + seconds
        while self.running and time.monotonic() < deadline:
            for job in list(self.running):
                job.stop.set()
            time.sleep(0.05)

    def stream(self, visitor: str, name: str, work: Callable[[Job], None]) -> StreamingResponse:
        """The work's events, as JSON Lines."""
        return StreamingResponse(
            self._lines(visitor, name, work), media_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"}
        )

    async def _lines(self, visitor: str, name: str, work: Callable[[Job], None]) -> AsyncIterator[bytes]:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def put(line: bytes) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(lines.put_nowait, line)

        job = Job(visitor, self._models, lambda event: put(json.dumps(event).encode() + b"\n"))
        self.running[job] = name
        threading.Thread(target=self._work, args=[job, work, put], daemon=True, name="tokenhue-job").start()
        try:
            while line := await lines.get():
                yield line
        finally:
            job.stop.set()

    def _work(self, job: Job, work: Callable[[Job], None], put: Callable[[bytes], None]) -> None:
        try:
            running = list(self.running)
            if len(running) > MAX_JOBS or sum(other.visitor == job.visitor for other in running) > self._limit_each:
                raise InputError("Too much is running at once. Wait a moment, and try again.")
            work(job)
        except Stopped:
            pass
        except ModelNeeded as needed:
            job.send("model_needed", model=str(needed))
        except TokenhueError as error:
            job.send("error", message=str(error))
        except Exception:
            logger.exception("A job failed")
            job.send("error", message="Something went wrong inside Tokenhue. The terminal that runs it has details.")
        finally:
            del self.running[job]
            job.send("done")
            put(b"")

    @property
    def _limit_each(self) -> int:
        return MAX_JOBS_EACH if self._models.only_named else MAX_JOBS
