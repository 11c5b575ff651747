"""What all visitors' events share."""

from contextlib import suppress
from dataclasses import dataclass, field

from viz.analysis.audit.report import Report
from viz.core.errors import InputError, StoreError
from viz.core.step import Step
from viz.core.trace import Trace
from viz.store.library import Library
from viz.ui.files import Files
from viz.ui.models import Models
from viz.ui.recent import Recent
from viz.ui.results import KEY_PREFIX, Results
from viz.ui.running import Running


@dataclass
class Services:
    models: Models
    library: Library
    running: Running = field(default_factory=Running)
    files: Files = field(default_factory=Files)
    steps: Recent[Step] = field(default_factory=lambda: Recent(32))
    reports: Recent[Report] = field(default_factory=lambda: Recent(4))

    def __post_init__(self) -> None:
        self.results = Results(self.library.results)

    def trace(self, visitor: str, key: str) -> Trace:
        """The trace behind a passage in the page."""
        holder, _, place = key.partition("/")
        if holder.startswith(KEY_PREFIX):
            trace = self.results.find(visitor, holder).trace(place)
        else:
            trace = self.library.open(visitor, holder).turn(place).trace
        if not trace:
            raise InputError("That text has no numbers.")
        return trace

    def replace_trace(self, visitor: str, key: str, trace: Trace) -> None:
        """With one that has the same tokens. A reply that is still being written is left alone."""
        holder, _, place = key.partition("/")
        if holder.startswith(KEY_PREFIX):
            self.results.replace_trace(visitor, key, trace)
            return
        conversation = self.library.open(visitor, holder)
        if not (turn := conversation.turn(place)).is_open:
            turn.trace = trace
            self.library.save(conversation, turn, keep_place=True)

    def close(self) -> None:
        """Replies in progress are stopped and saved."""
        self.running.stop_all()
        with suppress(StoreError):
            self.library.flush()
        self.results.flush()
        self.files.clear()
