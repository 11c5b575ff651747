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
        self._variants: dict[str, tuple[str, dict[str, str]]] = {}  # a model's own name, and the loader's options
        self._slots: dict[str, Slot] = {}  # least recently used first
        self._lock = threading.Lock()
        self._one_at_a_time = threading.Lock()

    def loaded(self, name: str) -> Model | None:
        slot = self._slots.get(name)
        return slot.model if slot else None

    def with_dtype(self, name: str, dtype: str) -> str:
        """A name by which that model is loaded in another arithmetic."""
        variant = f"{name} in {dtype}"
        self._variants[variant] = name, {"dtype": dtype}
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

        name, options = self._variants.get(slot.name, (slot.name, {}))
        load = partial(self._loader, name, progress, **options)
        with self._one_at_a_time:
            try:
                try:
                    slot.model = load()
                except TooLargeError:
                    if not self._unload_others(slot, keep=0):
                        raise
                    slot.model = load()
                if not self._keeps_all:
                    self._unload_others(slot, keep=1)  # a comparison needs two
            except Exception as error:
                if not isinstance(error, TokenhueError):
                    logger.exception("Loading %s failed", slot.name)
                slot.error = ModelError(str(error))  # a new error: the old one's traceback holds the weights
                with self._lock:
                    del self._slots[slot.name]
            slot.settled.set()

    def _unload_others(self, own: Slot, keep: int) -> bool:
        """All but the last used. A reply in progress keeps its model alive until it ends."""
        with self._lock:
            others = [name for name, slot in reversed(self._slots.items()) if slot.model and slot is not own]
            unwanted = others[keep:]
            for name in unwanted:
                del self._slots[name]
        if unwanted:
            free_dropped_models()
        return bool(unwanted)
