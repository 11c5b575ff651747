"""Ctrl+C, `kill` and a closed terminal all stop a command alike, and leave it time to keep what it has done."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from typer import Exit

_STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
_ECHO_SECONDS = 1  # a shell or a wrapper often passes on a signal that has already come


@dataclass
class _State:
    first: int | None = None
    first_at: float = 0
    is_saving: bool = False


_state = _State()


def _stop(number: int, frame: object) -> None:
    if _state.first is None:
        _state.first, _state.first_at = number, time.monotonic()
        if not _state.is_saving:
            raise KeyboardInterrupt
    elif signal.Signals(number).name != "SIGHUP" and time.monotonic() > _state.first_at + _ECHO_SECONDS:
        raise KeyboardInterrupt  # asked again, so even saving is given up


@contextmanager
def stoppable() -> Iterator[None]:
    """Each signal raises KeyboardInterrupt inside, and gives the shell's usual exit code outside."""
    _state.first = None
    heeded = [number for number in _STOPPING if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, _stop) for number in heeded}
    try:
        yield
    except KeyboardInterrupt:
        _state.first = _state.first or signal.SIGINT
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if _state.first:
        raise Exit(128 + _state.first)


@contextmanager
def saving() -> Iterator[None]:
    """A first signal waits for this to end."""
    _state.is_saving = True
    try:
        yield
    finally:
        _state.is_saving = False
