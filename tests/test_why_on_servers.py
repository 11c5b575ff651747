"""Look-ahead, fillings and attribution on servers: the local model's answers, or what is missing."""

from dataclasses import replace

import pytest

import viz
from tests.remote import END, HI, answering, completions, vllm
from tests.support.stand_in import Answer, stand_in
from tests.tiny import ask
from viz.analysis.why.places import spans_of

PROMPT = ask("The ferry came in. The captain left the house. A few gulls followed it. Who left?")
TEXT = "It was the captain who left."


@pytest.fixture(scope="module")
def served(tiny):
    with stand_in(vllm(tiny)) as server:
        yield viz.load(server=server.url)


def test_look_ahead_is_the_local_models(tiny, served):
    ours, theirs = (model.look_ahead(model.score(TEXT, PROMPT), 3, tokens=3) for model in (tiny, served))
    named = [place for place, row in enumerate(theirs) if row.tokens[0].bytes]  # it lists half a character as nothing
    assert len(named) > 2
    assert [theirs[place].ids for place in named] == [ours[place].ids for place in named]


def test_fillings_are_lower_bounds(tiny, served):
    trace = tiny.score(TEXT, PROMPT)
    span = spans_of(trace, "captain")[0]
    exact = {row.text: row.probability for row in tiny.fillings(trace, *span, count=40).rows}
    found = served.fillings(served.score(TEXT, PROMPT), *span, count=3)
    assert found.is_lower_bound and found.rows[-1].text == " captain"
    whole = [row for row in found.rows if row.text in exact and row.probability]
    assert len(whole) > 1
    assert all(exact[row.text] / 5 < row.probability <= exact[row.text] * 1.001 for row in whole)


def test_a_server_that_scores_removes_every_sentence(tiny, served):
    traces = {model: model.score(TEXT, PROMPT) for model in (tiny, served)}
    span = spans_of(traces[tiny], "captain")[0]
    ours, theirs = tiny.attribute(traces[tiny], *span, exact=True), served.attribute(traces[served], *span)
    assert [(one.text, one.role, one.is_estimate) for one in theirs.sources] == [
        (one.text, "user", False) for one in ours.sources
    ]
    assert [one.bits for one in theirs.sources] == pytest.approx([one.bits for one in ours.sources], abs=0.01)


def test_a_trace_without_its_prompt_can_be_given_it(served):
    trace = served.generate(PROMPT, max_tokens=3, seed=1)
    bare = replace(trace, context_ids=())
    with pytest.raises(viz.InputError, match="Give it as `prompt`"):
        served.look_ahead(bare, 1)
    assert served.look_ahead(bare, 1, 2, prompt=PROMPT)[0].ids == served.look_ahead(trace, 1, 2)[0].ids


def test_a_server_says_what_it_lacks_before_any_request():
    with answering(Answer(events=[HI, END])) as (model, server):
        trace = model.generate(ask("Hello"))
        for question, lack in [
            (lambda: model.look_ahead(trace, 0), "can't continue a reply"),
            (lambda: model.fillings(trace, 0, 1), "can't continue a reply"),
            (lambda: model.attribute(trace, 0, 1), "can't score"),
        ]:
            with pytest.raises(viz.ModelError, match=lack):
                question()
        assert len(completions(server)) == 1
