"""The app under load and abuse, with the small chat model. `make stress` runs these, and prints their figures."""

import gc
import random
import secrets
import sqlite3
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise

import httpx
import psutil
import pytest

import viz
from tests.serving import serving, wait_until
from tests.support.client import Client
from tests.support.measuring import timed
from tests.support.programs import app_process
from tests.test_limits import PAST_LIMITS
from tests.tiny import DISTILGPT2, GPT2, SMALL, ask
from viz.core.conversation import Conversation, Turn
from viz.core.reply import Reply
from viz.store.database import Database
from viz.ui.visitors import OWNER

pytestmark = pytest.mark.stress
STORY = "Write a long story about a lighthouse."
LONG = {"max_tokens": 400, "seed": "1"}


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def running(home):
    with serving(home, lambda name, progress: viz.load(name, progress=progress), [SMALL]) as running:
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


def assert_sound(home):
    with closing(sqlite3.connect(home / "conversations.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


def test_sixteen_visitors_get_the_replies_that_they_get_alone():
    def visit(seed):
        with Client(url, SMALL) as client:
            return client.say(f"{STORY} Make it number {seed}.", settings={"max_tokens": 64, "seed": str(seed)}).text

    with app_process("--model", SMALL, "--shared") as (_, url), ThreadPoolExecutor(16) as pool:
        visit(99)
        together, alone = [], []
        at_once = timed(lambda: together.extend(pool.map(visit, range(16))))
        in_turn = timed(lambda: alone.extend(map(visit, range(16))))
    same = sum(one == other for one, other in zip(together, alone, strict=True))
    print(f"\n16 visitors: {same} replies as alone; {at_once:.1f} s together, {in_turn:.1f} s one after another")
    assert len(set(alone)) == 16 and same >= 15  # a near-tie may go the other way


def test_two_hundred_rounds_leave_nothing_behind(running):
    def rounds(count):
        for number in range(count):
            with Client(running.url, SMALL) as client:
                reply = stopped_reply(client, f"{STORY} {number}")
                _, events = client.start("replying.branch", {"key": reply.key, "index": 0, "row": 1}, settings=LONG)
                assert client.reopen(reply.conversation).texts[0] == f"{STORY} {number}"
                events.close()
        wait_until(lambda: not running.app.running.tickets)
        return megabytes(), psutil.Process().num_threads()

    (before, threads_before), (after, threads_after) = rounds(50), rounds(200)
    replies = sum(type(thing) is Reply for thing in gc.get_objects())
    print(
        f"\n200 rounds: {before:.0f} to {after:.0f} MB, {threads_before} to {threads_after} threads, {replies} replies"
    )
    assert (replies, threads_after <= threads_before + 1, after - before < 50) == (0, True, True)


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


def test_twenty_kills_lose_no_finished_message(home):
    chance, finished = random.Random(0), []
    for _ in range(20):
        with app_process("--model", SMALL) as (process, url), Client(url, SMALL) as client:
            reply = client.say(STORY)
            threading.Timer(chance.uniform(0, 1.5), process.kill).start()
            with suppress(httpx.TransportError):
                while reply.is_finished:
                    finished.append(reply)
                    reply = client.say("Go on.", after=reply, settings={"max_tokens": chance.randint(1, 4)})
    store = Database(home / "conversations.sqlite")
    lost = [one for one in finished if store.load(OWNER, one.conversation).turn(one.turn).trace.text != one.text]
    print(f"\n20 kills: {len(finished)} finished replies, {len(lost)} lost")
    assert not lost
    assert_sound(home)


@pytest.mark.skipif(not psutil.LINUX, reason="it caps another process")
def test_requests_past_the_limits_under_a_cap_on_memory_and_time(tiny_folder):
    with app_process("--model", tiny_folder, "--shared") as (started, url), Client(url, tiny_folder) as client:
        client.say()
        process, slowest = psutil.Process(started.pid), 0
        process.rlimit(psutil.RLIMIT_DATA, [process.memory_info().data + 2**30] * 2)
        process.rlimit(psutil.RLIMIT_CPU, [int(sum(process.cpu_times()[:2])) + 30] * 2)
        for name, fields, message in PAST_LIMITS:
            request, start = fields(client), time.perf_counter()
            assert message in client.run(name, **request).error
            slowest = max(slowest, time.perf_counter() - start)
        assert not client.say().error
    print(f"\n{len(PAST_LIMITS)} requests past limits, with 1 GB and 30 s to spend: slowest refusal {slowest:.2f} s")


def test_two_copies_share_a_data_folder(home, tiny_folder):
    def chatter(url):
        with Client(url, tiny_folder) as client:
            return [client.say(f"From {url}", after=first) for _ in range(50)]

    with app_process("--model", tiny_folder) as (_, one), app_process("--model", tiny_folder) as (_, other):
        with Client(one, tiny_folder) as client:
            first = client.say()
        with ThreadPoolExecutor(4) as pool:
            replies = [reply for some in pool.map(chatter, [one, other] * 2) for reply in some]
    saved = Database(home / "conversations.sqlite").load(OWNER, first.conversation)
    print(f"\nTwo copies: {len(replies)} replies to one conversation, {len(saved.turns)} messages in it")
    assert not [reply for reply in replies if reply.error or reply.warnings]
    assert [saved.turn(reply.turn).content for reply in replies] == [reply.text for reply in replies]
    assert_sound(home)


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
