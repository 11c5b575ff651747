"""Text and Compare results are saved, and their work doesn't depend on the page."""

import json
import re
from dataclasses import replace

import pytest

import viz
from tests.remote import vllm
from tests.serving import serving, tiny_loader, wait_until
from tests.support.client import Client
from tests.support.stand_in import stand_in
from tests.tiny import PROSE, ask
from viz.core.errors import StoreError
from viz.store.results import ResultStore
from viz.ui.results import Results
from viz.ui.visitors import OWNER

LINES = "Each line on its own"
MANY = "\n".join(f"{number} {PROSE}" for number in range(150))


def table(outcome, tab="text"):
    value = outcome.outputs[f"{tab}-items"]
    return [dict(zip(value["headers"], row, strict=True)) for row in value["data"]]


def titles(outcome):
    return [title.removesuffix(" · tiny") for title, key in outcome.outputs["text-saved"]["choices"] if key]


def start_slowly(client, session=""):
    events = client.events("text.score", session=session, model="slow", text_text=MANY, split=LINES)
    return next(outcome for outcome in events if outcome.outputs.get("text-items")), events


def test_results_outlast_the_app_and_can_be_deleted(tmp_path, tiny_folder, tiny):
    with serving(tmp_path, tiny_loader(tiny_folder)) as running, Client(running.url) as client:
        one = client.run("text.score", text_text="The secret ferry")
        many = client.run("text.score", text_text="The pier\nThe tide", split=LINES)
        compared = client.run("compare.compare", compare_text="a b\nc d", compare_split=LINES, system_B="Hush.")
    with serving(tmp_path, tiny_loader(tiny_folder)) as running, Client(running.url) as client:
        assert titles(client.run("scoring.reopen")) == ["The pier The tide (2 items)", "The secret ferry"]
        assert table(client.run("scoring.open_saved", text_saved=many.state["text_result"])) == table(many)
        assert len(client.export(compared.state["compare_result"]).splitlines()) == len(table(compared, "compare")) == 2
        assert viz.read(client.export(one.state["text_result"]))[0].ids == tiny.score("The secret ferry").ids
        assert titles(client.run("scoring.delete", state=one.state)) == ["The pier The tide (2 items)"]
        assert "deleted" in client.run("scoring.open_saved", text_saved=one.state["text_result"]).error
    assert b"secret" not in b"".join(path.read_bytes() for path in tmp_path.glob("conversations*"))


def test_continue_asks_before_it_loads_the_model_that_a_file_names(client, tiny, tmp_path):
    missing = str(tmp_path / "missing")
    data = tiny.score("The pier").to_dict() | {"model": missing}
    opened = client.run("chats.open_saved", open_saved=client.upload(json.dumps(data)))
    asked = client.run("text.continue_text", state=opened.state)
    assert "Load it" in asked.html and not asked.error
    assert missing in client.run("text.continue_text", {"may_load": True}, state=opened.state).error


def test_a_changed_trace_is_saved_in_its_place(client, running):
    key = client.run("text.score", text_text="The pier\nThe tide", split=LINES).state["text_result"]
    changed = replace(running.app.trace(OWNER, f"{key}/1/0"), notes=("Changed.",))
    running.app.replace_trace(OWNER, f"{key}/1/0", changed)
    running.app.results.flush()
    assert [trace.notes for trace in Results(running.app.library.results).find(OWNER, key)] == [(), ("Changed.",)]


def test_nobody_else_can_open_or_delete_a_result(tmp_path, tiny_folder):
    with (
        serving(tmp_path, tiny_loader(tiny_folder), shared=True) as app,
        Client(app.url) as own,
        Client(app.url) as other,
    ):
        scored = own.run("text.score", text_text="Mine")
        assert "no such" in other.run("scoring.open_saved", text_saved=scored.state["text_result"]).error
        assert titles(other.run("scoring.delete", state=scored.state)) == []
        assert titles(own.run("scoring.reopen")) == ["Mine"]


def test_each_side_of_a_comparison_has_its_own_dtype_folder_or_server(tmp_path, tiny_folder, tiny, copier):
    def compared(**fields):
        outcome = client.run("compare.compare", compare_text=PROSE, **fields)
        return viz.read(client.export(outcome.state["compare_result"]))

    with serving(tmp_path, tiny_loader(tiny_folder)) as app, Client(app.url) as client, stand_in(vllm(tiny)) as server:
        for fields, b in (
            ({"dtype_B": "bfloat16"}, viz.load(tiny_folder, dtype="bfloat16")),
            ({"typed_model_B": copier}, viz.load(copier)),
            ({"server_B": server.url}, viz.load(server=server.url)),
        ):
            found, expected = compared(**fields), viz.compare(PROSE, tiny, b, alternatives=20)
            assert (found.b.arithmetic, found.b.server) == (b.arithmetic, b.server)
            assert found.kl == pytest.approx(expected.kl, abs=1e-4)


def test_the_inspector_shows_each_side_in_its_own_arithmetic(tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder)) as app, Client(app.url) as client:
        key = client.run("compare.compare", compare_text="The pier", dtype_B="bfloat16").state["compare_result"]
        for side, dtype in enumerate(["float32", "bfloat16"]):
            model = viz.load(tiny_folder, dtype=dtype)
            best = model.inspect(model.score("The pier"), 1).top(1)[0]
            shown = client.run("inspector.inspect", state={"pinned_key": f"{key}/0/{side}", "pinned_index": 1}).html
            assert float(re.search(r"<td>(-?\d+\.\d{6})</td>", shown)[1]) == pytest.approx(best.logit, abs=1e-5)


def test_a_model_in_memory_is_not_swapped_for_its_files(tiny):
    models = viz.build_app(tiny).services.models
    slot = models.request(models.with_dtype(tiny.name, "bfloat16"))
    slot.settled.wait()
    assert "already loaded" in str(slot.error)


def test_a_visitor_compares_only_the_listed_models(tmp_path, tiny_folder, tiny):
    with (
        serving(tmp_path, tiny_loader(tiny_folder), shared=True) as app,
        Client(app.url) as client,
        stand_in(vllm(tiny)) as server,
    ):
        for fields in ({"dtype_B": "bfloat16"}, {"typed_model_B": tiny_folder}, {"server_A": server.url}):
            assert "only the models in its list" in client.run("compare.compare", compare_text="a b", **fields).error
        assert "doesn't offer" in client.run("compare.compare", compare_text="a b", model_B=tiny_folder).error
        assert "the same" in client.run("compare.compare", compare_text="a b").error
        assert not server.received


def test_one_servers_key_is_not_sent_to_another(client, running, tiny, monkeypatch):
    monkeypatch.setenv("TOKENHUE_API_KEY", "secret")
    with stand_in(vllm(tiny)) as own, stand_in(vllm(tiny)) as other:
        monkeypatch.setattr(running.app.models, "server", own.url)
        assert "the key" in client.run("compare.compare", compare_text="a b", server_B=other.url).error
        assert not client.run("compare.compare", compare_text="a b", server_B=own.url).error
    assert not other.received and {request.key for request in own.received} == {"Bearer secret"}


@pytest.mark.parametrize(
    ("heading", "column"), [("context,Text", "Text"), ("id,target_word", "target_word"), ("a,b", None)]
)
def test_a_likely_column_is_chosen_at_once(client, heading, column):
    offered = client.run("source.suit_file", text_file=client.upload(f"{heading}\n1,2\n", "a.csv"))
    assert offered.outputs["column"].get("value") == column


def test_a_run_goes_on_while_the_page_is_away(client, running):
    started, events = start_slowly(client)
    events.close()
    wait_until(lambda: not any(ticket.lane for ticket in running.app.running.tickets))
    assert running.app.results.find(OWNER, started.state["text_result"]).background
    assert [row["text"].split()[0] for row in table(client.run("scoring.reopen", state=started.state))] == [
        str(number) for number in range(150)
    ]


def test_stop_ends_a_run_and_keeps_its_first_items(client):
    outcome, events = start_slowly(client, "tab")
    next(outcome for outcome in events if table(outcome))
    client.stop("tab", "text-result")
    list(events)
    assert 0 < len(table(outcome)) < 150 and f"Only the first {len(table(outcome))} of 150" in outcome.html


def test_a_result_that_cannot_be_saved_is_still_shown(client, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(ResultStore, "create", fail)
    outcome = client.run("text.score", text_text="The ferry")
    assert "disk is full" in outcome.warnings[0] and "ferry" in client.export(outcome.state["text_result"])


def test_chat_data_with_a_bad_row(client, tiny):
    chat = [*ask("Who?"), {"role": "assistant", "content": "Me."}]
    outcome = client.run(
        "text.score", text_text="\n".join([json.dumps({"messages": chat}), "{", json.dumps({"messages": chat})])
    )
    assert [row["loss"] for row in table(outcome)] == pytest.approx([tiny.score_chat(chat).summary.loss] * 2, abs=1e-3)
    assert "Left out: line 2" in outcome.html


def test_choices_and_pairs(client, tiny):
    one = client.run("text.score", text_text="Who?", split="A choice after this prompt", options="a\nb")
    assert f"{tiny.choose(ask('Who?'), ['a', 'b']).probabilities['a']:.1%}" in one.html and "Covered" in one.html
    rows = "q,right,set\nWho?,a,x\nWhy?,b,y"
    asked = {"question": "{q}", "options": "a\nb", "answer": "right", "group": "set"}
    many = client.run("text.score", text_text=rows, split="A choice for each row of a table", **asked)
    assert [row["answer"] for row in table(many)] == ["a", "b"] and "<circle" in many.html and "by set" in many.html
    reopened = viz.read(client.export(many.state["text_result"]))
    assert [choice.answer for choice in reopened] == ["a", "b"]
    pairs = client.run("text.score", text_text=rows, split="Minimal pairs in a table", good="q", bad="set")
    assert len(table(pairs)) == 2 and "Accuracy" in pairs.html
