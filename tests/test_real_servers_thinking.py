"""Reasoning and tools on a real llama-server and a real Ollama, given a template that opens the reasoning itself."""

import httpx
import pytest

import viz
from tests.support.servers import MODEL, llama_server, ollama
from tests.thinkers import CALL, PREFILLED, TOOLS
from tests.tiny import ask, tiny_tokenizer
from viz.analysis.branching import branch_reply
from viz.backends.remote import llama_cpp

pytestmark = pytest.mark.servers
GREEDY = {"temperature": 0, "max_tokens": 4}
# The same as `PREFILLED`'s, for the messages below, in Ollama's template language.
GO_TEMPLATE = """{{ $question := 0 }}{{ range $i, $m := .Messages }}{{ if eq .Role "user" }}{{ $question = $i }}{{ end }}{{ end -}}
{{ if .Tools }}<|im_start|>system
Tools: {{ range .Tools }}{{ .Function.Name }}{{ end }}<|im_end|>
{{ end }}{{ range $i, $m := .Messages }}<|im_start|>{{ .Role }}
{{ if and .Thinking (gt $i $question) }}<think>
{{ .Thinking }}
</think>

{{ end }}{{ .Content }}{{ range .ToolCalls }}<tool_call>
<function={{ .Function.Name }}>
{{ range $key, $value := .Function.Arguments }}<parameter={{ $key }}>
{{ $value }}
</parameter>
{{ end }}</function>
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
<think>
{{ if and .IsThinkSet (not .Think) }}
</think>

{{ end }}"""  # noqa: E501


@pytest.fixture(scope="module")
def on_llama_cpp():
    with llama_server("--jinja", "--chat-template", PREFILLED.template) as url:
        yield viz.load(server=url)


@pytest.fixture(scope="module")
def on_ollama():
    with ollama() as url:
        recipe = {"model": "thinker", "from": MODEL, "template": GO_TEMPLATE, "stream": False}
        httpx.post(f"{url}/api/create", json=recipe, trust_env=False).raise_for_status()
        assert "thinking" not in viz.load(MODEL, server=url).supports
        yield viz.load("thinker", server=url)


@pytest.fixture(params=["on_llama_cpp", "on_ollama"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sent(model, smol, monkeypatch):
    """The text of each prompt that the model was asked to continue."""
    prompts, stream = [], model._connection.stream

    def noting(route, body, deliver):
        if route in ("completion", "api/generate"):
            prompt = body["prompt"]
            prompts.append(prompt if isinstance(prompt, str) else smol.vocabulary.tokenizer.decode(prompt))
        return stream(route, body, deliver)

    monkeypatch.setattr(model._connection, "stream", noting)
    return prompts


def expected(messages, **options):
    tokenizer = tiny_tokenizer(PREFILLED.template)
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **options)


def test_three_turns(model, sent):
    ours, split = [], []
    for number in range(3):
        ours += ask(f"Count to {number}")
        split += ask(f"Count to {number}")
        trace = model.generate(ours, prefix=["Hm.\n</think>\n\nOne,"], **GREEDY)
        assert sent[-1] == expected(split) + "Hm.\n</think>\n\nOne,"
        assert (trace.reasoning, trace.answer[:4]) == ("Hm.", "One,")
        ours.append(trace.as_message())
        split.append({"role": "assistant", "content": trace.answer, "reasoning_content": "Hm."})


def test_the_switch_and_a_branch_inside_the_reasoning(model, sent):
    question = ask("List three colours, one a line.")
    assert not model.generate(question, thinking=False, **GREEDY).reasoning
    assert sent[-1] == expected(question, enable_thinking=False)
    spent = model.generate(question, **GREEDY)
    assert spent.is_all_reasoning and "all reasoning" in spent.notes[-1]
    assert (len(spent.tokens), spent.summary.unscored) == (4, 0)
    (branch,) = branch_reply(model, spent, question, 4, "\n\n</think>\n\nRed", 1, GREEDY).complete()
    assert sent[-1] == expected(question) + spent.text + "\n\n</think>\n\nRed"
    assert (branch.reasoning, branch.answer[:3]) == (spent.reasoning, "Red")


def test_a_call_and_its_result(model, sent):
    call = model.generate(ask("High?"), prefix=[PREFILLED.reply("Hm.")], tools=TOOLS, max_tokens=0)
    assert call.tool_calls == (CALL,)
    result = {"role": "tool", "content": "4 m"}
    after = model.generate([*ask("High?"), call.as_message(), result], tools=TOOLS, **GREEDY)
    definitions, turns = sent[-1].split("<|im_end|>\n", 1)
    split = {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [CALL]}
    assert "get_tide" in definitions and turns == expected([*ask("High?"), split, result])
    assert all("no place" not in note for note in after.notes)


def test_llama_cpp_spells_the_control_tokens_that_are_marks(on_llama_cpp, smol, monkeypatch):
    """The small model has none of the real marks, so another of its control tokens stands in."""
    (mark,) = smol.vocabulary.encode("<reponame>")
    options = {"logit_bias": {mark: 100}, "max_tokens": 1}
    assert on_llama_cpp.generate("a", **options).text == ""
    monkeypatch.setattr(llama_cpp, "MARK_TOKENS", ("<reponame>",))
    assert on_llama_cpp.generate("a", **options).text == "<reponame>"
