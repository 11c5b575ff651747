"""The models that the app has loaded, which all visitors share."""

import ctypes
import gc
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from viz.backends.model import Model, Progress
from viz.core.errors import InputError, ModelError, TokenhueError, TooLargeError

logger = logging.getLogger(__name__)

Loader = Callable[[str, Progress], Model]
_KEPT_LOADED = 2  # a comparison needs two


@dataclass
class Slot:
    """One model, loading or loaded."""

    name: str
    stage: str = "waiting"
    share: float | None = None
    model: Model | None = None
    error: TokenhueError | None = None
    settled: threading.Event = field(default_factory=threading.Event)


class Models:
    def __init__(self, names: Sequence[str], loader: Loader, *, only_named: bool) -> None:
        self.names = list(names)
        self.only_named = only_named
        self._loader = loader
        self._slots: dict[str, Slot] = {}  # least recently used first
        self._lock = threading.Lock()
        self._one_at_a_time = threading.Lock()

    def loaded(self, name: str) -> Model | None:
        slot = self._slots.get(name)
        return slot.model if slot else None

    def request(self, name: str) -> Slot:
        """Start loading, unless that has been done."""
        if self.only_named and name not in self.names:
            raise InputError(f"This server doesn't offer “{name}”. It has: {', '.join(self.names)}.")
        with self._lock:
            slot = self._slots.pop(name, None)
            if slot is None:
                slot = Slot(name)
                threading.Thread(target=self._load, args=[slot], daemon=True, name="tokenhue-load").start()
            self._slots[name] = slot
            return slot

    def _load(self, slot: Slot) -> None:
        def progress(stage: str, share: float | None) -> None:
            slot.stage, slot.share = stage, share

        with self._one_at_a_time:
            try:
                try:
                    slot.model = self._loader(slot.name, progress)
                except TooLargeError:
                    if not self._unload(keep=0):
                        raise
                    slot.model = self._loader(slot.name, progress)
                self._unload(keep=_KEPT_LOADED, spare=slot)
            except Exception as error:
                if not isinstance(error, TokenhueError):
                    logger.exception("Loading %s failed", slot.name)
                slot.error = ModelError(str(error))  # a new error: the old one's traceback holds the weights
                with self._lock:
                    del self._slots[slot.name]
            slot.settled.set()

    def _unload(self, keep: int, spare: Slot | None = None) -> bool:
        """A reply in progress keeps its model alive until it ends. Models that the operator named all stay."""
        if self.only_named and keep:
            return False
        with self._lock:
            others = [name for name, slot in self._slots.items() if slot.model and slot is not spare]
            unwanted = others[: max(0, len(others) + (spare is not None) - keep)]
            for name in unwanted:
                del self._slots[name]
        if unwanted:
            gc.collect()
            with suppress(OSError):  # glibc would keep the freed weights' memory, scattered among its threads' heaps
                ctypes.CDLL("libc.so.6").malloc_trim(0)
        return bool(unwanted)
