"""The app's events for look-ahead, fillings and attribution; the command; and what exports hold of them."""

import csv
import io
import json

import pytest

import viz
from tests.tiny import ask
from viz.analysis.why.places import spans_of
from viz.ui.visitors import OWNER

SECRET = "The password is swordfish."
NOTES = "The ferry came in. The captain left. Who left?"


def last_report(outcome):
    report = outcome.state["report"]
    assert report["isDone"] and not outcome.error
    return report


def test_findings_are_saved_with_the_reply_and_its_export_quotes_no_context(client, running):
    reply = client.say(NOTES, system=SECRET)
    place = {"id": 1, "key": reply.key, "start": 2, "end": 4}
    ahead, sources = (
        last_report(client.run(f"why.{name}", place))["finding"] for name in ("look_ahead", "attribution")
    )
    assert SECRET in [source["text"] for source in sources["sources"]]

    running.app.library._open.clear()
    (saved,) = viz.read(client.export(reply.key, export_context=True))
    model = running.app.models.loaded("tiny")
    assert list(saved.findings[0].continuations) == ahead["continuations"]
    assert [one.bits for one in saved.findings[1].sources] == pytest.approx(
        [one.bits for one in model.attribute(saved, 2, 4).sources], abs=1e-3
    )
    for form in ("html", "json"):
        alone = client.export(reply.key, form)
        assert '"kind":' in alone.replace(": ", ":") and "swordfish" not in alone and "ferry came" not in alone
        assert "swordfish" in client.export(reply.key, form, export_context=True)
    assert "data-finding=" in client.reopen(reply.conversation).html


def test_a_finding_leaves_its_chat_where_it_is_in_the_list(client, running):
    older, newer = client.say("Older"), client.say("Newer")
    assert last_report(client.run("why.look_ahead", {"id": 1, "key": older.key, "start": 0}))["finding"]
    assert [one.id for one in running.app.library.search(OWNER)[:2]] == [newer.conversation, older.conversation]


def test_pointing_at_a_sentence_makes_its_figure_exact(client):
    reply = client.say(" ".join(f"Sentence {number} is here." for number in range(12)))
    place = {"id": 1, "key": reply.key, "start": 2, "end": 3}
    before = last_report(client.run("why.attribution", place))["finding"]["sources"]
    estimates = {source["start"] for source in before if source["is_estimate"]}
    after = last_report(client.run("why.attribution", place | {"source": min(estimates)}))["finding"]["sources"]
    assert {source["start"] for source in after if source["is_estimate"]} == estimates - {min(estimates)}


def test_stepping_back_drops_what_was_found_about_the_lost_tokens(client):
    reply = client.say()
    for start in (1, 5):
        client.run("why.look_ahead", {"id": 1, "key": reply.key, "start": start})
    stepped = client.run("stepping.rewind", {"key": reply.key, "index": 3}, state=reply.state)
    assert [finding.start for finding in viz.read(client.export(stepped.key))[0].findings] == [1]


def test_a_bad_question_is_answered_in_words(client):
    report = last_report(client.run("why.fillings", {"id": 7, "key": client.say().key, "start": 90, "end": 99}))
    assert report["id"] == 7 and "no tokens from 90" in report["error"]


@pytest.fixture
def saved(tiny, tmp_path):
    trace = tiny.score("The captain left the house, and the\x1b[2J pier.", ask(NOTES))
    viz.save(trace, tmp_path / "text.json")
    return trace, tmp_path / "text.json"


def test_the_commands_give_pythons_answers_and_can_be_chained(command, tiny, tiny_folder, saved):
    trace, path = saved
    span, model = spans_of(trace, "the")[1], ("--model", tiny_folder)
    filled = command("fillings", "the", path, "--occurrence", 2, "--top", 3, *model, "--format", "json")
    both = command("attribute", "captain", "--exact", *model, "--format", "json", stdin=filled.out)
    fillings, attribution = viz.Trace.from_dict(json.loads(both.out)).findings
    assert [row.text for row in fillings.rows] == [row.text for row in tiny.fillings(trace, *span, 3).rows]
    assert [source.is_estimate for source in attribution.sources] == [False] * 3

    table = command("look-ahead", "captain", path, "--tokens", 2, *model, "--format", "csv").out
    expected = tiny.look_ahead(trace, spans_of(trace, "captain")[0][0], 2)
    probabilities = [float(row["probability"]) for row in csv.DictReader(io.StringIO(table))]
    assert probabilities == [row.tokens[0].probability for row in expected]


def test_a_terminal_marks_the_text_and_obeys_nothing_in_it(command, tiny_folder, saved):
    lines = command("fillings", "the\x1b[2J", saved[1], "--model", tiny_folder).out.splitlines()
    assert lines[-2].startswith(">") and lines[-2].endswith("␣the<U+001B>[2J")
    assert lines[-1].startswith("These cover ")
    assert "user       The ferry came in." in command("attribute", "left", saved[1], "--model", tiny_folder).out


def test_the_command_says_when_the_text_is_not_there(command, saved):
    assert "“gull” isn't in" in command("fillings", "gull", saved[1]).err
    assert "stands only 2 times" in command("fillings", "the", saved[1], "--occurrence", 3).err


def test_the_command_loads_the_model_in_the_dtype_of_the_file(command, tiny_folder, tmp_path):
    viz.save(viz.load(tiny_folder, dtype="bfloat16").score("The captain left."), tmp_path / "text.json")
    assert "These cover" in command("fillings", "left", tmp_path / "text.json", "--model", tiny_folder).out
