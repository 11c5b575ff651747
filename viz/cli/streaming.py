"""Works through a command's items, writing each one's rows as it finishes."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from viz.analysis.runs import Method, Run
from viz.backends.model import Model
from viz.cli.destination import Destination
from viz.cli.journal import Journal, journal_for, journal_path
from viz.cli.messages import REDRAW_SECONDS, complain, progress, tell
from viz.cli.output import Output
from viz.core.choice import Question
from viz.core.errors import InputError, TokenhueError
from viz.core.results import Result, peek, traces_of
from viz.disk import is_replaceable, partial_path
from viz.readers.items import Item
from viz.render.tables import Outline

type Tasks[Task] = Callable[[], Iterable[Task | InputError]]  # they are read twice, and never all held


@dataclass
class Streaming[Task: (Item, Question)]:
    tasks: Tasks[Task]
    method: Method[Task, Any]
    models: Sequence[Model]
    alternatives: int
    options: object  # all else that shapes the results
    target: Output
    stage: str
    lack: str = ""  # what keeps the result from being whole, however the work goes

    def __post_init__(self) -> None:
        self._outline = Outline(self.alternatives, any(model.server for model in self.models))
        sources = [(model.name, model.revision, model.arithmetic, model.server) for model in self.models]
        self._digest = hashlib.sha256(ascii((version("tokenhue"), sources, self.alternatives, self.options)).encode())
        self.count = self.done = self.left_out = 0
        self._failure: BaseException | None = None
        for task in self.tasks():
            self.count += 1
            self._digest.update(ascii(task).encode())
            if not isinstance(task, InputError):
                self._outline.add_labels(task.labels, task.rows if isinstance(task, Item) else ())

    def run(self) -> bool:
        """Returns whether every item was done. Raises what stopped it, after keeping what there was."""
        path = self.target.destination.path
        if not path or not is_replaceable(path):
            self._write(self.target.destination.write_live, None)
            self._end(None)
        else:
            with journal_for(path, self._digest.hexdigest()) as journal:
                self._write_beside(path, journal)
        self.target.tell_overview()
        self.target.tell_notes()
        if self.left_out:
            complain(f"{self.left_out:,} of {self.count:,} items couldn't be used, and were left out.")
        return not (self.left_out or self.lack)

    def _write_beside(self, path: Path, journal: Journal) -> None:
        beside = path.with_name(journal.partial_name) if journal.partial_name else partial_path(path)
        journal.begin(beside.name)
        if journal.length:
            tell(
                f"Resuming after {journal.length:,} of {self.count:,} items. "
                f"To start again, delete {journal_path(path)}."
            )
        beside.touch(path.stat().st_mode if path.exists() else 0o666)
        self._write(Destination(self.target.destination.form, beside).write_live, journal)
        journal.save()
        if not beside.stat().st_size:
            beside.unlink()
        self._end(beside if beside.exists() else None)
        if beside.exists() and not self.lack:
            with beside.open(encoding="utf-8", newline="") as file:
                self.target.destination.write(file)
            beside.unlink()

    def _write(self, write: Callable[[Iterable[str]], None], journal: Journal | None) -> None:
        try:
            first, results = peek(self._results(journal))
            if first is not None:
                write(self.target.parts(results, self._outline))
        except (KeyboardInterrupt, OSError, TokenhueError) as error:
            self._failure = self._failure or error

    def _end(self, beside: Path | None) -> None:
        extent = f"{self.done:,} of {self.count:,} items are done" if self._failure else self.lack
        if beside and extent:
            going_on = " The same command goes on from there." if self._failure and self.done else ""
            tell(f"Partial: {extent}. It is in {beside}, and {self.target.destination.path} wasn't touched.{going_on}")
        elif extent and self.done and not isinstance(self._failure, BrokenPipeError):
            tell(f"Partial: {extent}.")
        if self._failure:
            raise self._failure

    def _results(self, journal: Journal | None) -> Iterator[Result]:
        """They simply end if the work fails or is stopped, so that what is written of them is well formed."""
        run = Run(islice(self.tasks(), journal.length if journal else 0, None), self.method)
        try:
            for step in self._steps(run, journal):
                self.done += 1
                if isinstance(step, InputError):
                    self.left_out += 1
                    complain(str(step))
                else:
                    self.target.observe(step)
                    yield step
        except (KeyboardInterrupt, Exception) as error:
            self._failure = error
            with suppress(TokenhueError):
                unfinished = run.stop()
                if unfinished and unfinished.is_partial and any(trace.tokens for trace in traces_of(unfinished)):
                    yield unfinished

    def _steps(self, run: Run[Task, Any], journal: Journal | None) -> Iterator[Result | InputError]:
        if journal:
            yield from journal.earlier()
        resumed, due = self.done, 0.0
        with progress() as report:
            for step in run.steps:
                if step is not None:
                    if journal and self.count > 1:
                        journal.add(step)
                    yield step
                elif time.monotonic() >= due:
                    if journal:
                        journal.save()
                    report(self.stage, (resumed + run.items_done) / self.count)
                    due = time.monotonic() + REDRAW_SECONDS
