"""The app under load and abuse. `make stress` runs these, and prints their figures."""

import gc
import secrets
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import pairwise

import psutil
import pytest
from gradio_client.exceptions import AppError

import viz
from tests.errands import ERRANDS, LINES, STORY, api_client, lines, notes, scored_answer
from tests.serving import serving, tiny_loader, wait_until
from tests.support.client import Client
from tests.support.measuring import timed
from tests.support.programs import app_process
from tests.test_api import API_REFUSALS
from tests.test_limits import PAST_LIMITS
from tests.tiny import DISTILGPT2, GPT2, SMALL, ask
from viz.analysis.runs import Run
from viz.backends.local import scheduler
from viz.core.conversation import Conversation, Turn
from viz.core.reply import Reply
from viz.store.database import Database
from viz.ui.running import Ticket
from viz.ui.visitors import OWNER

pytestmark = pytest.mark.stress
LONG = {"max_tokens": 400, "seed": "1"}
QUESTIONS = [("why.look_ahead", "ahead-lane"), ("why.fillings", "why-lane"), ("why.attribution", "why-lane")]
POOLED = ("AnyIO", "ThreadPoolExecutor")  # threads that wait a while for more work


def load(name, progress):
    return viz.load(name, progress=progress)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def running(home):
    with serving(home, load, [SMALL]) as running:
        yield running


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def stopped_reply(client, message, before_stopping=lambda: None, **fields):
    session = secrets.token_hex(6)
    reply, events = client.start("replying.send", session=session, prompt=message, settings=LONG, **fields)
    before_stopping()
    client.stop(session)
    list(events)
    return reply


def break_off(client, name, event=None, stop=None, **fields):
    """Once it has begun, presses Stop in that view or, with none, drops the connection."""
    session = secrets.token_hex(6)
    with closing(client.events(name, event, session, **fields)) as events:
        outcome = next(outcome for outcome in events if outcome.patches)
        if stop:
            client.stop(session, stop)
            list(events)
    assert not outcome.error
    return outcome


def test_sixteen_visitors_get_what_they_get_alone(home, tiny_folder, monkeypatch):
    def visit(number):
        """Each starts with another errand, so that all kinds are under way at once."""
        first = number % len(ERRANDS)
        with Client(running.url) as client:
            return {errand.__name__: errand(client, number) for errand in ERRANDS[first:] + ERRANDS[:first]}

    def noting_kinds(requests, **options):
        slices = choose_slices(requests, **options)
        passes.append({task.request.is_decoding for task in slices.values()})
        return slices

    passes, choose_slices, together, alone = [], scheduler._choose_slices, [], []
    with serving(home, tiny_loader(tiny_folder), shared=True) as running, ThreadPoolExecutor(16) as pool:
        in_turn = timed(lambda: alone.extend(map(visit, range(16))))
        monkeypatch.setattr(scheduler, "_choose_slices", noting_kinds)
        at_once = timed(lambda: together.extend(pool.map(visit, range(16))))
    pairs = list(zip(together, alone, strict=True))
    same = {name: sum(one[name] == pytest.approx(other[name], abs=1e-3) for one, other in pairs) for name in alone[0]}
    mixed = passes.count({True, False})
    print(f"\n16 visitors: as alone {same}; {at_once:.0f} s together, {in_turn:.0f} s one after another")
    print(f"{mixed} of {len(passes)} passes held both replies and other work")
    assert all(len({str(visitor[name]) for visitor in alone}) == 16 for name in same) and mixed
    assert same["data_set"] == 16 and min(same.values()) >= 15  # a near-tie may go the other way


def test_two_hundred_rounds_leave_nothing_behind(home, tiny_folder):
    def one_round(number):
        is_stopped = number % 2
        reply = stopped_reply(client, notes(number))
        break_off(client, "replying.branch", {"key": reply.key, "index": 0, "row": 1}, settings=LONG)
        assert client.reopen(reply.conversation).texts[0] == notes(number)

        name, lane = QUESTIONS[number % 3]
        break_off(client, name, scored_answer(client, number), is_stopped and lane)

        run = break_off(client, "text.score", None, is_stopped and "text-result", text_text=lines(0, 40), split=LINES)
        client.run("scoring.delete", state=run.state)

        job = api.submit(notes(number), {"max_tokens": 1500}, api_name="/generate")
        next(job)
        job.cancel()
        wait_until(job.done)

    def rounds(count):
        for number in range(count):
            one_round(number)
        wait_until(lambda: not running.app.running.tickets)
        return megabytes(), sum(not thread.name.startswith(POOLED) for thread in threading.enumerate())

    with (
        serving(home, tiny_loader(tiny_folder), ["slow"]) as running,
        Client(running.url, "slow") as client,
        closing(api_client(client)) as api,
    ):
        (before, threads_before), (after, threads_after) = rounds(18), rounds(200)
        left = Counter(type(thing).__name__ for thing in gc.get_objects() if type(thing) in (Reply, Run, Ticket))
    print(f"\n200 rounds: {before:.0f} to {after:.0f} MB, {threads_before} to {threads_after} threads, left {left}")
    assert (left, threads_after <= threads_before, after - before < 50) == ({}, True, True)


def test_switching_models_in_mid_reply_ten_times(running):
    names, models, sizes = [SMALL, GPT2, DISTILGPT2] * 4, weakref.WeakSet(), []

    def switch(name, following):
        models.add(running.app.models.loaded(name))
        assert client.run("settings.choose_model", model=following).outputs["loaded-model"] == following

    with Client(running.url) as client:
        for name, following in pairwise(names[:11]):
            reply = stopped_reply(client, STORY, partial(switch, name, following), model=name)
            assert reply.text and not reply.error
            assert running.app.trace(OWNER, reply.key).model == name
            sizes.append(megabytes())
    print(f"\n10 switches: {len(models)} old model(s) held; {sizes[3]:.0f} MB after 4, {sizes[9]:.0f} MB after 10")
    assert len(models) <= 2 and sizes[9] < 1.3 * sizes[3]


@pytest.mark.skipif(not psutil.LINUX, reason="it caps another process")
def test_requests_past_the_limits_under_a_cap_on_memory_and_time(tiny_folder):
    def refused_by_page(name, fields, message):
        assert message in client.run(name, **fields).error

    def refused_by_api(name, arguments, message):
        with pytest.raises(AppError, match=message):
            api.predict(*arguments, api_name=name)

    def refused_question(name, message, **place):
        assert message in client.run(name, scored_answer(client, 1) | place).state["report"]["error"]

    with (
        app_process("--model", tiny_folder, "--shared") as (started, url),
        Client(url, tiny_folder) as client,
    ):
        before = [errand(client, 1) for errand in ERRANDS]
        process = psutil.Process(started.pid)
        process.rlimit(psutil.RLIMIT_DATA, [process.memory_info().data + 2**30] * 2)
        process.rlimit(psutil.RLIMIT_CPU, [int(sum(process.cpu_times()[:2])) + 60] * 2)
        refusals = [
            *(partial(refused_by_page, name, fields(client), message) for name, fields, message in PAST_LIMITS),
            *(partial(refused_by_api, *refusal) for refusal in API_REFUSALS),
            *(partial(refused_question, name, "no token", start=10**9, end=10**12) for name, _ in QUESTIONS),
        ]
        with closing(api_client(client)) as api:
            slowest = max(map(timed, refusals))
        assert [errand(client, 1) for errand in ERRANDS] == [pytest.approx(one, abs=1e-3) for one in before]
    print(f"\n{len(refusals)} requests past limits, with 1 GB and 60 s to spend: slowest refusal {slowest:.2f} s")


def test_a_thousand_conversations(running, home, smol):
    trace, store = smol.generate(ask(STORY), max_tokens=200, seed=1), Database(home / "conversations.sqlite")
    for number in range(1000):
        conversation = Conversation(owner=OWNER)
        question = conversation.add(Turn(parent=None, role="user", content=f"Chat {number}."))
        conversation.add(Turn(parent=question.id, role="assistant")).set_trace(trace)
        store.save(conversation, conversation.turns.values(), is_new=True)
    with Client(running.url, SMALL) as client:
        client.run("settings.start")
        for work, ask_app, expected in (
            ("list", client.chats, "Chat 999."),
            ("search", partial(client.chats, "chat 0."), "Chat 0."),
            ("open", lambda: client.reopen(conversation.id).texts, "Chat 999."),
        ):
            print(f"\n1,000 conversations: {work} in {timed(ask_app) * 1000:.0f} ms", end="")
            assert ask_app()[0] == expected
    print(f"; {store.path.stat().st_size / 1e6:.0f} MB on disk")
