"""Reasoning and tools with scripted servers, saved responses, and as they are drawn."""

import json

import pytest

import viz
from tests.remote import END, HALF, HI, answering, completions, vllm
from tests.support.stand_in import Answer, delta, entry, openai, stand_in
from tests.test_markdown import assert_drawn, parsed, stream, texts
from tests.thinkers import CALL, PREFILLED, TOOLS, prompt_text
from tests.tiny import ask
from viz.analysis.branching import branch_reply
from viz.analysis.replies import scoring_last_reply
from viz.backends.model import run_to_end
from viz.render.body import body
from viz.render.spans import Spans

REASONING = ["<think>", "\n", "Hm", ".", "\n", "</think>", "\n\n"]
CALL_TOKENS = ["<tool_call>", '{"name": "get_tide", ', '"arguments": {"city": "the harbour"}}', "</tool_call>"]
SENT_CALL = {"id": "t1", "type": "function", "function": {"name": "get_tide", "arguments": '{"city": "the harbour"}'}}


def entries(tokens):
    return [entry(token, HALF) for token in tokens]


def saved(message, tokens, finish="stop"):
    choice = {"message": message, "logprobs": {"content": entries(tokens)}, "finish_reason": finish}
    return viz.read({"choices": [choice]})[0]


def reasoning(text, *tokens):
    return delta(text, *entries(tokens), part="reasoning_content")


def calling(piece, *tokens):
    return delta([{"index": 0} | piece], *entries(tokens), part="tool_calls")


@pytest.mark.parametrize("answer", ["Hm.\nYes", "\n\nHm.\nYes"])
def test_a_saved_reply_keeps_the_marks_that_its_entries_have(answer):
    tokens = [*REASONING, "Hm", ".", "\n", "Yes"]
    trace = saved({"reasoning_content": None, "reasoning": "Hm.", "content": answer}, tokens)
    assert ([token.text for token in trace.tokens], trace.summary.unscored, trace.notes) == (tokens, 0, ())
    assert (trace.reasoning, trace.answer) == ("Hm.", "Hm.\nYes")


def test_a_stream_keeps_marks_whose_entries_come_without_text():
    events = [
        reasoning("", "<think>", "\n"),
        reasoning("Hm.", "Hm", "."),
        delta("", *entries(["\n", "</think>", "\n\n"])),
        HI,
        END,
    ]
    with answering(Answer(events=events)) as (model, _):
        trace = model.generate(ask("a"))
    assert ([token.text for token in trace.tokens], trace.answer_index) == ([*REASONING, "Hi"], 7)


def test_no_tags_are_made_up_or_sent_back():
    with answering(*[Answer(events=[reasoning("Hm", "Hm"), HI, END])] * 2) as (model, server):
        trace = model.generate(ask("a"))
        model.generate([*ask("a"), trace.as_message(), *ask("b")], thinking=False)
    assert (trace.text, trace.reasoning, trace.answer, trace.summary.unscored) == ("HmHi", "Hm", "Hi", 0)
    first, second = (request.body for request in completions(server))
    assert second["messages"] == [*ask("a"), {"role": "assistant", "content": "Hi"}, *ask("b")]
    assert ("reasoning_effort" not in first, second["reasoning_effort"]) == (True, "none")


def test_a_reply_that_is_all_in_the_reasoning_field():
    with answering(Answer(events=[reasoning("Hm.", "Hm", "."), delta("", finish="length")])) as (model, _):
        trace = model.generate(ask("a"))
    assert (trace.reasoning, trace.answer) == ("Hm.", "") and "all reasoning" in trace.notes[0]


@pytest.mark.parametrize("has_entries", [True, False])
def test_a_streamed_call_is_shown_and_goes_back(has_entries):
    first, second = (CALL_TOKENS[:2], CALL_TOKENS[2:]) if has_entries else ((), ())
    events = [
        reasoning("Hm", "Hm"),
        calling({"id": "t1", "function": {"name": "get_tide", "arguments": '{"city": '}}, *first),
        calling({"function": {"arguments": '"the harbour"}'}}, *second),
        delta("", finish="tool_calls"),
    ]
    with answering(Answer(events=events), Answer(events=[HI, END])) as (model, server):
        trace = model.generate(ask("a"), tools=TOOLS)
        model.generate([*ask("a"), trace.as_message(), {"role": "tool", "content": "4 m"}], tools=TOOLS)
    assert (trace.reasoning, trace.answer, trace.tool_calls) == ("Hm", "", (CALL | {"id": "t1"},))
    assert trace.text == "Hm" + ("".join(CALL_TOKENS) if has_entries else json.dumps(CALL["function"]))
    assert trace.summary.unscored == (0 if has_entries else 1)
    sent = completions(server)[1].body
    assert (sent["tools"], sent["messages"][1:]) == (
        TOOLS,
        [
            {"role": "assistant", "content": "", "reasoning_content": "Hm", "tool_calls": [SENT_CALL]},
            {"role": "tool", "content": "4 m", "tool_call_id": "t1"},
        ],
    )


def test_a_saved_response_with_two_calls():
    trace = saved({"content": "Wait.", "tool_calls": [SENT_CALL] * 2}, ["Wait.", *CALL_TOKENS * 2], "tool_calls")
    assert (trace.answer, len(trace.tool_calls), trace.summary.tokens, trace.summary.unscored) == ("Wait.", 2, 9, 0)


def test_openrouter_has_its_own_switch():
    def script(path, request):
        if request is None:
            listed = [{"id": "a", "supported_parameters": ["reasoning"]}, {"id": "b", "supported_parameters": ["seed"]}]
            return Answer({"data": listed})
        return openai(lambda _: Answer(events=[HI, END]))(path, request)

    with stand_in(script) as server:
        viz.load("a", server=server.url).generate(ask("a"), thinking=False)
        assert "thinking" not in viz.load("b", server=server.url).supports
    sent = completions(server)[0].body
    assert sent["reasoning"] == {"enabled": False} and "reasoning_effort" not in sent


def test_vllm_renders_the_switch_and_tools_and_a_branch_stays_in_the_reasoning(tmp_path, tiny):
    local = PREFILLED.load(tmp_path)
    with stand_in(vllm(local)) as server:
        model = viz.load(server=server.url)
        for thinking in (False, True):
            options = {"tools": TOOLS, "thinking": thinking, "max_tokens": 1, "temperature": 0}
            trace = model.generate(ask("a"), **options)
            assert prompt_text(local, trace) == prompt_text(local, local.generate(ask("a"), **options))
            assert trace.starts_in_reasoning == thinking
        prompt = [ask("a")[0] | {"tools": TOOLS}]
        (branch,) = branch_reply(model, trace, prompt, 0, PREFILLED.reply("Hm"), 1, {"max_tokens": 0}).complete()
    assert (branch.reasoning, branch.tool_calls) == ("Hm", (CALL,))
    with stand_in(vllm(tiny)) as server:
        plain = viz.load(server=server.url)
        assert "thinking" not in plain.supports
        assert "no place for tool definitions" in plain.generate(ask("a"), tools=TOOLS, max_tokens=1).notes[0]


@pytest.mark.parametrize("markdown", [True, False])
def test_unmarked_reasoning_folds_and_calls_are_drawn_as_written(markdown):
    tokens = ["Hm", "**Wait**", "<call>", "**a**"]
    trace = saved({"reasoning": "Hm", "content": "**Wait**", "tool_calls": [SENT_CALL]}, tokens, "tool_calls")
    root = parsed(str(body(Spans.of(trace), markdown=markdown, parts=trace.parts)))
    assert_drawn(root, trace.tokens)
    assert texts(root, "details/div") == ["Hm"]
    assert texts(root, "*[@class='calls']/*[@class='part raw']") == ["<call>**a**"]


def test_a_servers_reasoning_is_set_apart_as_it_streams():
    with answering(Answer(events=[reasoning("Hm", "Hm"), reasoning(".", "."), HI, END])) as (model, _):
        trace = model.generate(ask("a"))
    drawn = [
        (texts(root, "*[@class='thinking live']"), texts(root, "details/div"))
        for _, root, _ in stream(trace.tokens, metadata=trace)
    ]
    assert drawn == [(["Hm"], []), (["Hm."], []), ([], ["Hm."])]


def test_vllm_scores_someone_elses_call_as_the_local_model_does(tmp_path):
    local = PREFILLED.load(tmp_path)
    call = {"role": "assistant", "reasoning_content": "hm", "tool_calls": [CALL], "tools": TOOLS}
    with stand_in(vllm(local)) as server:
        served, own = (
            run_to_end(scoring_last_reply(model, [*ask("a"), call])) for model in (viz.load(server=server.url), local)
        )
    assert (served.context_ids, served.ids, served.tool_calls) == (own.context_ids, own.ids, (CALL,))
    assert served.summary.perplexity == pytest.approx(own.summary.perplexity, rel=1e-4)


def test_the_terminal_parts_a_servers_reasoning_from_its_answer(command):
    with stand_in(openai(lambda _: Answer(events=[reasoning("Hm", "Hm"), HI, HI, END]))) as server:
        result = command("generate", "a", "--server", server.url)
    assert result.out == "Hm\n\nHiHi\n" and "1 of reasoning at perplexity 2" in result.err
