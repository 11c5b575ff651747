"""Requests run as tasks on one thread's event loop, because cancelling a task closes its connection at any moment."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future, wait
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any

from viz.backends.model import run_to_end

Deliver = Callable[[Any], None]
_TURN_SECONDS = 0.05  # how long a turn of work waits for the server, and so how long Stop takes


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="tokenhue-http").start()
    return loop


def waiting_for[Result](requests: Coroutine[Any, Any, Result]) -> Generator[None, None, Result]:
    """Work that ends with their result. Closing it cancels them."""
    task = asyncio.run_coroutine_threadsafe(requests, _loop())
    try:
        while not wait([task], _TURN_SECONDS).done:
            yield
        return task.result()
    finally:
        task.cancel()


def result_of[Result](requests: Coroutine[Any, Any, Result]) -> Result:
    """Waits for them. It can't be called on the loop's own thread."""
    return run_to_end(waiting_for(requests))


class Exchange:
    """Streams in flight together. Each delivers its values, and at last its own future."""

    def __init__(self, streams: Iterable[Callable[[Deliver], Coroutine[Any, Any, None]]]) -> None:
        self._arrived: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._tasks: list[Future[None]] = []
        for place, stream in enumerate(streams):
            deliver = partial(self._deliver, place)
            self._tasks.append(asyncio.run_coroutine_threadsafe(stream(deliver), _loop()))
            self._tasks[-1].add_done_callback(deliver)

    def _deliver(self, place: int, value: Any) -> None:
        self._arrived.put((place, value))

    def arrivals(self) -> Generator[tuple[int, Any]]:
        """All that has come, after a short wait if nothing has."""
        try:
            yield self._arrived.get(timeout=_TURN_SECONDS)
            while True:
                yield self._arrived.get_nowait()
        except Empty:
            return

    def cancel(self, place: int) -> None:
        self._tasks[place].cancel()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
