"""Works out a result on a thread of its own, so that it goes on while the page is away."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

from viz.analysis.runs import Run
from viz.core.errors import InputError, StoreError
from viz.core.results import Result, traces_of
from viz.store.results import State
from viz.ui.job import Job, explained
from viz.ui.results import Facts, OpenResult
from viz.ui.running import Ticket

_SAVE_SECONDS = 1
_REASONS_KEPT = 20


class Background:
    def __init__(self, job: Job, run: Run[Any, Any], tab: str, title: str, facts: Facts) -> None:
        """It takes over the job's slot. What is refused at the start is raised here, and leaves nothing saved."""
        self.run, self.ticket = run, Ticket(job.ticket.visitor)
        self._job = job
        job.check_room()
        job.ticket.is_job = False
        with ExitStack() as slot:
            slot.enter_context(job.services.running.holding(self.ticket))
            job.services.running.start_job(self.ticket)
            steps = chain([next(run.steps)], run.steps)
            self.result: OpenResult = job.services.results.create(job.visitor, tab, title, facts)
            self.result.background = self
            threading.Thread(target=self._work, args=(steps, slot.pop_all()), name="tokenhue-run", daemon=True).start()

    def _work(self, steps: Iterator[Result | InputError | None], slot: ExitStack) -> None:
        state: State = "failed"
        with slot:
            try:
                state = self._take(steps)
            except Exception as error:
                self.result.facts.failure = explained(error)
            unfinished = self.run.stop()
            if unfinished and not self.result.facts.is_listed and any(one.tokens for one in traces_of(unfinished)):
                self.result.add(unfinished)
            self._job.services.results.finish(self._job.visitor, self.result, state)
            self.result.background = None

    def _take(self, steps: Iterator[Result | InputError | None]) -> State:
        result, due = self.result, time.monotonic() + _SAVE_SECONDS
        for step in steps:
            if isinstance(step, InputError):
                result.facts.left_out_count += 1
                result.facts.left_out = [*result.facts.left_out, str(step)][:_REASONS_KEPT]
            elif step is not None:
                result.add(step)
            elif self.ticket.stop.is_set():
                return "stopped"
            elif result.facts.is_listed and time.monotonic() > due:
                result.save()
                if result.trouble:
                    raise StoreError(result.trouble)
                self._job.check_room()
                due = time.monotonic() + _SAVE_SECONDS
        return "whole"
