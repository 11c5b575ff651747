"""Models behind a server: what Tokenhue adds to a bare client, and many visitors at once."""

import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

import viz
from benchmarks.harness import STORY, Row, interleaved
from tests.support.client import Client
from tests.support.measuring import timed
from tests.support.programs import app_process
from tests.support.servers import llama_server, program
from tests.support.stand_in import openai, paced, stand_in

LENGTH, VISITORS, PACE = 128, 16, 50


def server() -> Iterator[Row]:
    if not program("llama-server"):
        print("Skipping llama-server; `make test-servers` installs it.")
        return
    sampling: dict[str, Any] = {"max_tokens": LENGTH, "temperature": 0}
    with llama_server() as url, httpx.Client(trust_env=False, timeout=120) as client:
        model, counts = viz.load(server=url), []

        def bare() -> None:
            body = {"messages": STORY, "stream": True, "logprobs": True, "top_logprobs": 5} | sampling
            with client.stream("POST", f"{url}/v1/chat/completions", json=body) as answer:
                chunks = [json.loads(line[5:]) for line in answer.iter_lines() if line.startswith("data: {")]
            counts.append(chunks[-1]["timings"]["predicted_n"])

        def through_tokenhue() -> None:
            counts.append(len(model.generate(STORY, **sampling).tokens))

        ours, theirs = interleaved(
            lambda: 1 / timed(through_tokenhue) * counts[-1], lambda: 1 / timed(bare) * counts[-1], rounds=7
        )
    yield Row("llama-server, against a bare client", ours, theirs, "tok/s")


def visitors() -> Iterator[Row]:
    def pace(client: Client) -> float:
        start = time.perf_counter()
        reply = client.say(settings={"max_tokens": 10 * PACE})
        assert not reply.error, reply.error
        return 10 * PACE / (time.perf_counter() - start)

    with (
        stand_in(openai(paced(1 / PACE))) as source,
        tempfile.TemporaryDirectory() as home,
        app_process("--server", source.url, "--shared", home=home) as (_, url),
        ThreadPoolExecutor(VISITORS) as pool,
    ):
        clients = [Client(url, "stand-in") for _ in range(VISITORS)]
        slowest, alone = interleaved(lambda: min(pool.map(pace, clients)), lambda: pace(clients[0]), rounds=1)
    yield Row(f"the slowest of {VISITORS} visitors, against one alone", slowest, alone, "tok/s")
