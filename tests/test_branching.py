from dataclasses import replace

import pytest

import viz
from tests.tiny import ask
from viz.analysis.branching import branch_reply, continue_text

QUESTION = ask("Hi")


def branch(model, trace, keep, **settings):
    return branch_reply(model, trace, QUESTION, keep, None, 1, settings).complete()[0]


def test_ids_line_up_with_tokens_where_a_server_gave_none(tiny):
    reply = tiny.generate(QUESTION, prefix=[70, 71, 72, 73], max_tokens=0)
    holed = replace(reply, tokens=(reply.tokens[0], replace(reply.tokens[1], id=None), *reply.tokens[2:]))
    assert holed.ids[:3] == [70, None, 72]
    assert holed.as_message()["ids"] == [70]
    assert holed.ids_before(1) == [*reply.context_ids, 70]
    with pytest.raises(viz.InputError, match="no id for token 2"):
        tiny.inspect(holed, 3)


def test_the_inspector_uses_the_settings_that_each_token_was_drawn_under(tiny):
    trace = tiny.generate(QUESTION, max_tokens=4, temperature=0.5, seed=1)
    trace = branch(tiny, trace, 3, max_tokens=3, top_k=3, seed=2)
    trace = branch(tiny, trace, 5, max_tokens=2, temperature=2, seed=3)
    trace = viz.Trace.from_dict(trace.to_dict())
    assert [trace.sampling_at(index)["temperature"] for index in range(7)] == [0.5, 0.5, 0.5, 1, 1, 2, 2]
    for index, token in enumerate(trace.tokens):
        again = tiny.inspect(trace, index).candidate(token.id)
        assert again.sampled_probability == pytest.approx(token.sampled_probability, abs=1e-4)
    assert trace.notes == ("Some of this was drawn with other sampler settings, up to token 5.",)
    back = branch(tiny, trace, 2, max_tokens=1, temperature=0.5)
    assert (back.earlier_sampling, back.notes) == ((), ())


def test_stepping_under_the_same_settings_adds_nothing(tiny):
    trace = tiny.generate(QUESTION, max_tokens=2, temperature=0.5, seed=1)
    for seed in range(4):
        trace = branch(tiny, trace, len(trace.tokens), max_tokens=1, seed=seed)
    assert ([end for end, _ in trace.earlier_sampling], len(trace.notes)) == ([2], 1)


def test_a_scored_text_stays_unsampled_when_it_is_continued(tiny):
    trace = continue_text(tiny, tiny.score("The ferry came in"), 3, None, {"max_tokens": 2, "top_k": 2}).complete()[0]
    assert [tiny.inspect(trace, index).sampler is None for index in (2, 3)] == [True, False]


def test_a_failed_reply_keeps_its_cause_and_its_branch_does_not(tiny):
    generation = tiny.start(QUESTION, max_tokens=9, seed=1)
    while not generation.replies[0].tokens:
        next(generation.work)
    generation.fail(viz.ModelError("Out of memory."))
    [failed] = generation.traces
    assert (failed.finish, failed.notes) == ("error", ("This failed: Out of memory.",))
    assert branch(tiny, failed, 1, max_tokens=1).notes == ()
