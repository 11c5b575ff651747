"""Look-ahead, fillings and attribution on servers: the local model's answers, or what is missing."""

import pytest

import viz
from tests.remote import END, HALF, HI, answering, completions, vllm
from tests.support.stand_in import Answer, entry, stand_in
from tests.tiny import ask
from viz.analysis.why.places import spans_of
from viz.core.conversation import Conversation, Turn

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


def test_the_command_asks_ollama_with_the_prompt_of_a_reply_or_of_a_conversation(command, tmp_path):
    def script(path, body):
        if path == "/api/version":
            return Answer({"version": "0.24.0"})
        if body and body.get("_debug_render_only"):
            return Answer({"_debug_info": {"rendered_template": "|".join(m["content"] for m in body["messages"])}})
        if path not in ("/api/chat", "/api/generate"):
            return Answer({}, status=404)
        return Answer({"response": "Hi", "logprobs": [entry("Hi", HALF)], "done": True, "done_reason": "length"})

    reply, chat, bare = (tmp_path / f"{name}.json" for name in ("reply", "chat", "bare"))
    with stand_in(script) as server:
        command("generate", "Who?", "--system", "Secret", "--model", "m", "--server", server.url, "--output", reply)
        (trace,) = viz.read(reply)
        conversation = Conversation(owner="")
        question = conversation.add(Turn(parent=None, role="user", content="Who?"))
        conversation.add(Turn(parent=question.id, role="assistant", system="Secret")).set_trace(trace)
        viz.save(conversation, chat)
        for path in (reply, chat):
            server.received.clear()
            assert command("look-ahead", "Hi", path, "--server", server.url).code == 0
            assert server.received[-1].body["prompt"] == "Secret|Who?Hi"
        viz.save(trace, bare, with_context=False)
        assert "isn't recorded" in command("fillings", "Hi", bare, "--server", server.url).err
    assert "Secret" not in bare.read_text() and chat.read_text().count("Who?") == 2  # the message, and the title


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
