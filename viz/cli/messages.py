"""What goes to standard error: complaints, notes and progress."""

import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

lazy from viz.render.formats import harmless

REDRAW_SECONDS, _LOG_SECONDS = 0.1, 10


def _write(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed, and there may still be results to keep
        print(text, end="", file=sys.stderr, flush=True)


class _ProgressLine:
    width = 0

    def draw(self, line: str) -> None:
        _write(f"\r{line:<{self.width}}")
        self.width = len(line)

    def wipe(self) -> None:
        if self.width:
            _write(f"\r{'':<{self.width}}\r")
        self.width = 0


PROGRESS_LINE = _ProgressLine()


def show(parts: Iterable[str]) -> None:
    PROGRESS_LINE.wipe()
    _write("".join(parts))


def tell(message: str) -> None:
    show([" ".join(harmless(message).split()), "\n"])


def complain(message: str) -> None:
    tell(f"tokenhue: {message}")


@contextmanager
def progress() -> Iterator[Callable[[str, float | None], None]]:
    """One line that is redrawn in a terminal; in a log, a line now and then."""
    is_live = sys.stderr.isatty()
    due = time.monotonic() + (0 if is_live else _LOG_SECONDS)

    def report(stage: str, share: float | None) -> None:
        nonlocal due
        if time.monotonic() < due and (share is not None or not is_live):
            return
        line = f"{stage}…" if share is None else f"{stage}: {share:.0%}"
        if is_live:
            PROGRESS_LINE.draw(line)
        else:
            _write(f"{line}\n")
        due = time.monotonic() + (REDRAW_SECONDS if is_live else _LOG_SECONDS)

    try:
        yield report
    finally:
        PROGRESS_LINE.wipe()


def work_through(work: Generator[None, None, Any], stage: str, share_done: Callable[[], float]) -> None:
    with progress() as report:
        due = 0.0
        for _ in work:
            if time.monotonic() >= due:  # with many items, finding the share takes a while
                report(stage, share_done())
                due = time.monotonic() + REDRAW_SECONDS
