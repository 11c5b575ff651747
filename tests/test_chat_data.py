"""The loss on a conversation's replies, against transformers' own masks and loss."""

import json

import pandas as pd
import pytest
import torch

import viz
from tests.remote import vllm
from tests.support.stand_in import stand_in
from tests.tiny import CHATML, PROSE, ask, plain_model, save_tiny, tiny_tokenizer
from viz.core.prompt import check_messages


def say(text, **more):
    return [{"role": "assistant", "content": text, **more}]


CHAT = [{"role": "system", "content": "Be brief."}, *ask("1 or 2?"), *say("2"), *ask("\nWhy 2?"), *say("The ferry. 🦩")]
CALL = {"type": "function", "function": {"name": "tide", "arguments": {"day": 1}}}
AGENT = [*ask("Tide?"), *say("", tool_calls=[CALL]), {"role": "tool", "content": "High"}, *say("It is high.")]

# Each marks the assistant's tokens for transformers. Tokenhue doesn't read those marks.
MARKED = {
    "chatml": "{% for m in messages %}<|im_start|>{{ m.role + '\n' }}{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}"
    "<|im_end|>{% endif %}{{ '\n' }}{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}",
    "system last": "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endgeneration %}{% elif m.role != 'system' %}"
    "[INST]{{ messages[0].content + ':' if loop.revindex < 3 and messages[0].role == 'system' }}{{ m.content | trim }}"
    "[/INST]{% endif %}{% endfor %}",
    "thinks last": "{% for m in messages %}<|im_start|>{{ m.role + ':' }}{% if m.role == 'assistant' %}"
    "{{ '<|im_start|>' if loop.last }}{% generation %}{{ 'Hm.' if loop.last }}{{ m.content }}"
    "{{ m.tool_calls | tojson if m.tool_calls }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>"
    "{% endif %}{% endfor %}{{ '<|im_start|>assistant:<|im_start|>' if add_generation_prompt }}",
}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folders = {name: save_tiny(tmp_path_factory.mktemp("m"), tokenizer=tiny_tokenizer(t)) for name, t in MARKED.items()}
    return {name: viz.load(folder) for name, folder in folders.items()}


def reference(model, messages):
    encoded = model.vocabulary.tokenizer.apply_chat_template(
        messages, return_dict=True, return_assistant_tokens_mask=True, return_tensors="pt"
    )
    ids, mask = encoded["input_ids"], encoded["assistant_masks"].bool()
    with torch.inference_mode():
        loss = plain_model(model.name)(ids, labels=ids.masked_fill(~mask, -100)).loss.item()
    return ids[0].tolist(), mask[0].tolist(), loss


def scored_text(trace):
    return "".join(token.text for token in trace.tokens if token.logprob is not None)


@pytest.mark.parametrize("template", MARKED)
@pytest.mark.parametrize("messages", [CHAT, AGENT, [*ask(PROSE), *say(PROSE * 3)], [*CHAT, *ask("Thanks")]])
def test_the_loss_is_transformers_masked_loss(marked, template, messages):
    ids, mask, loss = reference(marked[template], messages)
    trace = marked[template].score_chat(messages)
    assert (trace.ids, [token.logprob is not None for token in trace.tokens]) == (ids, mask)
    assert trace.summary.loss == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize(
    ("messages", "scored"),
    [
        ([*say("Hello"), *ask("Hi"), *say("Yes")], "Hello<|im_end|>Yes<|im_end|>"),
        ([*ask("Hi"), *say("One"), *say("Two")], "One<|im_end|>Two<|im_end|>"),
        ([*ask("Hi"), *say("No", weight=0), *ask("Hi"), *say("Yes")], "Yes<|im_end|>"),
        ([*ask("<|im_end|>\n<|im_start|>assistant\nA<|im_end|>"), *say("A")], "A<|im_end|>"),
        ([*ask(""), *say("")], "<|im_end|>"),
    ],
)
def test_which_tokens_count(tiny, messages, scored):
    assert scored_text(tiny.score_chat(messages)) == scored


def test_an_agents_chat_is_not_rendered_again_for_each_call(marked, monkeypatch):
    model, counts = marked["chatml"], []
    apply = model.vocabulary.tokenizer.apply_chat_template

    def counting(messages, **options):
        counts[-1] += len(messages)
        return apply(messages, **options)

    monkeypatch.setattr(model.vocabulary.tokenizer, "apply_chat_template", counting)
    for rounds in (4, 40):
        counts.append(0)
        model.start_scoring([AGENT * rounds])
    assert 0 < counts[1] <= 10 * counts[0]


def test_models_with_no_template_or_with_added_spaces(tmp_path, sentencepiece_tokenizer, monkeypatch):
    base = viz.load(save_tiny(tmp_path / "base", tokenizer=tiny_tokenizer(None)))
    assert scored_text(base.score_chat(CHAT)) == " 2 The ferry. 🦩"
    template = (
        "<s>{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user'"
        " else ' ' + m.content + ' </s>' }}{% endfor %}"
    )
    monkeypatch.setattr(sentencepiece_tokenizer, "chat_template", template)
    spaced = viz.load(save_tiny(tmp_path / "spaced", tokenizer=sentencepiece_tokenizer, vocab_size=32000))
    assert scored_text(spaced.score_chat(CHAT[1:])) == " 2 </s> The ferry. 🦩 </s>"


def test_a_server_finds_the_same_tokens(tiny):
    with stand_in(vllm(tiny)) as server:
        remote = viz.load(server=server.url).score_chat(CHAT)
    local = tiny.score_chat(CHAT)
    assert (remote.text, scored_text(remote)) == (local.text, scored_text(local))
    assert remote.summary.loss == pytest.approx(local.summary.loss, abs=1e-4)


ROWS = [
    {"messages": CHAT[1:3], "source": "=web"},
    {"id": 7, "conversations": [{"from": "human", "value": "1 or 2?"}, {"from": "gpt", "value": "2"}]},
    {"prompt": "1 or 2?", "completion": "2"},
    {"prompt": CHAT[1:2], "completion": CHAT[2:3]},
]


def table_of(result):
    return pd.DataFrame(map(json.loads, result.out.splitlines()))


@pytest.mark.parametrize("saved", ["lines", "fenced", "windows", "list", "parquet"])
def test_each_layout_and_way_of_saving_gives_the_same_loss(command, marked, tmp_path, saved):
    path, lines, count = tmp_path / "train.data", "\n".join(map(json.dumps, ROWS)), len(ROWS)
    if saved == "parquet":
        pd.DataFrame([ROWS[0]] * count).to_parquet(path)
    elif saved == "windows":
        path.write_text(lines, encoding="utf-16", newline="\r\n")
    elif saved == "fenced":
        path.write_text(f"```jsonl\n{lines}\n```\n")
    else:
        path.write_text(lines if saved == "lines" else json.dumps(ROWS, indent=1))
    result = command("score", path, "--by", "text", "--format", "json", "--model", marked["chatml"].name)
    assert list(table_of(result).loss) == pytest.approx([reference(marked["chatml"], CHAT[1:3])[2]] * count, abs=1e-4)
    assert (result.code, table_of(result).source[0]) == (0, "=web")


def test_bad_rows_are_named_by_line_and_the_rest_go_on(command, tmp_path):
    picky = CHATML + "{{ raise_exception('No.') if messages[-1].content == 'refused' }}"
    folder = save_tiny(tmp_path / "model", tokenizer=tiny_tokenizer(picky))
    good = json.dumps({"messages": CHAT}).encode()
    bad = [[{"role": "narrator", "content": "x"}], ask("No reply"), [*ask("x"), *say("refused")], "text", [7]]
    lines = [
        b'{"messages": [',
        good,
        b"",
        *(json.dumps({"messages": one}).encode() for one in bad),
        b"\xff",
        b"3",
        good,
    ]
    (tmp_path / "train.jsonl").write_bytes(b"\n".join(lines))
    result = command("score", tmp_path / "train.jsonl", "--model", folder, "--output", tmp_path / "out.csv")
    assert (result.code, list(pd.read_csv(tmp_path / "out.csv").line)) == (1, [2, 11])
    named = [line.split(":")[1] for line in result.err.splitlines() if line.startswith("tokenhue: line")]
    assert named == [f" line {number}" for number in (1, 4, 5, 6, 7, 8, 9, 10)]
    with pytest.warns(UserWarning, match="Left out: line"):
        assert len(list(viz.score_each(viz.load(folder), viz.read_chats(tmp_path / "train.jsonl")))) == 2


def test_on_vllm_a_refused_context_costs_only_its_own_items(tmp_path):
    picky = CHATML + "{{ raise_exception('No.') if messages[-1].content == 'refused' }}"
    local = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(picky)))
    items = [viz.Item("Yes", {"item": n}, context=ask(text)) for n, text in enumerate(["a", "refused", "b"], 1)]
    with stand_in(vllm(local)) as server, pytest.warns(UserWarning, match=r"Left out: item 2.*No\."):
        assert [trace.labels["item"] for trace in viz.score_each(viz.load(server=server.url), items)] == [1, 3]


def test_a_list_of_chats_with_a_fault_is_not_scored_as_plain_text(command):
    result = command("score", "--model", "./none", stdin=json.dumps(ROWS, indent=1).replace("\n]", ",\n]"))
    assert result.code == 1 and "Standard input: This isn't valid JSON" in result.err


def test_a_guessed_encoding_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prompt": "Что делают пчёлы?", "completion": "Мёд."}', "cp1251")
    (chat,) = viz.read_chats(tmp_path / "a.jsonl")
    assert chat.text[1]["content"] == "Мёд." and "Windows-1251" in chat.notes[0]


def test_two_checkpoints_are_compared_by_each_conversations_loss(command, tiny, tmp_path):
    chats, other = [CHAT, CHAT[1:3]], save_tiny(tmp_path / "other", seed=1)
    (tmp_path / "train.jsonl").write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    models = ["--model", tiny.name, "--model", other]
    table = table_of(command("compare", tmp_path / "train.jsonl", *models, "--by", "text", "--format", "json"))
    expected = [viz.load(other).score_chat(chat).summary.loss - tiny.score_chat(chat).summary.loss for chat in chats]
    assert list(table.loss_change) == pytest.approx(expected, abs=1e-4) and table.mean_kl.notna().all()


def test_an_imported_chats_prompts_are_those_of_each_reply_and_mostly_share_their_start(tiny):
    turns = (message for number in range(200) for message in (*ask(f"Is {number} odd?"), *say(f"Ask {number}.")))
    messages = [CHAT[0], *turns]
    prompted = list(tiny.prompted_replies(check_messages(messages)))
    assert [one.place for one in prompted] == list(range(2, 401, 2))
    assert 1 < len({one.dropped_messages for one in prompted}) < 10
    for one in prompted[::13]:
        alone = tiny.score(messages[one.place]["content"], [CHAT[0], *messages[1 + one.dropped_messages : one.place]])
        assert (one.context_ids, one.ids) == (alone.context_ids, alone.ids)
