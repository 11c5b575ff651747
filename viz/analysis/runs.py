"""The one path for a data set: items go in a batch at a time, and their results come out in the same order.

Only one batch is in memory. An item that can't be used comes out as its error, and the rest go on.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from viz.backends.scoring import Scoring
from viz.core.errors import InputError
from viz.core.reply import Work

BATCH_CHARACTERS = 16_000  # about 4,000 tokens: seconds of work, and a few megabytes of records
_BATCH_ITEMS = 256


@dataclass
class Batch[Done]:
    """Items being worked on together, by their place."""

    work: Work
    is_done: Callable[[int], bool]
    result: Callable[[int], Done]  # as far as it has come
    scorings: Sequence[Scoring] = ()

    @property
    def share_done(self) -> float:
        return fmean(scoring.share_done for scoring in self.scorings) if self.scorings else 0


@dataclass
class Method[Task, Done]:
    """What to do with items, and how many of them at once."""

    start: Callable[[list[Task]], Batch[Done]]
    size: Callable[[Task], int]  # in characters
    least: int = 1  # items in a batch, whatever their size
    characters: int = BATCH_CHARACTERS


class Run[Task, Done]:
    """`steps` gives each item's result or error, and None between slices of work."""

    def __init__(self, tasks: Iterable[Task | InputError], method: Method[Task, Done]) -> None:
        self._method = method
        self._count = 0  # of the items that have come out
        self._batch: Batch[Done] | None = None
        self._batch_places = range(0)
        self.steps = self._steps(tasks)

    @property
    def items_done(self) -> float:
        """With the part that is done of those in hand."""
        places = self._batch_places
        return max(self._count, places.start + len(places) * self._batch.share_done if self._batch else 0)

    @property
    def in_hand(self) -> Done | None:
        """What there is of the item whose turn it is."""
        batch, places, count = self._batch, self._batch_places, self._count
        return batch.result(count - places.start) if batch and count in places else None

    def stop(self) -> Done | None:
        self.steps.close()
        return self.in_hand

    def _steps(self, tasks: Iterable[Task | InputError]) -> Generator[Done | InputError | None]:
        for group in self._groups(tasks):
            yield from self._work_through(group)

    def _groups(self, tasks: Iterable[Task | InputError]) -> Iterator[list[Task | InputError]]:
        method = self._method
        group: list[Task | InputError] = []
        characters = 0
        for task in tasks:
            size = 0 if isinstance(task, InputError) else method.size(task)
            if len(group) >= method.least and (len(group) >= _BATCH_ITEMS or characters + size > method.characters):
                yield group
                group, characters = [], 0
            group.append(task)
            characters += size
        yield group

    def _work_through(self, group: list[Task | InputError]) -> Iterator[Done | InputError | None]:
        """An error that names an item is that item's alone, and halving the rest finds out which one it is."""
        given = 0
        try:
            for step in self._in_order(group):
                if step is not None:
                    given, self._count = given + 1, self._count + 1
                yield step
        except InputError as error:
            if not error.failed_text:
                raise
            rest = group[given:]
            if len(rest) == 1:
                yield from self._work_through([error])
            else:
                yield from self._work_through(rest[: len(rest) // 2])
                yield from self._work_through(rest[len(rest) // 2 :])

    def _in_order(self, group: list[Task | InputError]) -> Iterator[Done | InputError | None]:
        self._batch = None
        usable = [task for task in group if not isinstance(task, InputError)]
        if not usable:
            yield from (task for task in group if isinstance(task, InputError))
            return
        self._batch = batch = self._method.start(usable)
        places = iter(range(len(usable)))
        try:
            for task in group:
                if isinstance(task, InputError):
                    yield task
                    continue
                place = next(places)
                self._batch_places = range(self._count - place, self._count - place + len(usable))
                while not batch.is_done(place):
                    next(batch.work, None)
                    yield None
                yield batch.result(place)
        finally:
            batch.work.close()
