"""The events in progress: how many each visitor has, and how one is stopped."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from viz.core.errors import InputError
from viz.ui import limits
from viz.ui.patches import Log
from viz.ui.visitors import Visitor

Lane = tuple[str, str]  # a browser tab's session, and a view in it: only one event at a time may draw there


@dataclass(eq=False)
class Ticket:
    visitor: Visitor
    lane: Lane | None = None
    is_job: bool = False
    is_replaced: bool = False  # it is stopped because another event wants its lane, not by Stop
    log: Log = field(default_factory=Log)
    stop: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)


class Running:
    def __init__(self) -> None:
        self.tickets: list[Ticket] = []
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, ticket: Ticket) -> Iterator[None]:
        """First stops whatever else is in the ticket's lane, and lets it wind up."""
        with self._lock:
            _check_room(ticket.visitor, self.tickets, limits.MAX_EVENTS, limits.MAX_EVENTS_EACH)
            earlier = self.in_lane(ticket.lane)
            self.tickets.append(ticket)
        try:
            for other in earlier:
                other.is_replaced = True
                other.stop.set()
            for other in earlier:
                other.done.wait()
                ticket.log = other.log  # the browser may skip a value that another follows at once
            yield
        finally:
            with self._lock:
                self.tickets.remove(ticket)
            ticket.done.set()

    def start_job(self, ticket: Ticket) -> None:
        with self._lock:
            jobs = [other for other in self.tickets if other.is_job and other is not ticket]
            _check_room(ticket.visitor, jobs, limits.MAX_JOBS, limits.MAX_JOBS_EACH)
            ticket.is_job = True

    def in_lane(self, lane: Lane | None) -> list[Ticket]:
        return [ticket for ticket in list(self.tickets) if lane and ticket.lane == lane]

    def stop_all(self, seconds: float = 5) -> None:
        deadline = time.monotonic() + seconds
        while self.tickets and time.monotonic() < deadline:
            for ticket in list(self.tickets):
                ticket.stop.set()
            time.sleep(0.05)


def _check_room(visitor: Visitor, taken: list[Ticket], in_all: int, each: int) -> None:
    """However many cookies one address collects, it gets half of the room."""
    own = sum(ticket.visitor.account == visitor.account for ticket in taken)
    neighbours = sum(ticket.visitor.address == visitor.address for ticket in taken) if visitor.address else 0
    if len(taken) >= in_all or neighbours >= in_all // 2 or (own >= each and not visitor.is_owner):
        raise InputError("Too much is running at once. Wait a moment, and try again.")
