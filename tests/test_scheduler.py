"""Which rows share a pass, shown with a forward pass that the test holds up; then real replies from many threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import viz
from tests.tiny import PROSE, VOCABULARY_SIZE, ask, plain_model, save_tiny, worst_error
from viz.backends.local import scheduler as scheduling
from viz.backends.local.forward import Forward, Row
from viz.backends.local.general_cache import GeneralCache
from viz.backends.local.scheduler import Scheduler

HOLD, FAULT, INTERRUPT = -1, -2, -3


class Echo(Forward):
    """An id's logits are that id. A pass that has HOLD in it waits for the test."""

    chunk_length, slice_length = 20, 3

    def __init__(self):
        self.passes, self.holding, self.released = [], threading.Event(), threading.Event()
        self.interrupts = 1

    def new_cache(self):
        return GeneralCache(())

    def __call__(self, rows):
        ids = [token_id for row in rows for token_id in row.ids]
        if HOLD in ids:
            self.holding.set()
            self.released.wait()
        else:
            self.passes.append(sorted(list(row.ids) for row in rows))
        if FAULT in ids:
            raise ValueError("a fault")
        if INTERRUPT in ids and self.interrupts:
            self.interrupts -= 1
            raise KeyboardInterrupt
        for row in rows:
            row.cache.ids += row.ids
        return [np.array(row.ids[len(row.ids) - row.keep :]) for row in rows]

    def step(self, token_id):
        return Row(self.new_cache(), [token_id], is_decoding=True)

    def text(self, ids, keep=None):
        return Row(self.new_cache(), list(ids), keep=len(ids) if keep is None else keep)


@pytest.fixture
def echo():
    return Echo()


def together(echo, *rows, scheduler=None):
    """Each row comes from a thread of its own, and all are waiting when the first of them is served."""
    scheduler = scheduler or Scheduler()
    with ThreadPoolExecutor(len(rows) + 1) as pool:
        pool.submit(scheduler.run, echo, [echo.text([HOLD])])
        echo.holding.wait()
        futures = [pool.submit(lambda row=row: scheduler.run(echo, [row])[0].tolist()) for row in rows]
        while len(scheduler._requests) <= len(rows):
            time.sleep(0.001)
        echo.released.set()
    return futures


def test_all_waiting_replies_share_one_pass(echo):
    futures = together(echo, *map(echo.step, range(16)))
    assert echo.passes == [[future.result() for future in futures]] == [[[number] for number in range(16)]]


def test_a_text_is_sliced_beside_a_reply_and_its_logits_are_joined(echo, monkeypatch):
    monkeypatch.setattr(scheduling, "_REPLY_PAUSE", float("inf"))
    reply, text = together(echo, echo.step(99), echo.text(range(10), keep=7))
    assert echo.passes == [[[0, 1, 2, 3], [99]], [[4, 5, 6]], [[7, 8, 9]]]
    assert (reply.result(), text.result()) == ([99], [3, 4, 5, 6, 7, 8, 9])


@pytest.mark.parametrize("how", ["ends", "vanishes"])
def test_slices_grow_again_once_a_reply_is_gone(echo, how, monkeypatch):
    monkeypatch.setattr(scheduling, "_REPLY_PAUSE", float("inf") if how == "ends" else 0)
    scheduler = Scheduler()
    scheduler.run(echo, [echo.step(99)])
    if how == "ends":
        scheduler.note_reply_ended()
    scheduler.run(echo, [echo.text(range(30))])
    assert [len(rows[0]) for rows in echo.passes] == [1, 20, 10]


def test_a_short_prompt_goes_before_a_long_text(echo):
    together(echo, echo.text(range(100, 140)), echo.text(range(5)))
    assert echo.passes[0] == [[*range(5)], [*range(100, 115)]]


def test_a_pass_waits_for_the_replies_of_the_last_one(echo, monkeypatch):
    monkeypatch.setattr(scheduling, "_PATIENCE", 1e6)
    scheduler = Scheduler()
    together(echo, echo.step(1), echo.step(2), scheduler=scheduler)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(scheduler.run, echo, [echo.step(3)])
        while not scheduler._is_running and len(echo.passes) == 1:
            time.sleep(0.001)
        scheduler.run(echo, [echo.step(4)])
    assert echo.passes == [[[1], [2]], [[3], [4]]]


def test_a_fault_ends_only_the_work_that_has_it(echo):
    first, faulty, last = together(echo, echo.step(1), echo.step(FAULT), echo.text([2, 3]))
    assert (first.result(), str(faulty.exception()), last.result()) == ([1], "a fault", [2, 3])


def test_others_go_on_when_the_thread_that_runs_the_pass_is_interrupted(echo):
    futures = together(echo, echo.step(1), echo.step(INTERRUPT), echo.step(2))
    outcomes = [future.exception() or future.result() for future in futures]
    assert sum(isinstance(outcome, KeyboardInterrupt) for outcome in outcomes) == 1
    assert sum(outcome == [sent] for outcome, sent in zip(outcomes, (1, INTERRUPT, 2), strict=True)) == 2


@pytest.mark.parametrize("family", ["llama", "gemma2", "lfm2"])
def test_visitors_get_what_they_get_alone(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    model, plain, shared = viz.load(folder), plain_model(folder), []
    forward = type(model.network.forward)

    def slow_pass(self, rows, call=forward.__call__):
        shared.append(len(rows))
        time.sleep(0.001)  # so that the other threads arrive
        return call(self, rows)

    monkeypatch.setattr(forward, "__call__", slow_pass)

    def visit(number):
        view = model.for_visitor(str(number))
        if number < 2:
            return view.score(PROSE * (1 + number))
        return view.generate(ask(PROSE[: 9 * number]), max_tokens=30, seed=number, temperature=number % 2)

    abandoned = model.stream(PROSE, seed=1)
    begun = [next(abandoned).id for _ in range(3)]
    with ThreadPoolExecutor(8) as pool:
        traces = list(pool.map(visit, range(8)))
    assert max(shared) > 1
    assert [trace.ids for trace in traces] == [visit(number).ids for number in range(8)]
    assert max(worst_error(trace, plain) for trace in traces) < 1e-4
    assert [*begun, next(abandoned).id] == model.generate(PROSE, seed=1, max_tokens=4).ids


def test_a_visitors_bad_setting_costs_others_nothing(tiny):
    tiny.for_visitor("ann").generate(PROSE, max_tokens=1)
    size = tiny.network.pool.size
    with pytest.raises(viz.InputError):
        tiny.for_visitor("bob").generate(PROSE, logit_bias=dict.fromkeys(range(VOCABULARY_SIZE), -100))
    assert tiny.network.pool.size == size > 0
