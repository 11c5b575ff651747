import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.client import ROOT, Client, Outcome, app_process, texts_in
from tests.serving import serving, tiny_loader, wait_until
from tests.support.servers import free_port
from tests.tiny import END, PROSE, ask, save_tiny
from viz.ui.access import OWNER


def trace_of(running, outcome):
    return running.app.library.open(OWNER, outcome.conversation).turn(outcome.turn).trace


def until_tokens(events):
    seen = Outcome()
    while not seen.of("tokens"):
        seen.append(next(events))
    return seen


def test_the_page_gets_what_python_gets(client, running):
    reply = client.say("Hi", system="Be brief.", settings={"seed": 3, "temperature": 0.7})
    messages = [{"role": "system", "content": "Be brief."}, *ask("Hi")]
    expected = running.app.models.loaded("tiny").generate(messages, max_tokens=12, seed=3, temperature=0.7)
    assert (trace_of(running, reply).ids, reply.text) == (expected.ids, expected.text)


def test_a_branch_goes_on_from_exactly_those_ids(client, running):
    first = client.say()
    original = trace_of(running, first)
    other = next(entry for entry in original.tokens[5].top if entry.id != original.ids[5])
    branch = trace_of(
        running, client.run("chat/branch", **first.on, keep=5, force=other.id, settings={"max_tokens": 3})
    )
    assert (branch.context_ids, branch.ids[:6]) == (original.context_ids, [*original.ids[:5], other.id])
    assert [token.origin for token in branch.tokens] == ["sampled"] * 5 + ["forced"] + ["sampled"] * 3
    assert branch.tokens[5].logprob == pytest.approx(other.logprob, abs=1e-4)
    assert trace_of(running, first) == original


def test_continue_gives_the_reply_that_was_cut_off(client, running):
    cut = client.say(settings={"seed": 1, "max_tokens": 5})
    continued = client.run("chat/continue", **cut.on, settings={"max_tokens": 7, "temperature": 0})
    assert continued.turn == cut.turn
    assert trace_of(running, cut).ids == trace_of(running, client.say(settings={"seed": 1})).ids


def test_continuing_an_answered_reply_leaves_it_as_it_was(client, running):
    first = client.say()
    client.say(after=first)
    assert client.run("chat/continue", **first.on, settings={"max_tokens": 3}).turn != first.turn
    assert len(trace_of(running, first).tokens) == 12


def test_retry_and_edit_can_keep_the_seed(client, running):
    first = client.say()
    seed, question = (
        trace_of(running, first).sampling["seed"],
        running.app.library.open(OWNER, first.conversation).turn(first.turn).parent,
    )
    short = {"settings": {"max_tokens": 12}}
    assert trace_of(running, client.run("chat/retry", **first.on, **short)).sampling["seed"] != seed
    assert client.run("chat/retry", **first.on, **short, same_seed=True).text == first.text
    edited = client.say("Other", conversation=first.conversation, replaces=question, same_seed=True)
    assert trace_of(running, edited).sampling["seed"] == seed


def test_a_new_turn_sends_the_same_amount_however_long_the_history(client):
    reply, sizes = client.say(), []
    for _ in range(10):
        reply = client.say(after=reply, settings={"max_tokens": 40})
        # How many updates of tokens there are depends on the machine's speed.
        sizes.append(len(json.dumps([event for event in reply if event["type"] != "tokens"])))
    assert sizes[-1] < 1.3 * sizes[0]


def test_visitors_take_turns_and_keep_their_seeds(running):
    def reply(seed):
        with Client(running.url, "slow") as client:
            return client.say(f"Seed {seed}", settings={"seed": seed}).text

    with Client(running.url, "slow") as talker:
        endless = talker.events("chat/send", message="Hi", settings={"max_tokens": 2000})
        until_tokens(endless)
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(reply, range(3)))
        assert running.app.jobs.running, "the others had to wait for the long reply"
        endless.close()
    assert together == [reply(seed) for seed in range(3)]


def test_leaving_stops_the_reply_and_keeps_what_came(running):
    with Client(running.url, "slow") as client:
        events = client.events("chat/send", message="Hi", settings={"max_tokens": 2000})
        started = until_tokens(events)
        events.close()
    wait_until(lambda: not running.app.jobs.running, seconds=10)
    trace = trace_of(running, started)
    assert trace.finish == "cancelled"
    assert 0 < len(trace.tokens) < 500


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"message": PROSE * 40}, "too long"),
        ({"settings": {"top_p": 7}}, "top_p"),
        ({"settings": {"seed": "abc"}}, "seed"),
        ({"settings": {"prefix": [1]}}, "prefix"),
        ({"settings": {"max_tokens": 10**5}}, "at most 16,384"),
        ({"count": 9}, "count"),
        ({"model": "./no/such/model"}, "There is no model"),
        ({"message": " "}, "Type a message"),
    ],
    ids=range(8),
)
def test_a_refused_message_changes_nothing(client, running, request_, message):
    first = client.say()
    assert message in client.say(after=first, **request_).error
    assert len(running.app.library.open(OWNER, first.conversation).turns) == 2


def test_a_failure_in_mid_reply_keeps_what_came(client, running, monkeypatch):
    client.say()
    network = running.app.models.loaded("tiny").network
    forward, passes = network._forward, iter(range(100))

    def fail_soon(*inputs):
        if next(passes) == 3:
            raise MemoryError
        return forward(*inputs)

    monkeypatch.setattr(network, "_forward", fail_soon)
    reply = client.say(settings={"max_tokens": 100})
    assert "Ran out of memory" in reply.error
    assert (trace_of(running, reply).finish, len(trace_of(running, reply).tokens) >= 3) == ("error", True)


def test_a_full_disk_gives_a_message_and_the_chat_goes_on(client, running, monkeypatch):
    connect = sqlite3.connect

    def connect_to_full_disk(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # which SQLite takes as "no more than now"
        return connection

    database = running.app.library._database
    with connect(database.path) as connection:
        connection.execute("VACUUM")
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_to_full_disk)
        first = client.say(settings={"max_tokens": 100})
        second = client.say(after=first)
    assert "disk is full" in second.of("warning")[0]["message"]
    assert not second.error
    client.say(after=second)
    assert len(database.load(OWNER, first.conversation).turns) == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "valid JSON"), ("[]", "at least 1"), ('[{"role": "cat", "content": ""}]', "0.role"), ("[" * 10**5, "JSON")],
    ids=range(4),
)
def test_a_bad_import(client, text, message):
    assert message in client.run("conversations/import", source={"text": text}).error


def test_a_changed_model_scores_the_kept_tokens_again(tmp_path):
    with serving(tmp_path, tiny_loader(save_tiny(tmp_path / "model"))) as running, Client(running.url) as client:
        first = client.say()
        running.app.models.loaded("tiny").revision = "retrained"
        branch = trace_of(running, client.run("chat/branch", **first.on, keep=4, settings={"max_tokens": 1}))
    assert [token.origin for token in branch.tokens] == ["forced"] * 4 + ["sampled"]
    assert "scored again" in branch.notes[0]


def test_kill_in_mid_reply_loses_no_finished_message(tmp_path):
    def never_end(model):
        model.lm_head.weight[END] = 0

    model = save_tiny(tmp_path / "model", edit=never_end, max_position_embeddings=20000)
    with app_process("--model", model, "--port", free_port()) as (process, url), Client(url, model) as client:
        first = client.say("First", settings={"seed": 1})
        settings = {"max_tokens": 16000, "temperature": 0}
        events = client.events(
            "chat/send", message="Second", conversation=first.conversation, parent=first.turn, settings=settings
        )
        until_tokens(events)
        process.kill()
    with serving(tmp_path / "home", tiny_loader(model)) as running, Client(running.url) as client:
        opened = client.call("conversations/open", conversation=first.conversation).json()
        assert texts_in(opened["html"]) == ["First", first.text, "Second"]
        assert client.run("chat/branch", **first.on, keep=1).of("model_needed")[0]["model"] == model
        assert client.run("chat/branch", **first.on, keep=1, may_load=True, settings={"max_tokens": 2}).text


def test_a_busy_port(running):
    port = running.url.rsplit(":", 1)[1].strip("/")
    result = subprocess.run([sys.executable, ROOT / "app.py", "--port", port], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        f"tokenhue: Can't listen on 127.0.0.1, port {port}: address already in use. Try another --port or --host."
    ]
