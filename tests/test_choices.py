"""Choices and minimal pairs."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import viz
from tests.tiny import START, ask, plain_logprobs, plain_model


@pytest.fixture(scope="module")
def chance(tiny, tiny_folder):
    """Of a text after some ids, from plain transformers."""
    plain = plain_model(tiny_folder)

    def of(context, text):
        ids = tiny.vocabulary.encode(text)
        rows = plain_logprobs(plain, [*context, *ids])[len(context) - 1 :]
        return math.exp(sum(rows[place, token_id] for place, token_id in enumerate(ids)))

    return of


def chat_ids(tiny, text):
    return tiny.vocabulary.tokenizer.apply_chat_template(ask(text), add_generation_prompt=True, return_dict=False)


def test_a_stopped_choice_is_exported_without_shares(tiny):
    whole = tiny.choose("Well?", ["Yes", "No"])
    unscored = replace(whole.options["No"], tokens=(), finish="cancelled")  # with no tokens, it would look certain
    stopped = replace(whole, options=whole.options | {"No": unscored})
    data = stopped.to_dict()
    assert (data["probabilities"], data["covered"]) == (None, None)
    assert viz.Choice.from_dict(data) == stopped
    assert whole.to_dict()["probabilities"] == whole.probabilities


def test_shares_coverage_and_what_the_model_would_rather_say(tiny, tiny_folder, chance):
    context, options = chat_ids(tiny, "Well?"), ["Yes", "No", "a"]
    choice, expected = tiny.choose(ask("Well?"), options), [chance(context, option) for option in options]
    assert list(choice.probabilities.values()) == pytest.approx([one / sum(expected) for one in expected], rel=1e-3)
    assert choice.covered == pytest.approx(sum(expected), rel=1e-3)
    first = plain_logprobs(plain_model(tiny_folder), context)[-1]
    first[[tiny.vocabulary.encode(option)[0] for option in options]] = -np.inf
    assert choice.rather.id == first.argmax()


def test_an_option_that_starts_another_is_not_counted_twice(copier):
    choice = viz.load(copier).choose("1", ["1", "11", "111"], exact_join=True)
    one, two, three = (math.exp(sum(token.logprob for token in trace.tokens)) for trace in choice.options.values())
    assert one + two > 1 and choice.covered == pytest.approx(one)
    assert list(choice.probabilities.values()) == pytest.approx(
        [1 - two / one, (two - three) / one, three / one], abs=1e-6
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_question_gets_the_same_figures_whatever_comes_before_it(tiny, chance, order):
    questions = [viz.Question("Well", [" yes", " no"]), viz.Question(None, ["The pier", "A pier"], is_pair=True)]
    asked, pair = list(viz.choose_each(tiny, questions[::order]))[::order]
    assert asked.logprobs == pytest.approx(tiny.choose("Well", [" yes", " no"]).logprobs, abs=1e-4)
    assert pair.logprobs == pytest.approx({text: math.log(chance([0], text)) for text in pair.options}, abs=1e-3)


@pytest.mark.parametrize("options", ["Yes", ["Yes"], ["Yes", "Yes"], ["Yes", " "], ["Yes", 3]])
def test_bad_options(tiny, options):
    with pytest.raises(viz.InputError, match="option"):
        tiny.choose("Well?", options)


def test_one_prompt_always_shows_its_coverage(command, tiny_folder):
    arguments = ["choose", "Well?", "--option", "Yes", "--option", "No", "--model", tiny_folder]
    for shown in (
        command(*arguments).out,
        command(*arguments, "--format", "csv").err,
        command(*arguments, "--format", "html").out,
    ):
        assert "Covered" in shown and "it would rather start with" in shown


def test_a_table_of_prompts(command, tiny, tiny_folder, chance, tmp_path):
    rows = pd.DataFrame({"text": list("abcdefghi"), "label": [*"yNYnyyn", "", "maybe"], "set": [*"AABBBABAA"]})
    rows.to_csv(tmp_path / "in.csv", index=False)
    result = command(
        *("choose", "Is {text} in {{braces}}?", "--option", "Y", "--option", "N", "--table", tmp_path / "in.csv"),
        *("--answer-column", "label", "--group-by", "set", "--model", tiny_folder, "--output", tmp_path / "out.json"),
    )
    assert result.code == 1 and "item 9: The answer “maybe” is none of the options" in result.err
    contexts = [chat_ids(tiny, f"Is {text} in {{braces}}?") for text in rows.text[:8]]
    yes, no = (np.array([chance(context, option) for context in contexts]) for option in "YN")
    choices = viz.read(tmp_path / "out.json")
    table, figures = viz.to_dataframe(choices), viz.tally(choices, group_by="set")
    assert list(table.p_Y) == pytest.approx(list(yes / (yes + no)), rel=1e-3)
    correct = ((yes > no) == rows.label[:8].isin(["y", "Y"]))[:7]
    assert figures.accuracy == pytest.approx(correct.mean()) and f"{correct.mean():.1%} of 7" in result.err
    assert {name: one.accuracy for name, one in figures.groups.items()} == pytest.approx(
        correct.groupby(rows.set[:7]).mean().to_dict()
    )
    assert figures.covered == pytest.approx((yes + no).mean(), rel=1e-3)
    confidence = pd.Series((np.maximum(yes, no) / (yes + no))[:7])
    gaps = (correct - confidence).groupby((confidence * 10).astype(int)).sum()
    assert figures.calibration_error == pytest.approx(gaps.abs().sum() / 7, abs=1e-3)
    page = command("view", tmp_path / "out.json", "--format", "html", "--group-by", "set").out
    assert page.count("<circle") == len(gaps) and "Accuracy by set" in page and page.count("<tr data-shows") == 8


def test_options_from_columns(command, tiny, tiny_folder):
    arguments = ["choose", "{q}", "--option", "{a}", "--option", "{b}", "--table", "-", "--answer-column", "right"]
    out = command(
        *arguments, "--model", tiny_folder, "--by", "text", "--format", "json", stdin="q,a,b,right\nWho?,x,y z,y z"
    ).out
    row = json.loads(out)
    assert (row["answer"], row["p_b"]) == (
        "b",
        pytest.approx(tiny.choose(ask("Who?"), ["x", "y z"]).probabilities["y z"], rel=1e-3),
    )


def test_minimal_pairs_count_their_first_words(command, tiny_folder, chance, tmp_path):
    pairs = [("The tide came", "A tide came"), ("He left", "He leave"), ("Gulls fly", "Gull fly"), ("Same", "Same")]
    lines = (json.dumps({"sentence_good": good, "sentence_bad": bad, "UID": len(good) % 2}) for good, bad in pairs)
    result = command(
        "pairs",
        "-",
        "--group-by",
        "UID",
        "--model",
        tiny_folder,
        "--output",
        tmp_path / "o.csv",
        stdin="\n".join(lines),
    )
    expected = [math.log2(chance([START], good) / chance([START], bad)) for good, bad in pairs]
    table = pd.read_csv(tmp_path / "o.csv")
    assert list(table.difference) == pytest.approx(expected, abs=1e-3)
    assert list(table.correct) == [one > 0 for one in expected] and "Accuracy by UID" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["choose", "No column", "--option", "a", "--option", "b", "--table", "-"], "Put a column in the prompt"),
        (["choose", "{q}", "--option", "a", "--option", "b", "--table", "-", "--answer-column", "n"], "No row"),
        (
            ["choose", "{q}", "--option", "a", "--option", "b", "--table", "-", "--answer-column", "z"],
            "no other column",
        ),
        (["pairs", "-", "--good", "q", "--bad", "n", "--group-by", "z"], "no other column"),
    ],
)
def test_a_wrong_column_is_found_before_the_model_is_loaded(command, arguments, message):
    result = command(*arguments, "--model", "./none", stdin="q,n\nWho?,0\nWhy?,1")
    assert result.code == 1 and message in result.err


@pytest.mark.parametrize("asked", [["pairs"], ["choose", "{sentence_good}", "--option=a", "--option=b", "--table"]])
def test_a_tables_guessed_encoding_is_named(command, tiny_folder, tmp_path, asked):
    (tmp_path / "a.csv").write_text("sentence_good,sentence_bad\n" + "Пчёлы,Пчела\n" * 3, "cp1251")
    notes = command(*asked, tmp_path / "a.csv", "--model", tiny_folder).err
    assert notes.count("was read as Windows-1251") == 1
    assert "join the rows" not in notes
