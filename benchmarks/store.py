"""The store, with a conversation of 100 replies of 500 tokens, and with one long reply that is stepped through."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import viz
from benchmarks.harness import PROSE, SMALL, Row, interleaved
from viz.core.conversation import Conversation, Turn
from viz.core.trace import Trace
from viz.store.database import Database
from viz.store.library import Library


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def _opening(path: Path, reply: Trace) -> Iterator[Row]:
    conversation = Conversation(owner="")
    for number in range(100):
        conversation.add(Turn(parent=conversation.leaf, role="user", content="Go on."))
        tokens = reply.tokens[number:] + reply.tokens[:number]  # or the replies would share all their blocks
        trace = replace(reply, tokens=tokens, context_ids=tuple(reply.known_ids) * number)
        conversation.add(Turn(parent=conversation.leaf, role="assistant")).set_trace(trace)
    Library(Database(path)).save(conversation, *conversation.turns.values())

    def opened() -> Conversation:
        return Library(Database(path)).open("", conversation.id)

    prompting, decoding = interleaved(
        partial(_milliseconds, lambda: opened().messages(conversation.leaf, "", reply.model)),
        partial(_milliseconds, lambda: opened().traces()),
    )
    yield Row("open a saved chat of 50,000 tokens and build its next prompt", prompting, None, "ms")
    yield Row("open it and decode every token", decoding, None, "ms")


def _stepping(path: Path, reply: Trace, length: int) -> Callable[[], float]:
    library, conversation, tokens = Library(Database(path)), Conversation(owner=""), reply.tokens * 7
    turn = conversation.add(Turn(parent=None, role="assistant", stepping=True))
    lengths = iter(range(length, len(tokens)))

    def step() -> None:
        turn.set_trace(replace(reply, tokens=tokens[: next(lengths)]))
        library.save(conversation, turn)

    return partial(_milliseconds, step)


def store() -> Iterator[Row]:
    scored = viz.load(SMALL, device="cpu").score(PROSE[:3000])
    reply = replace(scored, tokens=scored.tokens[:500])
    with TemporaryDirectory() as folder:
        path = Path(folder, "conversations.sqlite")
        yield from _opening(path, reply)
        late, early = interleaved(_stepping(path, reply, 3000), _stepping(path, reply, 300), rounds=32)
    yield Row("save a step at 3,000 tokens against 300", late, early, "ms", is_cost=True)
