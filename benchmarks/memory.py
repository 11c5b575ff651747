"""Peak memory of a fresh process that loads a model and uses it."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import viz
from benchmarks.harness import DEFAULT, GPT2, PROSE, STORY, Row
from tests.support.measuring import peak_memory


def _ours() -> None:
    viz.load(DEFAULT, device="cpu").generate(STORY, max_tokens=32)


def _float32() -> None:
    from tests.support import baselines

    baselines.generate(baselines.load(DEFAULT, dtype="float32"), range(40), 32)


def _score(characters: int) -> None:
    viz.load(GPT2, device="cpu").score(PROSE[:characters])


def _peak_after(work: Callable[[], None]) -> float:
    work()
    return peak_memory()


def in_fresh_process(work: Callable[[], None]) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_after, work).result()


def memory() -> Iterator[Row]:
    ours, theirs = map(in_fresh_process, (_ours, _float32))
    yield Row("peak memory, default model", ours, theirs, "GB", is_cost=True)
    long, brief = (in_fresh_process(partial(_score, characters)) for characters in (45_000, 4_500))
    yield Row("peak memory, scoring 45,000 characters against 4,500", long, brief, "GB", is_cost=True)
