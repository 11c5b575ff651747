"""Decoding, drafts, cache reuse, batches and scoring, through the Python API."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import viz
from benchmarks.harness import DEFAULT, GPT2, PROSE, PYTHIA, SMALL, STORY, Row, interleaved, short
from tests.support import baselines
from tests.support.measuring import timed
from viz.backends.local import checking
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


def _endless(name: str) -> LocalModel:
    """A model that ignores its end token, so that every reply has the same length."""
    model = viz.load(name, device="cpu")
    assert isinstance(model, LocalModel)
    model.decoder.end_ids = frozenset()
    return model


def _cold(model: LocalModel, work: Callable[[], object]) -> float:
    model.network.pool.clear()
    return timed(work)


def _rate(model: LocalModel, prompt: Any, *, drafts: bool = True, **sampling: Any) -> float:
    model.decoder.use_drafts = drafts
    sampling = {"max_tokens": LENGTH, **SAMPLING, **sampling}
    return int(sampling["max_tokens"]) / _cold(model, lambda: model.generate(prompt, **sampling))


def _plain_rate(plain: Any, ids: Sequence[int], count: int = LENGTH, *, greedy: bool = False) -> float:
    return count / timed(lambda: baselines.generate(plain, ids, count, greedy=greedy))


def _rate_rows(work: str, model: LocalModel, rival: Callable[[], float], goal: str) -> Iterator[Row]:
    measures = partial(_rate, model, STORY), partial(_rate, model, STORY, drafts=False), rival
    ours, draftless, theirs = interleaved(*measures, rounds=5)
    yield Row(f"{work}, {short(model.name)}", ours, theirs, "tok/s", goal, higher_is_better=True)
    yield Row("the same with drafts off", draftless, theirs, "tok/s", "", higher_is_better=True)


def decode() -> Iterator[Row]:
    for name, goal in ((SMALL, "3x; 5x"), (DEFAULT, "3x; 5x"), (GPT2, "1.5x; 3x"), (PYTHIA, "1.5x; 3x")):
        model = _endless(name)
        ids = model.generate(STORY, max_tokens=1).context_ids
        yield from _rate_rows("decode", model, partial(_plain_rate, baselines.load(name), ids), goal)


def limit() -> Iterator[Row]:
    """No exact step can be quicker than reading each weight once."""
    model = _endless(DEFAULT)
    weights = torch.ones(sum(path.stat().st_size for path in model.checkpoint.weight_files()) // 4)
    ours, reads = interleaved(
        partial(_rate, model, STORY), lambda: 10 / timed(lambda: [weights.sum() for _ in range(10)]), rounds=5
    )
    yield Row(f"decode against only reading the weights, {short(DEFAULT)}", ours, reads, "tok/s", "", True)


def fused() -> Iterator[Row]:
    for name in (SMALL, DEFAULT):
        with mock.patch.object(checking, "find_layout", return_value=None):
            general = _endless(name)
        ours, theirs = interleaved(partial(_rate, _endless(name), STORY), partial(_rate, general, STORY), rounds=5)
        yield Row(f"fused path against the general one, {short(name)}", ours, theirs, "tok/s", "1.3x", True)


def drafts() -> Iterator[Row]:
    model = viz.load(DEFAULT, device="cpu")
    assert isinstance(model, LocalModel)
    reply = model.generate([{"role": "user", "content": TYPOS}], temperature=0)
    ours, theirs = interleaved(
        partial(_rate, model, reply.context_ids, temperature=0, max_tokens=len(reply.tokens)),
        partial(_plain_rate, baselines.load(DEFAULT), reply.context_ids, len(reply.tokens), greedy=True),
    )
    yield Row(f"fix the typos, {short(DEFAULT)}", ours, theirs, "tok/s", "aim 10x", higher_is_better=True)


def llama_cpp() -> Iterator[Row]:
    if not find_spec("llama_cpp"):
        print('Skipping llama.cpp; it needs: pip install ".[bench]"')
        return
    for name in (SMALL, DEFAULT):
        yield from _against_llama_cpp(_endless(name))


def _against_llama_cpp(model: LocalModel) -> Iterator[Row]:
    from llama_cpp import Llama

    from tests.support.gguf_file import write_gguf

    trace = model.generate(STORY, max_tokens=LENGTH, **SAMPLING)
    with tempfile.TemporaryDirectory() as folder:
        path, threads = write_gguf(model.name, Path(folder, "model.gguf")), torch.get_num_threads()
        rival = Llama(str(path), n_threads=threads, n_threads_batch=threads, verbose=False)

        def bare_decode() -> None:
            rival.reset()
            rival.eval(trace.context_ids)
            for token_id in trace.known_ids[:-1]:
                rival.eval([token_id])

        yield from _rate_rows("against llama.cpp F16", model, lambda: LENGTH / timed(bare_decode), "aim over 1x")


def _long_question(model: LocalModel, tokens: int) -> list[dict[str, Any]]:
    passage = "".join(model.vocabulary.spell(model.vocabulary.encode(PROSE)[:tokens]))
    return [{"role": "user", "content": f"Explain this:\n{passage}"}]


def reuse() -> Iterator[Row]:
    model, plain = _endless(DEFAULT), baselines.load(DEFAULT)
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
        yield Row(f"first token of a {work} after 1,500 tokens", ours * 1e3, theirs * 1e3, "ms", "8x; 20x")


def batch() -> Iterator[Row]:
    model = _endless(DEFAULT)
    for work, prompt, goal in (
        ("a short prompt", STORY, "at most 2x"),
        ("1,500 tokens", _long_question(model, 1470), ""),
    ):
        eight, one = interleaved(
            *(
                partial(timed, partial(model.generate_many, prompt, count, max_tokens=64, **SAMPLING))
                for count in (8, 1)
            )
        )
        yield Row(f"eight replies against one, after {work}", eight, one, "s", goal, is_cost=True)


def score() -> Iterator[Row]:
    for name in (SMALL, GPT2):
        model, plain = _endless(name), baselines.load(name, dtype=torch.float32)
        for count, goal in ((1_000, "1.2x; 2x"), (10_000, "0.9x; 2x")):
            ids = model.vocabulary.encode(PROSE)[:count]
            text = "".join(model.vocabulary.spell(ids))
            ours, theirs = interleaved(
                partial(_cold, model, partial(model.score, text)),
                partial(timed, partial(baselines.score, plain, ids)),
                rounds=7 if count == 1_000 else 1,
                warm_up=count == 1_000,
            )
            yield Row(f"scoring {count:,} tokens, {short(name)}", ours, theirs, "s", goal)
