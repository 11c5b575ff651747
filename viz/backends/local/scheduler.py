"""Puts the work of all threads into shared forward passes.

There is no model thread. A thread hands in its rows and, if no pass is running, runs the next one for everybody. So a
lone reply pays for no hand-over, and a reply that nobody reads is simply absent from the batch.
"""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from viz.backends.local.forward import Forward, Row
from viz.core.sampling import Logits

_PATIENCE = 0.25  # how long to wait for a reply that is drawing its token, as a share of the last pass's time
_REPLY_PAUSE = 0.5  # seconds without a step, after which replies no longer count as running


@dataclass(eq=False)
class _Task:
    """A row, and how far it has got."""

    request: _Request
    row: Row
    done: int = 0
    logits: list[Logits] = field(default_factory=list)

    @property
    def left(self) -> int:
        return len(self.row.ids) - self.done

    def next_slice(self, limit: int) -> Row:
        if limit >= len(self.row.ids) and not self.done:
            return self.row
        count = min(limit, self.left)
        keep = min(count, max(0, self.row.keep - (self.left - count)))
        return replace(self.row, ids=self.row.ids[self.done : self.done + count], keep=keep)


class _Request:
    def __init__(self, forward: Forward, rows: Sequence[Row]) -> None:
        self.forward = forward
        self.tasks = [_Task(self, row) for row in rows]
        self.is_decoding = any(row.is_decoding for row in rows)
        self.error: Exception | None = None
        self.has_ended = False


class Scheduler:
    def __init__(self) -> None:
        self.is_shared = False  # whether the last pass served more than one request
        self._lock = threading.Lock()
        self._arrival, self._pass_ended = threading.Condition(self._lock), threading.Condition(self._lock)
        self._requests: list[_Request] = []
        self._is_running = False
        self._expected = 0  # replies of the last pass that have yet to come back for the next
        self._patience = 0.0
        self._last_step = -math.inf  # when any reply took one

    def run(self, forward: Forward, rows: Sequence[Row]) -> list[Logits]:
        request = _Request(forward, rows)
        with self._lock:
            self._requests.append(request)
            if request.is_decoding:
                self._expected -= 1
                self._arrival.notify()
        try:
            while self._take_part(request):
                pass
        finally:
            with self._lock:
                self._requests.remove(request)
        tasks, request.tasks = request.tasks, []  # they point back to it, and logits must not wait for the collector
        if request.error:
            raise request.error
        return [task.logits[0] if len(task.logits) == 1 else np.concatenate(task.logits) for task in tasks]

    def note_reply_ended(self) -> None:
        """Others need no longer wait for it, or make way for it. If this is never said, they soon notice."""
        with self._lock:
            self._expected -= 1
            if self._expected <= 0 and not any(request.is_decoding for request in self._requests):
                self._last_step = -math.inf
            self._arrival.notify()

    def _take_part(self, request: _Request) -> bool:
        """Wait until other threads have served the request, or else run a pass. Returns whether it ran one."""
        is_runner = False
        try:
            with self._lock:
                self._pass_ended.wait_for(lambda: request.has_ended or not self._is_running)
                if request.has_ended:
                    return False
                self._is_running = is_runner = True
                while self._expected > 0 and self._arrival.wait(self._patience):
                    pass
                requests = [waiting for waiting in self._requests if not waiting.has_ended]
                self._expected = 0
            self._run_pass(requests)
            return True
        finally:
            if is_runner:
                with self._lock:
                    self._is_running = False
                    self._pass_ended.notify_all()

    def _run_pass(self, requests: list[_Request]) -> None:
        replies = [request for request in requests if request.is_decoding]
        start = time.perf_counter()
        slices = _choose_slices(requests, is_beside_replies=bool(replies) or start - self._last_step < _REPLY_PAUSE)
        for forward in dict.fromkeys(task.request.forward for task in slices.values()):
            for batch in forward.batches([row for row, task in slices.items() if task.request.forward is forward]):
                _run_batch(forward, {row: slices[row] for row in batch})
        end = time.perf_counter()
        with self._lock:
            self.is_shared, self._expected = len(requests) > 1, len(replies)
            if replies:
                self._patience, self._last_step = _PATIENCE * (end - start), end
            for request in requests:
                request.has_ended = request.error is not None or not any(task.left for task in request.tasks)


def _choose_slices(requests: list[_Request], *, is_beside_replies: bool) -> dict[Row, _Task]:
    """Every reply's step, and as much of the other work as a pass may hold, the shortest first."""
    requests = sorted(requests, key=lambda request: sum(task.left for task in request.tasks))
    tasks = [task for request in requests if not request.error for task in request.tasks if task.left]
    slices = {task.row: task for task in tasks if task.request.is_decoding}
    steps, used = len(slices), 0
    for task in tasks:
        forward = task.request.forward
        room = (forward.slice_length + steps if is_beside_replies else forward.chunk_length) - used
        if room > 0 and not task.request.is_decoding:
            # A model that reads from the very start for any chunk would only be slowed by slicing.
            row = task.next_slice(room if forward.memory == "chunks" else task.left)
            slices[row] = task
            used += len(row.ids)
    return slices


def _run_batch(forward: Forward, batch: dict[Row, _Task]) -> None:
    try:
        results = forward(list(batch))
    except Exception as error:
        requests = list(dict.fromkeys(task.request for task in batch.values()))
        if len(requests) == 1:
            requests[0].error = error
        else:  # one visitor's fault must not end the others' work
            for request in requests:
                _run_batch(forward, {row: task for row, task in batch.items() if task.request is request})
    else:
        for (row, task), logits in zip(batch.items(), results, strict=True):
            task.done += len(row.ids)
            task.logits.append(logits)


# For all models, which share the processor.
SCHEDULER = Scheduler()
