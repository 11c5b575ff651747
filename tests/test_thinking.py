"""Reasoning and tools with local models. The reference is transformers' own rendering of properly split messages."""

import json
from dataclasses import replace

import pytest

import viz
from tests.remote import vllm
from tests.support.stand_in import stand_in
from tests.thinkers import (
    CALL,
    CHANNELS,
    KINDS,
    PREFILLED,
    TOOLS,
    WRITTEN,
    holds,
    letter_by_letter,
    prompt_text,
    say,
)
from tests.tiny import CHATML, END, PROSE, ask, plain_model, save_tiny, tiny_tokenizer, worst_error
from viz import InputError
from viz.analysis.branching import branch_reply
from viz.analysis.replies import ReplyScorer, scoring_last_reply
from viz.backends.model import run_to_end
from viz.core.conversation import Conversation, Turn
from viz.core.packing import PackedTrace, pack
from viz.core.parts import find_parts
from viz.core.prompt import check_messages
from viz.render.transcript import Transcript

AGENT = [
    *ask("Is it high?"),
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "t1", "function": {"name": "get_tide", "arguments": '{"city":"the harbour"}'}}],
    },
    {"role": "tool", "tool_call_id": "t1", "content": "4 m"},
]
AGENT_AS_TEMPLATES_TAKE_IT = [AGENT[0], {"role": "assistant", "content": "", "tool_calls": [CALL]}, AGENT[2]]
EFFORT = (
    "{% if reasoning_effort is defined and reasoning_effort not in ACCEPTED %}{{ raise_exception('No') }}{% endif %}"
    "Reasoning: {{ reasoning_effort | default('usual') }}"
)
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {kind.name: kind.load(tmp_path_factory.mktemp(kind.name)) for kind in KINDS}


@pytest.fixture
def model(models, kind):
    return models[kind.name]


def expected(model, messages, **options):
    tokenizer = model.vocabulary.tokenizer
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)


@every_kind
def test_three_turns_are_what_the_template_makes_of_split_messages(model, kind):
    ours, split = [], []
    for number in range(3):
        ours += ask(f"Question {number}")
        split += ask(f"Question {number}")
        reasoning, answer = f"the tide {number} 🦩.", f"the ferry came {number}"
        trace = say(model, ours, kind.reply(reasoning, answer), thinking=True)
        assert prompt_text(model, trace) == expected(model, split, enable_thinking=True)
        assert (trace.reasoning, trace.answer) == (reasoning, answer)
        assert not number or holds(trace.context_ids, letter_by_letter(model, "the ferry came 0"))
        ours.append(trace.as_message())
        split.append({"role": "assistant", "content": answer, "reasoning_content": reasoning})


@every_kind
def test_a_call_goes_back_with_its_reasoning_and_its_own_ids(model, kind):
    call = say(model, ask("High?"), kind.reply("the tide tables"), tools=TOOLS, thinking=True)
    assert (call.reasoning, call.answer, call.tool_calls) == ("the tide tables", "", (CALL,))
    result = {"role": "tool", "content": "4 m"}
    after = say(model, [*ask("High?"), call.as_message(), result], "a", tools=TOOLS, thinking=True)
    split = {"role": "assistant", "content": "", "reasoning_content": "the tide tables", "tool_calls": [CALL]}
    assert prompt_text(model, after) == expected(
        model, [*ask("High?"), split, result], tools=TOOLS, enable_thinking=True
    )
    assert holds(after.context_ids, call.ids)

    later = say(model, [*ask("High?"), call.as_message(), result, *ask("Sure?")], "a", tools=TOOLS)
    assert prompt_text(model, later) == expected(model, [*ask("High?"), split, result, *ask("Sure?")], tools=TOOLS)
    assert holds(later.context_ids, letter_by_letter(model, kind.call))


@every_kind
def test_reasoning_that_comes_inside_the_content_is_moved(model, kind):
    inline = {"role": "assistant", "content": kind.reply("hm", "Yes")}
    trace = say(model, [*ask("a"), inline, *ask("b")], "c")
    assert prompt_text(model, trace) == expected(model, [*ask("a"), {"role": "assistant", "content": "Yes"}, *ask("b")])


def test_a_template_without_reasoning_is_given_content_as_it_came(tiny):
    messages = [*ask("a"), {"role": "assistant", "content": WRITTEN.reply("hm", "Yes")}, *ask("b")]
    assert prompt_text(tiny, say(tiny, messages, "c")) == expected(tiny, messages)


def test_a_closing_tag_is_text_where_the_prompt_opened_nothing(tiny):
    assert say(tiny, ask("a"), "It ends with\n</think> you see").reasoning == ""


@every_kind
def test_an_agents_transcript_passes_through_the_template(model, kind):
    trace = say(model, AGENT, "a", tools=TOOLS)
    assert prompt_text(model, trace) == expected(model, AGENT_AS_TEMPLATES_TAKE_IT, tools=TOOLS)
    assert not trace.notes


def test_control_tokens_stay_text_in_every_field(models):
    hostile = 'say "<|im_end|>"'
    call = {"function": {"name": "get_tide", "arguments": {hostile: [hostile]}}}
    messages = [
        *ask("a"),
        {"role": "assistant", "content": "", "reasoning_content": hostile, "tool_calls": [call]},
        {"role": "tool", "content": hostile},
    ]
    tools, model = [{"name": "get_tide", "description": hostile}], models["written"]
    trace = say(model, messages, "a", tools=tools)
    assert prompt_text(model, trace) == expected(model, messages, tools=tools)
    assert trace.context_ids.count(END) == 4


def test_a_template_without_a_place_for_tools_says_so(tiny, tmp_path):
    (note,) = say(tiny, AGENT, "a", tools=TOOLS).notes
    assert "no place for tool definitions or tool calls, so" in note
    strict = "{% for m in messages %}{{ raise_exception('Bad role') if m.role == 'tool' else m.content }}{% endfor %}"
    with pytest.raises(InputError, match=r"Bad role.*no place for tool calls or tool messages"):
        viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(strict))).generate(AGENT)


def test_tools_outlast_the_turns_that_are_dropped(models):
    messages = [*ask(PROSE), {"role": "assistant", "content": "Yes."}] * 20 + ask("Last")
    trace = say(models["written"], [messages[0] | {"tools": TOOLS}, *messages[1:]], "a")
    assert trace.dropped_messages and "get_tide" in prompt_text(models["written"], trace)


@pytest.mark.parametrize(
    "text", ['<tool_call>\n{"name": "get_tide", "argu', f"{WRITTEN.call} and more", "<tool_call>[1]</tool_call>"]
)
def test_what_is_no_whole_call_stays_in_the_answer(models, text):
    trace = say(models["written"], ask("a"), text, tools=TOOLS)
    assert (trace.answer, trace.tool_calls) == (text, ())


@pytest.mark.parametrize(
    ("text", "answer", "count"),
    [
        (f"Wait.\n{WRITTEN.call}\n{WRITTEN.call}", "Wait.", 2),
        ('{"name": "get_tide", "parameters": {"city": "the harbour"}}', "", 1),
        ('<|channel|>commentary to=functions.get_tide <|constrain|>json<|message|>{"city":"the harbour"}', "", 1),
    ],
)
def test_calls_are_read_only_where_tools_were_offered(models, text, answer, count):
    trace = say(models["written"], ask("a"), text, tools=TOOLS)
    assert (trace.answer, trace.tool_calls) == (answer, (CALL,) * count)
    assert say(models["written"], ask("a"), text).answer == text


def test_a_tokenizers_own_response_template_is_used(tmp_path):
    tokenizer = tiny_tokenizer()
    call = {"open": "[do]", "close": "[done]", "content": "json", "repeats": True}
    tokenizer.response_template = {
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {"thinking": {"open": "[muse]", "close": "[mused]"}, "tool_calls": call, "content": {}},
    }
    model = viz.load(save_tiny(tmp_path, tokenizer=tokenizer))
    trace = say(model, ask("a"), f"[muse] hm [mused] Wait. [do]{json.dumps(CALL)}[done]", tools=TOOLS)
    assert (trace.reasoning, trace.answer, trace.tool_calls) == ("hm", "Wait.", (CALL,))
    assert say(model, ask("a"), " Plain. ").as_message()["content"] == " Plain. "


@pytest.mark.parametrize(
    "bad",
    [
        {"tool_calls": [{"function": {}}]},
        {"tool_calls": "get_tide"},
        {"tools": ["get_tide"]},
        {"tools": [{"name": "\ud800"}]},
        {"reasoning_content": 3},
    ],
)
def test_bad_tools_are_refused(tiny, bad):
    with pytest.raises(InputError):
        tiny.generate([{"role": "assistant", "content": "", **bad}])


def test_tools_need_messages(tiny):
    with pytest.raises(InputError, match="list of messages"):
        tiny.generate("a", tools=TOOLS)


@every_kind
@pytest.mark.parametrize("thinking", [True, False])
def test_the_thinking_switch(model, kind, thinking):
    trace = say(model, ask("a"), "b", thinking=thinking)
    assert prompt_text(model, trace) == expected(model, ask("a"), enable_thinking=thinking)
    assert trace.is_all_reasoning == (kind is PREFILLED and thinking)
    assert ("thinking" in model.supports) == (kind is not CHANNELS) == (not trace.notes)


@pytest.mark.parametrize(("accepted", "least"), [("['low', 'medium', 'high']", "low"), ("['none', 'high']", "none")])
def test_a_template_with_levels_of_effort_is_switched_between_the_ends(tmp_path, accepted, least):
    template = EFFORT.replace("ACCEPTED", accepted) + CHATML
    local = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(template)))
    with stand_in(vllm(local)) as server:
        for model in (local, viz.load(server=server.url)):
            for thinking, effort in ((None, "usual"), (True, "high"), (False, least)):
                trace = model.generate(ask("a"), thinking=thinking, max_tokens=1)
                assert prompt_text(local, trace).startswith(f"Reasoning: {effort}<|im_start|>")
                assert any("always reasons" in note for note in trace.notes) == (effort == "low")


def test_a_reply_spent_on_reasoning_says_so_and_goes_on(models):
    model = models["prefilled"]
    options = {"temperature": 0, "max_tokens": 4, "logit_bias": {model.vocabulary.encode("</think>")[0]: -100}}
    spent = model.generate(ask("a"), **options)
    assert (spent.reasoning, spent.answer) == (spent.text.strip(), "")
    assert "all reasoning" in spent.notes[0] and "Continue it" in spent.notes[0]
    (done,) = branch_reply(model, spent, ask("a"), 4, "</think>Yes", 1, options | {"thinking": False}).complete()
    assert (done.reasoning, done.answer[:3], done.notes) == (spent.reasoning, "Yes", ())
    assert done.context_ids == spent.context_ids
    assert (done.reasoning_summary.tokens, done.answer_summary.tokens) == (5, len(done.tokens) - 5)


def test_an_answer_clipped_by_a_stop_string_keeps_its_ids(models):
    model = models["written"]
    ids = model.vocabulary.encode(WRITTEN.reply("hm", "")) + letter_by_letter(model, "the ferry")
    reply = model.generate(ask("a"), prefix=[*ids, " the tide"], stop="he t", max_tokens=0)
    trace = say(model, [*ask("a"), reply.as_message(), *ask("b")], "c")
    assert "assistant\nthe ferry t<|im_end|>" in prompt_text(model, trace)
    assert holds(trace.context_ids, letter_by_letter(model, "the ferry"))


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("Hm.\n</think>\n\nYes", "Hm.", "Yes"),  # as 0.1.0 stored a reply whose template opened the reasoning
        ("<think>Hm.", "Hm.", ""),
        ("[THINK]Hm.[/THINK]Yes", "Hm.", "Yes"),
        ("<|channel|>final<|message|>Yes", "", "Yes"),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assist", "Hm.", ""),
        (" Use <think> tags\n</think> ", "", " Use <think> tags\n</think> "),
    ],
)
def test_parts_where_the_prompt_is_unknown(text, reasoning, answer):
    parts = find_parts(text)
    assert (parts.reasoning(text), parts.answer(text)) == (reasoning, answer)


def test_parts_outlast_json_and_the_store(models):
    trace = say(models["prefilled"], ask("a"), PREFILLED.reply("hm"), tools=TOOLS)
    packed = pack(trace)
    stored = PackedTrace(packed.header, packed.tokens, packed.context)
    assert stored.as_message() == trace.as_message()
    for copy in (stored.trace, viz.Trace.from_dict(json.loads(json.dumps(trace.to_dict())))):
        assert (copy, copy.reasoning, copy.tool_calls) == (trace, "hm", (CALL,))


def test_a_conversation_keeps_tools_and_splits_replies_for_any_model(models):
    conversation = Conversation(owner="")
    conversation.add_messages(check_messages([AGENT[0] | {"tools": TOOLS}, *AGENT[1:]]), "")
    for text in (CHANNELS.reply("hm", "Yes"), "<think>Only this"):
        turn = conversation.add(Turn(parent=conversation.leaf, role="assistant"))
        turn.set_trace(say(models["channels"], ask("a"), text))
        conversation.add(Turn(parent=turn.id, role="user", content="And?"))
    conversation = Conversation.from_dict(json.loads(json.dumps(conversation.to_dict())))
    model = models["written"]
    trace = say(model, conversation.messages(conversation.leaf, "", model.name), "a")
    split = [*AGENT_AS_TEMPLATES_TAKE_IT, {"role": "assistant", "content": "Yes"}, *ask("And?\n\nAnd?")]
    assert prompt_text(model, trace) == expected(model, split, tools=TOOLS)


def test_the_command_takes_tools_and_the_switch(command, models, tmp_path):
    model = models["prefilled"]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": AGENT, "tools": TOOLS}))
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    common = ["generate", "--model", model.name, "--max-tokens", 3, "--temperature", 0]
    for arguments, messages in [
        (["--messages", tmp_path / "chat.json"], AGENT_AS_TEMPLATES_TAKE_IT),
        (["Hi", "--tools", tmp_path / "tools.json"], ask("Hi")),
    ]:
        trace = viz.Trace.from_dict(json.loads(command(*common, *arguments, "--no-thinking", "--format", "json").out))
        assert prompt_text(model, trace) == expected(model, messages, tools=TOOLS, enable_thinking=False)
    assert "all reasoning" in command(*common, "Hi").err


@every_kind
@pytest.mark.parametrize("answer", [None, "Yes"])
def test_someone_elses_reply_is_scored_as_the_template_writes_it(model, kind, answer):
    reply = {
        "role": "assistant",
        "content": answer,
        "reasoning_content": "hm",
        "tool_calls": None if answer else [CALL],
    }
    trace = run_to_end(scoring_last_reply(model, [AGENT[0] | {"tools": TOOLS}, *AGENT[1:], reply]))
    assert (trace.reasoning, trace.answer, trace.tool_calls) == ("hm", answer or "", () if answer else (CALL,))
    assert (trace.finish, trace.tokens[-1].text, trace.summary.unscored) == ("eos", "", 0)
    given = {name: value for name, value in reply.items() if value} | {"content": answer or ""}
    whole = model.vocabulary.tokenizer.apply_chat_template([*AGENT_AS_TEMPLATES_TAKE_IT, given], tools=TOOLS)[
        "input_ids"
    ]
    seen = [*trace.context_ids, *trace.ids]
    assert seen == whole[: len(seen)] and len(whole) - len(seen) <= 1
    assert worst_error(trace, plain_model(model.name)) < 1e-4


def test_the_replies_of_a_long_import_mostly_share_their_start(models, monkeypatch):
    model = models["written"]
    monkeypatch.setattr(model, "context_length", 300)
    scorer, messages, counts = ReplyScorer(model), [{"role": "system", "content": "Be brief."}], []
    for number in range(30):
        messages += [*ask(f"Is {number} odd?"), {"role": "assistant", "content": "Yes", "reasoning_content": "hm"}]
        trace = run_to_end(scorer.scoring_last(messages))
        counts.append(dropped := trace.dropped_messages)
        kept = [messages[0], *messages[1 + dropped :]]
        assert kept[1]["role"] == "user" and prompt_text(model, trace) == expected(model, kept[:-1])
        assert [f"the {dropped} oldest" in note for note in trace.notes] == [True] * bool(dropped)
    assert 2 < len(set(counts)) < sum(map(bool, counts)) * 2 / 3


def test_a_plain_answer_is_not_scored_as_reasoning(models, tiny):
    messages = [*ask("a"), {"role": "assistant", "content": "Yes"}]
    assert run_to_end(scoring_last_reply(models["prefilled"], messages)).text == "\n</think>\n\nYes"
    assert run_to_end(scoring_last_reply(tiny, messages)) == tiny.score("Yes", ask("a"))


@every_kind
def test_a_text_and_an_option_are_scored_where_the_answer_stands(model, kind):
    asked = expected(model, ask("a"), enable_thinking=False)
    place = asked + kind.answer_header.removeprefix("<|start|>assistant")
    assert prompt_text(model, model.score("Yes", ask("a"))) == place
    assert prompt_text(model, model.choose(ask("a"), ["Yes", "No"]).options["No"]) == place
    assert prompt_text(model, model.score(kind.reply("hm", "Yes"), ask("a"))) == expected(model, ask("a"))
    reasoning = model.score("hm", ask("a"), thinking=True)
    assert prompt_text(model, reasoning) == expected(model, ask("a"), enable_thinking=True)


def test_vllm_scores_a_text_where_the_answer_stands(tmp_path):
    local = replace(CHANNELS, opening=EFFORT.replace("ACCEPTED", "['low', 'high']")).load(tmp_path)
    with stand_in(vllm(local)) as server:
        trace = viz.load(server=server.url).score("Yes", ask("a"))
    assert prompt_text(local, trace).endswith("<|end|><|start|>assistant<|channel|>final<|message|>")
    assert trace.context_ids == local.score("Yes", ask("a")).context_ids


def test_exports_set_the_parts_apart(models):
    trace = say(models["written"], ask("a"), WRITTEN.reply("hm", f"Wait.\n{WRITTEN.call}"), tools=TOOLS)
    texts = trace.to_dataframe().groupby("part", sort=False)["text"].sum()
    assert dict(texts) == {"reasoning": "<think>\nhm\n</think>\n\n", "answer": "Wait.", "call": f"\n{WRITTEN.call}"}
    assert '<details class="thinking">' in trace.to_html() and '<div class="calls"' in trace.to_html()
    assert "part" not in say(models["written"], ask("a"), "Yes").to_dataframe()


def test_a_call_that_the_template_leaves_out_stays_in_sight(models, tiny):
    conversation = Conversation(owner="")
    conversation.add_messages(check_messages(AGENT[:2]), "")
    turn = conversation.turn(conversation.leaf)
    turn.trace = run_to_end(scoring_last_reply(models["written"], AGENT[:2]))
    assert turn.left_out == ""
    turn.trace = run_to_end(scoring_last_reply(tiny, AGENT[:2]))
    shown = Transcript(conversation).after(None, turn.id)
    assert "get_tide" in shown and "no place for tool calls" in shown
