"""Many items: options after one prompt, short sentences, memory, and a server with latency."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import viz
from benchmarks.harness import PROSE, SMALL, Row, interleaved
from benchmarks.memory import in_fresh_process
from tests.support import baselines
from tests.support.measuring import timed
from tests.support.stand_in import Answer, stand_in
from viz.backends.local.model import LocalModel
from viz.cli import main

OPTIONS = [" a name", " a block", " the module", " nothing at all"]
LATENCY = 0.1


def _sentences(count: int) -> list[str]:
    """Of 5 to 12 words."""
    words = PROSE.split() * (1 + count // 400)
    return [" ".join(words[12 * number : 12 * number + 5 + number * 5 % 8]) for number in range(count)]


def _small() -> tuple[LocalModel, Any]:
    model = viz.load(SMALL, device="cpu")
    assert isinstance(model, LocalModel)
    return model, baselines.load(SMALL, dtype="float32")


def _loop(plain: Any, texts: list[list[int]]) -> None:
    for ids in texts:
        baselines.score(plain, ids)


def choices() -> Iterator[Row]:
    model, plain = _small()
    prompt = model.vocabulary.encode(PROSE[:2000])[:200]

    def choosing() -> float:
        model.network.pool.clear()
        return timed(partial(model.choose, prompt, OPTIONS))

    whole = [prompt + model.vocabulary.encode(option) for option in OPTIONS]
    ours, theirs = interleaved(choosing, partial(timed, partial(_loop, plain, whole)))
    yield Row("four options after 200 tokens, against a full pass for each", ours, theirs, "s")


def sentences(count: int = 1000) -> Iterator[Row]:
    model, plain = _small()
    texts = _sentences(count)
    ids = list(map(model.vocabulary.encode, texts))
    model.score_many(texts[:8])
    works: tuple[Callable[[], object], ...] = (
        lambda: deque(viz.score_each(model, texts), 0),
        partial(_loop, plain, ids),
        partial(baselines.score_padded, plain, ids),
    )
    ours, loop, padded = map(timed, works)
    yield Row(f"{count:,} short sentences, against a loop", ours, loop, "s")
    yield Row("the same, against padded batches of 32", ours, padded, "s")


def _score_to_json(model: str, count: int, folder: str) -> None:
    Path(folder, "in.txt").write_text("\n".join(_sentences(count)))
    with suppress(SystemExit):
        main(["score", f"{folder}/in.txt", "--lines", "--model", model, "--output", f"{folder}/{count}.json"])
    assert Path(folder, f"{count}.json").exists()


def items() -> Iterator[Row]:
    """With a tiny model, whose weights hide nothing."""
    from tests.tiny import save_tiny

    with TemporaryDirectory() as folder:
        model = save_tiny(Path(folder, "model"))
        many, few = (in_fresh_process(partial(_score_to_json, model, count, folder)) for count in (20_000, 2000))
    yield Row("peak memory, 20,000 items to JSON against 2,000", many, few, "GB", is_cost=True)


def _distant_vllm(path: str, body: Any) -> Answer:
    time.sleep(LATENCY)
    if path == "/v1/models":
        return Answer({"data": [{"id": "served", "owned_by": "vllm"}]})
    if path == "/tokenize":
        return Answer({"tokens": [0] * body.get("add_special_tokens", 0) + list(body.get("prompt", "").encode())})
    rows = [{token_id: {"logprob": -1.0, "rank": 1, "decoded_token": chr(token_id)}} for token_id in body["prompt"]]
    return Answer({"choices": [{"prompt_logprobs": [None, *rows[1:]]}]})


def concurrency() -> Iterator[Row]:
    def rate(url: str, at_once: int, count: int) -> float:
        with mock.patch.dict(os.environ, TOKENHUE_CONCURRENCY=str(at_once)):
            model = viz.load(server=url)
        return count / timed(lambda: deque(viz.score_each(model, [f"Sentence {n}." for n in range(count)]), 0))

    with stand_in(_distant_vllm) as server:
        ours, alone = rate(server.url, 32, 512), rate(server.url, 1, 24)
    yield Row("32 items at once against one, at 100 ms of latency", ours, alone, "items/s")
