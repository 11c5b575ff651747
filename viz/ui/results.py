"""The results of Text and Compare. The store has their items; memory has each one's table, and a few of its items."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from markupsafe import Markup

from viz.analysis.audit.results import remarks_for
from viz.core.comparison import Comparison
from viz.core.conversation import new_id
from viz.core.errors import InputError, StoreError
from viz.core.results import Document, Result, labels_of, traces_of, with_traces
from viz.core.tallies import Tally
from viz.core.trace import Trace
from viz.render.dataset import item_html
from viz.render.rows import Row
from viz.render.tables import Outline, table, telling_columns
from viz.store.results import ResultStore, SavedResult, State
from viz.ui.limits import MAX_LISTED_ITEMS, MAX_SCORED_TOKENS
from viz.ui.recent import Recent
lazy from viz.ui.background import Background

KEY_PREFIX = "result-"
_ITEMS_HELD = 8


@dataclass
class Facts:
    """What is saved with a result, besides its items."""

    is_listed: bool = False  # it is shown as a table
    count: int = 1  # of the items that were asked for
    earlier: str | None = None  # the result that Back leads to
    group_by: str | None = None
    left_out: list[str] = field(default_factory=list)  # why, for the first few
    left_out_count: int = 0
    failure: str = ""


class OpenResult:
    def __init__(self, store: ResultStore, owner: str, saved: SavedResult) -> None:
        self._store, self._owner, self._saved_id = store, owner, saved.id
        self.key, self.tab, self.title, self.state = KEY_PREFIX + saved.id, saved.kind, saved.title, saved.state
        self.facts = Facts(**saved.extras)
        self.background: Background | None = None  # while it is being worked out
        self.growing: Result | None = None  # the next item, as far as it has come
        self.trouble = ""  # why it isn't saved
        self.length = self.tokens = 0
        self.tally, self.outline = Tally(self.facts.group_by), Outline()
        self._rows: list[Row] = []
        self._unsaved: list[Result] = []
        self._held: dict[int, Result] = {}
        self._changed: set[int] = set()
        self.lock = threading.RLock()
        for item in store.items(owner, saved.id) if saved.length else ():
            self._take_in(item)

    def __iter__(self) -> Iterator[Result]:
        with self.lock:
            saved, unsaved, held = self.length - len(self._unsaved), list(self._unsaved), dict(self._held)
        if all(position in held for position in range(saved)):
            yield from (held[position] for position in range(saved))
        else:
            stored = self._store.items(self._owner, self._saved_id, 0, saved)
            yield from (held.get(position, item) for position, item in enumerate(stored))
        yield from unsaved

    @property
    def only(self) -> Result | None:
        return self.item(0) if self.length == 1 and not self.facts.is_listed else None

    @property
    def document(self) -> Document:
        return self.only if isinstance(self.only, Comparison) else self

    def add(self, item: Result) -> None:
        with self.lock:
            self._unsaved.append(item)
            self._take_in(item)
            self.growing = None

    def _take_in(self, item: Result) -> None:
        self.tally.add(item)
        self.outline.add(item)
        if not self.facts.is_listed:
            self._held[self.length] = item
            self.tokens += sum(len(trace.tokens) for trace in traces_of(item))
        elif self.length < MAX_LISTED_ITEMS:
            self._rows += table([item], "text", outline=self.outline).rows
        self.length += 1

    def save(self, state: State = "running") -> None:
        """What can't be written stays in memory."""
        with self.lock:
            self.state = state
            try:
                self._store.append(self._owner, self._saved_id, self._unsaved)
                self._unsaved = []
                self._store.update(self._owner, self._saved_id, state, vars(self.facts))
            except (StoreError, InputError) as error:  # the second: it was never made, or has been deleted
                self.trouble = self.trouble or str(error)

    def item(self, position: int) -> Result:
        with self.lock:
            saved = self.length - len(self._unsaved)
            if position == self.length and self.growing:
                return self.growing
            if not 0 <= position < self.length:
                raise InputError("There is no such item.")
            if position >= saved:
                return self._unsaved[position - saved]
            if position not in self._held:
                for oldest in [other for other in self._held if other not in self._changed][:-_ITEMS_HELD]:
                    del self._held[oldest]
                self._held[position] = next(self._store.items(self._owner, self._saved_id, position, position + 1))
            return self._held[position]

    def html(self, position: int) -> Markup:
        return item_html(self.item(position), f"{self.key}/{position}", remarks=remarks_for)

    def first_html(self) -> Markup:
        """What is on show until a row is clicked: a table's first item, or else all."""
        return Markup().join(map(self.html, range(min(self.length, 1) if self.facts.is_listed else self.length)))

    def trace(self, place: str) -> Trace | None:
        """`place` is the item's position, a slash, and the trace's place in it."""
        position, _, side = place.partition("/")
        if not (position.isdecimal() and side.isdecimal()):
            return None
        traces = traces_of(self.item(int(position)))
        return traces[int(side)] if int(side) < len(traces) else None

    def replace_trace(self, place: str, trace: Trace) -> None:
        with self.lock:
            old, position = self.trace(place), int(place.partition("/")[0])
            if position < self.length - len(self._unsaved):
                self._held[position] = with_traces(self.item(position), lambda one: trace if one is old else one)
                self._changed.add(position)

    def save_changes(self) -> None:
        with suppress(StoreError, InputError):  # only findings are lost, which can be asked for again
            for position in list(self._changed):
                self._store.replace_item(self._owner, self._saved_id, position, item := self._held[position])
                with self.lock:
                    if self._held[position] is item:
                        self._changed.discard(position)

    def listing(self) -> tuple[list[str], list[Row]]:
        with self.lock:
            rows = list(self._rows)
            return telling_columns(table([self.item(0)] if rows else [], "text", outline=self.outline), rows), rows


class Results:
    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._recent = Recent[OpenResult](2 * MAX_SCORED_TOKENS)
        self._running: dict[tuple[str, str], OpenResult] = {}
        self._writer = ThreadPoolExecutor(1)  # a long text takes seconds to write again

    def create(self, owner: str, tab: str, title: str, facts: Facts) -> OpenResult:
        try:
            saved_id, trouble = self._store.create(owner, tab, title, vars(facts)), ""
        except StoreError as error:
            saved_id, trouble = new_id(), str(error)
        result = OpenResult(self._store, owner, SavedResult(saved_id, tab, title, "running", 0, vars(facts)))
        result.trouble = trouble
        self._running[owner, result.key] = result
        return result

    def add(self, owner: str, title: str, items: list[Result]) -> OpenResult:
        """Items that are there already, as from a file."""
        facts = Facts(len(items) > _ITEMS_HELD or "item" in labels_of(items[0]), len(items))
        result = self.create(owner, "compare" if isinstance(items[0], Comparison) else "text", title, facts)
        for item in items:
            result.add(item)
        self.finish(owner, result, "whole")
        return result

    def finish(self, owner: str, result: OpenResult, state: State) -> None:
        result.save(state)
        if (owner, result.key) in self._running:  # or else it has been deleted
            self._keep(owner, result)
            del self._running[owner, result.key]

    def _keep(self, owner: str, result: OpenResult) -> None:
        self._recent.put(owner, result.key, result, 1000 + result.tokens + min(result.length, MAX_LISTED_ITEMS))

    def find(self, owner: str, key: str) -> OpenResult:
        if result := self._running.get((owner, key)) or self._recent.get(owner, key):
            return result
        result = OpenResult(self._store, owner, self._store.find(owner, key.removeprefix(KEY_PREFIX)))
        if result.state == "running":  # when the app was closed
            result.state = "stopped"
        self._keep(owner, result)
        return result

    def titles(self, owner: str, tab: str) -> dict[str, str]:
        """By key, the newest first."""
        with suppress(StoreError):
            return {KEY_PREFIX + saved_id: title for saved_id, title in self._store.titles(owner, tab).items()}
        return {}

    def replace_trace(self, owner: str, key: str, trace: Trace) -> None:
        holder, _, place = key.partition("/")
        result = self.find(owner, holder)
        result.replace_trace(place, trace)
        self._writer.submit(result.save_changes)

    def delete(self, owner: str, key: str) -> None:
        if (running := self._running.pop((owner, key), None)) and running.background:
            running.background.ticket.stop.set()
        self._recent.drop(owner, key)
        self._store.delete(owner, key.removeprefix(KEY_PREFIX))

    def flush(self) -> None:
        self._writer.submit(lambda: None).result()


def title_for(text: str, count: int = 1) -> str:
    words = " ".join(text[:200].encode(errors="replace").decode().split())
    return (words[:60] or "Untitled") + (f" ({count:,} items)" if count > 1 else "")
