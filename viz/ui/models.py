"""The models that the app has loaded, which all visitors share."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from viz.backends.memory import free_dropped_models
from viz.backends.model import Model
from viz.core.errors import InputError, ModelError, TokenhueError, TooLargeError
from viz.core.trace import Trace

logger = logging.getLogger(__name__)

Loader = Callable[..., Model]  # takes a name, a `Progress` and, if it isn't the app's own, a `dtype`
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
    def __init__(
        self, names: Sequence[str], loader: Loader, suggested: Sequence[str] = (), server: str | None = None
    ) -> None:
        self.names, self.server = list(names), server
        self._suggested = suggested
        self._keeps_all = False
        self._loader = loader
        self._with_dtype: dict[str, tuple[str, str]] = {}
        self._slots: dict[str, Slot] = {}  # least recently used first
        self._lock = threading.Lock()
        self._one_at_a_time = threading.Lock()

    def loaded(self, name: str) -> Model | None:
        slot = self._slots.get(name)
        return slot.model if slot else None

    def with_dtype(self, name: str, dtype: str) -> str:
        """A name by which that model is loaded in another arithmetic."""
        self._with_dtype[variant := f"{name} in {dtype}"] = (name, dtype)
        return variant

    def name_for(self, trace: Trace) -> str:
        """An export holds only the last part of a folder's path, so a loaded model may have another name."""
        slots = list(self._slots.values())
        return next((slot.name for slot in slots if slot.model and slot.model.produced(trace)), trace.model)

    def offered(self, *, is_shared: bool) -> list[str]:
        loaded = [name for name, slot in list(self._slots.items()) if slot.model]
        return self.names if is_shared else list(dict.fromkeys([*self.names, *self._suggested, *loaded]))

    def request(self, name: str, *, is_shared: bool = False) -> Slot:
        """Start loading, unless that has been done. A shared app has only the named models, and keeps them all."""
        self._keeps_all |= is_shared
        if is_shared and name not in self.names:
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

        name, dtype = self._with_dtype.get(slot.name, (slot.name, None))
        load = partial(self._loader, name, progress, **{"dtype": dtype} if dtype else {})
        with self._one_at_a_time:
            try:
                try:
                    slot.model = load()
                except TooLargeError:
                    if not self._unload(keep=0):
                        raise
                    slot.model = load()
                self._unload(keep=_KEPT_LOADED, spare=slot)
            except Exception as error:
                if not isinstance(error, TokenhueError):
                    logger.exception("Loading %s failed", slot.name)
                slot.error = ModelError(str(error))  # a new error: the old one's traceback holds the weights
                with self._lock:
                    del self._slots[slot.name]
            slot.settled.set()

    def _unload(self, keep: int, spare: Slot | None = None) -> bool:
        """A reply in progress keeps its model alive until it ends."""
        if self._keeps_all and keep:
            return False
        with self._lock:
            others = [name for name, slot in self._slots.items() if slot.model and slot is not spare]
            unwanted = others[: max(0, len(others) + (spare is not None) - keep)]
            for name in unwanted:
                del self._slots[name]
        if unwanted:
            free_dropped_models()
        return bool(unwanted)
