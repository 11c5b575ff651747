"""The Chat tab's events, raised with no browser."""

import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.serving import serving, tiny_loader, wait_until
from tests.support.client import Client
from tests.support.programs import ROOT, app_process
from tests.support.servers import free_port
from tests.tiny import END, PROSE, ask, save_tiny
from viz.backends.local.decoding import Decoder
from viz.core.errors import ModelError
from viz.store.database import Database
from viz.ui.visitors import OWNER

ENDLESS = {"max_tokens": 2000}


def conversation_of(running, outcome):
    return running.app.library.open(OWNER, outcome.conversation)


def trace_of(running, outcome):
    return conversation_of(running, outcome).turn(outcome.turn).trace


def test_the_page_gets_what_python_gets(client, running):
    reply = client.say("Hi", system="Be brief.", settings={"seed": "3", "temperature": 0.7})
    messages = [{"role": "system", "content": "Be brief."}, *ask("Hi")]
    expected = running.app.models.loaded("tiny").generate(messages, max_tokens=12, seed=3, temperature=0.7)
    assert (trace_of(running, reply).ids, reply.text) == (expected.ids, expected.text)


def test_a_choice_is_taken_only_at_the_step_that_offered_it(client, running):
    stepping = client.run("stepping.rewind", {"key": client.say().key, "index": 3})
    for _ in range(2):
        step = client.run("stepping.step", {"key": stepping.key, "index": 3, "force": 70})
    assert trace_of(running, step).ids[3:] == [70]


def test_logit_bias_is_for_the_chosen_model_alone(client, running):
    reply = client.say()
    event, settings = {"key": reply.key, "index": 0}, {"max_tokens": 3, "logit_bias": "70: 100"}
    assert trace_of(running, client.run("replying.branch", event, settings=settings)).ids == [70] * 3
    assert not trace_of(running, client.run("replying.branch", event, settings=settings, model="slow")).sampling.get(
        "logit_bias"
    )
    banning = client.run("inspector.ban", {"token": 70}, state={"pinned_key": reply.key}, model="slow")
    assert "first choose that model" in banning.error


def test_messages_that_were_scored_before_are_coloured_again(client):
    reply = client.say()
    for _ in range(2):
        coloured = client.run("replying.score", state=reply.state | {"colour_own": True})
        assert 'class="plain"' not in coloured.of("replace")[-1]["html"]


def test_a_branch_goes_on_from_exactly_those_ids(client, running):
    first = client.say()
    original = trace_of(running, first)
    other = next(entry for entry in original.tokens[5].top if entry.id != original.ids[5])
    event = {"key": first.key, "index": 5, "force": other.id}
    branch = trace_of(running, client.run("replying.branch", event, settings={"max_tokens": 3}))
    assert (branch.context_ids, branch.ids[:6]) == (original.context_ids, [*original.ids[:5], other.id])
    assert [token.origin for token in branch.tokens] == ["sampled"] * 5 + ["forced"] + ["sampled"] * 3
    assert branch.tokens[5].logprob == pytest.approx(other.logprob, abs=1e-4)
    assert trace_of(running, first) == original


def test_continue_gives_the_reply_that_was_cut_off(client, running):
    cut = client.say(settings={"seed": "1", "max_tokens": 5})
    continued = client.run("replying.continue", {"key": cut.key}, settings={"max_tokens": 7, "temperature": 0})
    assert continued.turn == cut.turn
    assert trace_of(running, cut).ids == trace_of(running, client.say(settings={"seed": "1"})).ids


def test_continuing_an_answered_reply_leaves_it_as_it_was(client, running):
    first = client.say()
    client.say(after=first)
    assert client.run("replying.continue", {"key": first.key}, settings={"max_tokens": 3}).turn != first.turn
    assert len(trace_of(running, first).tokens) == 12


def test_retry_and_edit_can_keep_the_seed(client, running):
    first, short = client.say(), {"max_tokens": 12, "temperature": 1, "top_p": 1}
    seed, question = trace_of(running, first).sampling["seed"], conversation_of(running, first).turn(first.turn).parent
    assert trace_of(running, client.run("replying.retry", {"key": first.key}, settings=short)).sampling["seed"] != seed
    assert client.run("replying.retry", {"key": first.key}, settings=short, same_seed=True).text == first.text
    edit = {"key": f"{first.conversation}/{question}", "message": "Other"}
    assert trace_of(running, client.run("replying.edit", edit, settings=short, same_seed=True)).sampling["seed"] == seed


def test_a_token_costs_the_same_bytes_however_long_the_history(client, running, monkeypatch):
    monkeypatch.setattr("viz.ui.job.UPDATE_SECONDS", 0)  # or the number of updates would depend on the machine
    reply, sizes = client.say(), []
    for _ in range(6):
        reply = client.say(after=reply, settings={"max_tokens": 60})
        assert reply.of("tokens") and len(trace_of(running, reply).tokens) == 60
        sizes.append(reply.size / 60)
    assert max(sizes) < 1.1 * min(sizes) < 3000


def test_a_step_sends_the_same_amount_however_long_the_reply(client, running):
    sizes = []
    for length in (150, 1500):
        reply = client.say(settings={"max_tokens": length, "top_k": 20})
        stepping = client.run("stepping.rewind", {"key": reply.key, "index": length})
        step = client.run("stepping.step", {"key": stepping.key, "index": length}, state=stepping.state)
        assert len(trace_of(running, step).tokens) == length + 1
        back = client.run("stepping.step_back", {"key": stepping.key, "index": length + 1}, state=stepping.state)
        assert trace_of(running, back).ids == trace_of(running, reply).ids
        sizes.append(step.size + back.size)
    assert sizes[1] < 1.3 * sizes[0]


def test_a_long_chat_opens_with_only_its_end_drawn(client):
    messages = [{"role": role, "content": PROSE} for _ in range(20) for role in ("user", "assistant")]
    opened = client.reopen(client.run("browsing.bring_in", messages=json.dumps(messages)).conversation)
    assert opened.texts == [PROSE] * 40
    assert 0 < opened.html.count('class="passage') < 10
    first_reply = opened.html.split('data-id="')[2].partition('"')[0]
    drawn = client.run("browsing.draw", {"turns": [first_reply]}, state=opened.state)
    assert (drawn.html.count('class="passage'), "undrawn" in drawn.html) == (1, False)


def test_visitors_share_the_model_and_keep_their_seeds(running):
    def reply(seed):
        with Client(running.url, "slow") as client:
            return client.say(f"Seed {seed}", settings={"seed": str(seed)}).text

    with Client(running.url, "slow") as talker:
        _, endless = talker.start("replying.send", prompt="Hi", settings=ENDLESS)
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(reply, range(3)))
        assert running.app.running.tickets, "the others had to wait for the long reply"
        endless.close()
    assert together == [reply(seed) for seed in range(3)]


def test_leaving_stops_the_reply_and_keeps_what_came(running):
    with Client(running.url, "slow") as client:
        started, events = client.start("replying.send", prompt="Hi", settings=ENDLESS)
        events.close()
    wait_until(lambda: not running.app.running.tickets)
    trace = trace_of(running, started)
    assert trace.finish == "cancelled"
    assert 0 < len(trace.tokens) < 1000


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"message": PROSE * 40}, "too long"),
        ({"settings": {"top_p": 7}}, "Top-p must be a number above 0, up to 1, not 7."),
        ({"settings": {"seed": "abc"}}, "Seed must be a whole number"),
        ({"settings": {"max_tokens": 10**5}}, "at most 16,384"),
        ({"count": 9}, "Replies at once must be a whole number from 1 to 8."),
        ({"model": "./no/such/model"}, "There is no model"),
    ],
    ids=range(6),
)
def test_a_refused_message_changes_nothing(client, running, fields, message):
    first = client.say()
    assert message in client.say(after=first, **fields).error
    assert len(conversation_of(running, first).turns) == 2


@pytest.mark.parametrize("drawn", [0, 3])
def test_a_failed_reply_keeps_what_came_and_its_cause(client, running, monkeypatch, drawn):
    first, draw = client.say(), Decoder._draw

    def fail_soon(self, reply, *arguments):
        if reply.drawn == drawn:
            raise ModelError("The cable <came> out.")
        return draw(self, reply, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "_draw", fail_soon)
        failed = client.say("Second", after=first)
    trace = trace_of(running, failed)
    assert (failed.error, trace.finish, len(trace.tokens)) == ("The cable <came> out.", "error", drawn)
    assert "The cable &lt;came&gt; out." in client.reopen(first.conversation).html
    prompt = running.app.models.loaded("tiny").describe(
        trace_of(running, client.say("Third", after=failed)).context_ids
    )
    assert "".join(token.text for token in prompt).count("assistant\n") == (3 if drawn else 2)


def test_a_full_disk_gives_a_message_and_the_chat_goes_on(client, running, monkeypatch):
    connect = sqlite3.connect

    def connect_to_full_disk(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # which SQLite takes as "no more than now"
        return connection

    database = running.app.library._database
    first = client.say()
    with connect(database.path) as connection:
        connection.execute("VACUUM")
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_to_full_disk)
        second = client.say(after=first, settings={"max_tokens": 400})
    assert "disk is full" in second.warnings[-1]
    assert not second.error
    client.say(after=second)
    assert len(database.load(OWNER, first.conversation).turns) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "valid JSON"), ("[]", "message"), ('[{"role": "cat", "content": ""}]', "role"), ("[" * 10**5, "JSON")],
    ids=range(4),
)
def test_a_bad_import(client, text, message):
    assert message in client.run("browsing.bring_in", messages=text).error


def test_a_changed_model_scores_the_kept_tokens_again(tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder)) as running, Client(running.url) as client:
        first = client.say()
        running.app.models.loaded("tiny")._revision = "retrained"
        branch = client.run("replying.branch", {"key": first.key, "index": 4}, settings={"max_tokens": 1})
        branch = trace_of(running, branch)
    assert [token.origin for token in branch.tokens] == ["forced"] * 4 + ["sampled"]
    assert "scored again" in branch.notes[0]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP])
def test_an_end_in_mid_reply_loses_no_finished_message(tmp_path, monkeypatch, request, ending):
    """Nor, when the terminal is closed, the reply. The variables are ones that Gradio would trip over as it starts."""

    def never_end(model):
        model.lm_head.weight[END] = 0

    # Under nohup the app would inherit an order to ignore the signal, and obey it. A handler isn't inherited.
    request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, lambda *_: None)))
    monkeypatch.setenv("GRADIO_DEBUG", "1")
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    model = save_tiny(tmp_path / "model", edit=never_end, max_position_embeddings=20000)
    with app_process("--model", model, "--port", free_port()) as (process, url), Client(url, model) as client:
        first = client.say("First", settings={"seed": "1"})
        endless = {"max_tokens": 16000, "temperature": 0}
        _, events = client.start("replying.send", prompt="Second", state=first.state, settings=endless)
        process.send_signal(ending)
        process.wait(30)
        events.close()
    turns = list(Database(tmp_path / "home" / "conversations.sqlite").load(OWNER, first.conversation).turns.values())
    assert [turn.content for turn in turns[:3]] == ["First", first.text, "Second"]
    assert [turn.trace.finish for turn in turns[3:] if turn.content] == (
        ["cancelled"] if ending == signal.SIGHUP else []
    )


def test_a_busy_port(running):
    port = running.url.rsplit(":", 1)[1].strip("/")
    result = subprocess.run([sys.executable, ROOT / "app.py", "--port", port], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        f"tokenhue: Can't listen on 127.0.0.1, port {port}: address already in use. Try another --port or --host."
    ]
