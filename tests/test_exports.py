import csv
import json
import re
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import viz
from tests.damage import damaged
from tests.tiny import PROSE, VOCABULARY_SIZE, ask
from viz.analysis.branching import branch_reply, continue_text
from viz.core.conversation import Conversation, Turn
from viz.core.words import WHITE_SPACE
from viz.exports import export, file_name
from viz.readers.saved import parse

HOSTILE = '=1+1;@a\t-b\n+c "><img src=x onerror=f()> ${1} {{x}} </script> \x1b[2J café 🦩\r\n'
TEXTS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=40)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self._in_token = [], "", False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self._in_token = "tok" in (dict(attributes).get("class") or "").split()
        self.tags += [] if self._in_token else [tag]

    def handle_endtag(self, tag):
        self._in_token = False

    def handle_data(self, data):
        self.text += data * self._in_token


def exported(document, form, *options):
    return "".join(export(document, form, *options))


@pytest.fixture(scope="module")
def documents(tiny):
    conversation = Conversation(owner="")
    question = conversation.add(Turn(parent=None, role="user", content=HOSTILE, system="Be brief."))
    for seed in (1, 2):
        reply = tiny.generate(ask(HOSTILE), max_tokens=3, top_k=2, seed=seed, alternatives=2)
        conversation.add(Turn(parent=question.id, role="assistant")).set_trace(reply)
    return {
        "traces": [reply, tiny.score("a 🦩")],
        "comparison": viz.compare("a 🦩", tiny, context="x", context_b="y", alternatives=2),
        "conversation": conversation,
    }


@given(TEXTS)
@example(HOSTILE)
def test_any_text_survives_each_export_and_stays_text(tiny, text):
    trace = tiny.score(text)
    assert parse(exported([trace], "json"), "saved") == [trace]
    page = Page(trace.to_html())
    assert page.text == text.replace("\0", "␀")
    assert {"img", "script"}.intersection(page.tags) == {"script"} and page.tags.count("script") == 1
    for by in ("token", "word"):
        rows = list(csv.DictReader(exported([trace], "csv", by).splitlines(keepends=True)))
        has_rows = by == "token" or text.strip(WHITE_SPACE)
        assert "".join(json.loads(row["text_json"]) for row in rows) == (text if has_rows else "")


@given(st.lists(st.integers(0, VOCABULARY_SIZE - 1), min_size=1, max_size=20))
def test_any_ids_render(tiny, ids):
    trace = tiny.generate("a", prefix=ids, max_tokens=0)
    html = trace.to_html()
    assert Page(html).text == trace.text.replace("\0", "␀")
    assert sorted(map(int, re.findall(r'data-i="(\d+)"', html))) == list(range(len(ids)))


def test_a_comparison_and_a_conversation_open_again_whole(documents, tmp_path):
    viz.save(documents["comparison"], tmp_path / "comparison.json")
    assert viz.read(tmp_path / "comparison.json") == documents["comparison"]

    def contents(conversation):
        place = {turn_id: place for place, turn_id in enumerate(conversation.turns)}.get
        turns = [vars(turn) | {"id": 0, "parent": place(turn.parent)} for turn in conversation.turns.values()]
        return conversation.title, place(conversation.leaf), turns

    viz.save(documents["conversation"], tmp_path / "conversation.json")
    assert contents(viz.read(tmp_path / "conversation.json")) == contents(documents["conversation"])


def test_csv_opens_safely_in_a_spreadsheet(tiny, tmp_path):
    traces = tiny.score_many([viz.Item(HOSTILE, {"=title": "=SUM(A1)", "score": "-1.5"})], bos=True)
    for by in ("token", "word", "text"):
        viz.save(traces, tmp_path / "a.csv", by)
        data = (tmp_path / "a.csv").read_bytes()
        assert data.startswith(b"\xef\xbb\xbf") and "é".encode() in data and b"\x1b" not in data
        for delimiter in ",;\t":
            with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
                cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
            assert not [cell for cell in cells if re.match(r"\s*([=+@]|-\D)", cell)]
        table = pd.read_csv(tmp_path / "a.csv")
        assert table.score[0] == -1.5
        assert list(table.logprob) == pytest.approx(list(viz.to_dataframe(traces, by).logprob))


def test_csv_has_an_exact_copy_of_whatever_it_changed(tiny):
    conditions = ["+animate", "-animate", "'plain", "a;=b\x1b", "plain"]
    items = [viz.Item("-ing", {"condition": one, "list": "A", "model": "mine"}) for one in conditions]
    rows = list(csv.DictReader(exported(tiny.score_many(items), "csv", "word").removeprefix("\ufeff").splitlines()))
    assert rows[0]["condition"] == "'+animate"
    assert [json.loads(row["condition_json"]) for row in rows] == conditions
    assert json.loads(rows[0]["word_json"]) == "-ing" and "list_json" not in rows[0]
    assert (rows[0]["model"], rows[0]["tokenhue_model"]) == ("mine", Path(tiny.name).name)


@pytest.mark.parametrize("by", ["token", "word", "text"])
def test_a_table_says_where_its_numbers_are_from_and_whether_they_are_whole(tiny, documents, by):
    reply = tiny.generate("The", prefix=" ferry", max_tokens=2, temperature=0.5, seed=3)
    row = reply.to_dataframe(by).iloc[0]
    assert (row.model, row.revision, row.finish) == (Path(tiny.name).name, tiny.revision, "length")
    assert {"temperature=0.5", "seed=3", "max_tokens=2"} <= set(row.options.split()) and "top_k" not in row.options
    whole = documents["comparison"]
    stopped = replace(whole, b=replace(whole.b, finish="cancelled"))
    assert "cancelled" in set(stopped.to_dataframe(by).finish) and "the start of" in stopped.verdict


def test_a_row_says_when_it_holds_only_an_excerpt(tiny):
    assert list(viz.to_dataframe(tiny.score_many([PROSE, PROSE * 5]), "text").text_is_excerpt) == [False, True]


def test_no_export_holds_a_model_folders_path(tiny, documents, command, copier):
    parent = str(Path(tiny.name).parent)
    failed = replace(documents["traces"][0], notes=(f"{tiny.name} has no token 400.",))
    for document in (*documents.values(), [failed]):
        for form in ("html", "json", "csv"):
            assert parent not in exported(document, form)
    for form in ("html", "json", "csv", "markdown", "terminal"):
        report = command("audit", "--model", copier, "--top", 0, "--format", form).out
        assert Path(copier).name in report and Path(copier).parent.name not in report
    [opened] = parse(exported([failed], "json"), "saved")
    assert tiny.produced(opened) and failed.model == tiny.name


@pytest.mark.parametrize(
    ("name", "public"),
    [("org/model", "org/model"), ("~/runs/best/", "best"), ("../me/best", "best"), ("C:\\Users\\me\\a.gguf", "a.gguf")],
)
def test_a_models_name_in_an_export(name, public):
    assert viz.Trace(model=name, finish="scored", tokens=()).to_dict()["model"] == public


def test_an_export_without_its_context_opens_and_is_not_run_from_an_empty_prompt(tiny, documents):
    reply = tiny.generate([{"role": "system", "content": "Secret."}, *ask("Hi")], max_tokens=3, seed=1)
    for trace in (reply, tiny.score("is safe", "The secret")):
        [opened] = parse("".join(export([trace], "json", with_context=False)), "saved")
        assert (opened.context_ids, opened.tokens) == ((), trace.tokens)
        for attempt in (
            partial(tiny.inspect, opened, 2),
            partial(continue_text, tiny, opened, 2, None, {}),
            partial(branch_reply, tiny, opened, [], 2, None, 1, {}),
        ):
            with pytest.raises(viz.InputError, match="isn't recorded"):
                attempt()
    comparison = parse("".join(export(documents["comparison"], "json", with_context=False)), "saved")
    assert comparison.a.context_ids == comparison.b.context_ids == () and comparison.a.labels == {}
    alone = tiny.score("The ferry", bos=True)
    assert parse("".join(export([alone], "json", with_context=False)), "saved") == [alone]


@pytest.mark.parametrize("ending", ["json", "html"])
def test_no_export_without_its_context_quotes_it(tiny, tmp_path, ending):
    scored = tiny.score("is safe", "Pin hunter2")
    comparison = viz.compare("is safe", tiny, context="Pin hunter2", context_b="Not hunter2")
    path = tmp_path / f"a.{ending}"
    for result in (scored, comparison, tiny.choose("Pin hunter2", ["is", "was"])):
        viz.save(result, path)
        assert "hunter2" in path.read_text()
        viz.save(result, path, with_context=False)
        assert "hunter2" not in path.read_text()


def test_a_message_that_was_edited_away_is_in_no_title_or_name():
    conversation = Conversation(owner="")
    for content in ("My password is hunter2", "Why is the sea salty?"):
        conversation.add(Turn(parent=None, role="user", content=content))
    assert "hunter2" not in exported(conversation, "html")
    assert file_name(conversation, "html") == "why-is-the-sea-salty.html"


def test_a_download_is_named_after_its_text(tiny, documents):
    assert file_name([tiny.score(PROSE)], "csv", "word") == "the-harbour-was-quiet-when-the-ferry-by-word.csv"
    assert file_name(tiny.score_many(["../हिन्दी: <b>", "b"]), "json") == "हिन्दी-b-and-1-more.json"
    assert file_name([replace(tiny.score("?!"), finish="cancelled")], "html") == "tokenhue.partial.html"
    assert file_name(documents["comparison"], "html") == "a-compared.html"


@pytest.mark.real
def test_a_page_takes_at_most_400_bytes_a_token(smol):
    for make in (
        lambda n: smol.score(PROSE[:n]),
        lambda n: smol.generate("Once", max_tokens=n // 5, top_p=0.9, seed=1),
    ):
        short, long = make(50), make(230)
        growth = len(long.to_html().encode()) - len(short.to_html().encode())
        assert growth / (len(long.tokens) - len(short.tokens)) <= 400


@pytest.mark.parametrize("kind", ["traces", "comparison", "conversation"])
@given(data=st.data())
def test_a_damaged_export_opens_or_gets_a_message(documents, kind, data):
    original = json.loads(exported(documents[kind], "json").splitlines()[0])
    try:
        document = parse(data.draw(damaged(original)), "saved.json")
    except viz.InputError as error:
        refusal = str(error)
    else:
        assert all(exported(document, form).encode() for form in ("html", "json", "csv"))
        return
    assert refusal.startswith("saved.json: ")


def test_a_newer_export_is_refused(documents):
    with pytest.raises(viz.InputError, match=r"version 2\. Upgrade"):
        parse(json.dumps(documents["traces"][0].to_dict() | {"version": 2}), "saved.json")
