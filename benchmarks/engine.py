"""Decoding, drafts, cache reuse, batches, scoring and visitors, through the Python API."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import viz
from benchmarks.harness import DEFAULT, GPT2, LARGE, PROSE, PYTHIA, SMALL, STORY, Row, chosen, interleaved, short
from tests.support import baselines
from tests.support.measuring import timed
from viz.backends.local import checking
from viz.backends.local.checkpoint import Checkpoint
from viz.backends.local.model import LocalModel

SAMPLING: dict[str, Any] = {"temperature": 0.7, "top_p": 0.9, "seed": 1}
LENGTH = 128
TYPOS = (
    "Fix the typos in this paragraph, and change nothing else:\n\n"
    "The harbour was quiet when the ferry came in, and only a few gulls followd it to the pier. The captain had "
    "made the same crossing every morning for nineteen years, but he still checked the tide tables before he left "
    "the house. His daughter, who sold tickets in the small green hut, said that he trusted the paper more than his "
    "own eyes. On the way back they carried the post, two crates of apples and a teacher who had missd the early bus. "
    "Nobody spoke much, because the wind was cold and the engine was loud, and by noon the fog had closed in again."
)


def endless(name: str, device: str = "cpu") -> LocalModel:
    """A model that ignores its end token, so that every reply has the same length."""
    model = viz.load(name, device=device)
    assert isinstance(model, LocalModel)
    model.decoder.end_ids = frozenset()
    return model


def _cold(model: LocalModel, work: Callable[[], object]) -> float:
    model.network.pool.clear()
    return timed(work)


def reply_rate(model: LocalModel, prompt: Any, *, drafts: bool = True, **sampling: Any) -> float:
    model.decoder.use_drafts = drafts
    sampling = {"max_tokens": LENGTH, **SAMPLING, **sampling}
    return int(sampling["max_tokens"]) / _cold(model, lambda: model.generate(prompt, **sampling))


def plain_rate(plain: Any, ids: Sequence[int], count: int = LENGTH, *, greedy: bool = False) -> float:
    return count / timed(lambda: baselines.generate(plain, ids, count, greedy=greedy))


def _rate_rows(work: str, model: LocalModel, rival: Callable[[], float], length: int = LENGTH) -> Iterator[Row]:
    reply_rate(model, STORY, max_tokens=LENGTH)  # by the end of this, a large model has its int8 drafter
    measures = (partial(reply_rate, model, STORY, drafts=drafts, max_tokens=length) for drafts in (False, True))
    draftless, ours, theirs = interleaved(*measures, rival, rounds=3)
    yield Row(f"{work}, {short(model.name)}, drafts off", draftless, theirs, "tok/s")
    yield Row("the same with drafts, as by default", ours, theirs, "tok/s")


def decode() -> Iterator[Row]:
    for name in chosen(SMALL, DEFAULT, GPT2, PYTHIA):
        model = endless(name)
        ids = model.generate(STORY, max_tokens=1).context_ids
        yield from _rate_rows("against `generate()`", model, partial(plain_rate, baselines.load(name), ids))


def limit() -> Iterator[Row]:
    """No exact step can be quicker than reading each weight once."""
    model = endless(DEFAULT)
    weights = torch.ones(sum(path.stat().st_size for path in Checkpoint.find(model.name).weight_files()) // 4)
    ours, reads = interleaved(
        partial(reply_rate, model, STORY), lambda: 10 / timed(lambda: [weights.sum() for _ in range(10)]), rounds=5
    )
    yield Row(f"decode against only reading the weights, {short(DEFAULT)}", ours, reads, "tok/s")


def fused() -> Iterator[Row]:
    for name in chosen(SMALL, DEFAULT):
        with mock.patch.object(checking, "find_layout", return_value=None):
            general = endless(name)
        ours, theirs = interleaved(
            partial(reply_rate, endless(name), STORY), partial(reply_rate, general, STORY), rounds=5
        )
        yield Row(f"fused path against the general one, {short(name)}", ours, theirs, "tok/s")


def drafts() -> Iterator[Row]:
    model = viz.load(DEFAULT, device="cpu")
    assert isinstance(model, LocalModel)
    reply = model.generate([{"role": "user", "content": TYPOS}], temperature=0)
    ours, theirs = interleaved(
        partial(reply_rate, model, reply.context_ids, temperature=0, max_tokens=len(reply.tokens)),
        partial(plain_rate, baselines.load(DEFAULT), reply.context_ids, len(reply.tokens), greedy=True),
    )
    yield Row(f"fix the typos, {short(DEFAULT)}", ours, theirs, "tok/s")


def llama_cpp() -> Iterator[Row]:
    if not find_spec("llama_cpp"):
        print('Skipping llama.cpp; it needs: pip install ".[bench]"')
        return
    for name in chosen(SMALL, DEFAULT, LARGE):
        yield from _against_llama_cpp(endless(name), LENGTH // 2 if name == LARGE else LENGTH)


def _against_llama_cpp(model: LocalModel, length: int) -> Iterator[Row]:
    from llama_cpp import Llama

    from tests.support.gguf_file import write_gguf

    trace = model.generate(STORY, max_tokens=length, **SAMPLING)
    with tempfile.TemporaryDirectory() as folder:
        path, threads = write_gguf(model.name, Path(folder, "model.gguf")), torch.get_num_threads()
        rival = Llama(str(path), n_threads=threads, n_threads_batch=threads, verbose=False)

        def bare_decode() -> None:
            rival.reset()
            rival.eval(trace.context_ids)
            for token_id in trace.known_ids[:-1]:
                rival.eval([token_id])

        yield from _rate_rows("against llama.cpp F16", model, lambda: length / timed(bare_decode), length)


def _long_question(model: LocalModel, tokens: int) -> list[dict[str, Any]]:
    return [{"role": "user", "content": f"Explain this:\n{passage(model, tokens)}"}]


def reuse() -> Iterator[Row]:
    model, plain = endless(DEFAULT), baselines.load(DEFAULT)
    question = _long_question(model, 1400)
    reply = model.generate(question, max_tokens=64, **SAMPLING)
    follow_up = [*question, reply.as_message(), {"role": "user", "content": "Can you say that more simply?"}]
    branch: list[Any] = [*reply.tokens[:20], reply.tokens[20].top[1].id]
    warm = model.network.pool.take([*reply.context_ids, *reply.known_ids], None)
    assert warm

    def first_token(prompt: Any, prefix: Any) -> float:
        model.network.pool.clear()
        model.network.pool.put(warm.copy(len(warm.ids)))
        return timed(lambda: model.start(prompt, prefix=prefix, max_tokens=1).complete())

    for work, prompt, prefix in (("follow-up", follow_up, []), ("Retry", question, []), ("branch", question, branch)):
        first_token(prompt, prefix)
        trace = model.generate(prompt, prefix=prefix, max_tokens=1)
        reread = partial(baselines.generate, plain, [*trace.context_ids, *trace.known_ids[:-1]], 1)
        ours, theirs = interleaved(partial(first_token, prompt, prefix), partial(timed, reread))
        yield Row(f"first token of a {work} after 1,500 tokens", ours * 1e3, theirs * 1e3, "ms")


def batch() -> Iterator[Row]:
    model = endless(DEFAULT)
    for work, prompt in (("a short prompt", STORY), ("1,500 tokens", _long_question(model, 1470))):
        eight, one = interleaved(
            *(
                partial(timed, partial(model.generate_many, prompt, count, max_tokens=64, **SAMPLING))
                for count in (8, 1)
            )
        )
        yield Row(f"eight replies against one, after {work}", eight, one, "s", is_cost=True)


def passage(model: LocalModel, tokens: int) -> str:
    return "".join(model.vocabulary.spell(model.vocabulary.encode(PROSE)[:tokens]))


def _scoring_rows(count: int, rounds: int) -> Iterator[Row]:
    for name in chosen(SMALL, GPT2):
        model, plain = endless(name), baselines.load(name, dtype=torch.float32)
        ours, theirs = interleaved(
            partial(_cold, model, partial(model.score, passage(model, count))),
            partial(timed, partial(baselines.score, plain, model.vocabulary.encode(PROSE)[:count])),
            rounds=rounds,
            warm_up=rounds > 1,
        )
        yield Row(f"scoring {count:,} tokens, {short(name)}", ours, theirs, "s")


def score() -> Iterator[Row]:
    return _scoring_rows(1_000, rounds=5)


def score_long() -> Iterator[Row]:
    return _scoring_rows(10_000, rounds=1)


def crowd_rate(model: LocalModel, visitors: int) -> float:
    """Each has a thread, a seed and a cold cache of their own."""

    def visit(number: int) -> None:
        sampling: dict[str, Any] = SAMPLING | {"seed": number}
        model.for_visitor(str(number)).generate(STORY, max_tokens=LENGTH, **sampling)

    with ThreadPoolExecutor(visitors) as pool:
        return visitors * LENGTH / _cold(model, lambda: list(pool.map(visit, range(visitors))))


def crowd() -> Iterator[Row]:
    for name in chosen(SMALL, DEFAULT):
        model = endless(name)
        many, one = interleaved(partial(crowd_rate, model, 16), partial(crowd_rate, model, 1))
        yield Row(f"16 visitors in all, against one, {short(name)}", many, one, "tok/s")


def _rate_beside_scoring(model: LocalModel) -> float:
    scoring, is_done = model.start_scoring([PROSE]), threading.Event()
    next(scoring.work)

    def keep_scoring() -> None:
        while not is_done.is_set():
            next(scoring.work)

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(keep_scoring)
        rate = reply_rate(model, STORY)
        is_done.set()
        job.result()
    scoring.cancel()
    return rate


def beside() -> Iterator[Row]:
    for name in chosen(SMALL, DEFAULT):
        model = endless(name)
        shared, alone = interleaved(partial(_rate_beside_scoring, model), partial(reply_rate, model, STORY))
        yield Row(f"a reply beside scoring, against alone, {short(name)}", shared, alone, "tok/s")
