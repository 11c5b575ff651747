"""What servers send, as traces."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import viz
from tests.damage import damaged
from tests.remote import CHAT, DONE, END, HALF, HI, LEGACY, QUARTER, answering, completions, vllm
from tests.serving import modules_imported_by
from tests.support.stand_in import Answer, delta, entry, stand_in
from tests.tiny import PROSE, ask, plain_model, save_tiny, worst_error
from viz.analysis.branching import branch_reply
from viz.readers.saved import parse


def reply(*events, **settings):
    with answering(Answer(events=[*events, END, DONE])) as (model, _):
        return model.generate(ask("Hello"), **settings)


def test_a_reply_and_its_honest_numbers():
    trace = reply(b": keep-alive", HI, {"choices": [], "usage": {}})
    (token,) = trace.tokens
    assert (token.probability, token.rank, token.logit, token.sampled_probability) == (0.5, 1, None, None)
    assert [(row.text, row.probability) for row in token.top] == [("Hi", 0.5), ("Yo", 0.25)]
    assert (token.entropy, token.entropy_is_lower_bound) == (pytest.approx(1.5 * math.log(2)), True)
    assert (trace.probabilities, trace.finish) == ("unknown", "eos")
    assert "≥2.83" in trace.to_html() and "may be after temperature" in trace.to_html()


@pytest.mark.parametrize(
    "doubtful",
    [
        delta(" x", entry(" x", -9999.0, (" y", -0.1), listed=False)),
        delta(" x", entry(" x", -3.4e38, (" y", -0.1), listed=False)),
        delta(" x"),
        delta(" x", entry(" x", 0.0, listed=False)),
        delta(" 🦩", entry(" 🦩", -0.01, (b"\xa9", -0.01), (b"\x8a", -6), listed=False)),
    ],
    ids=["sentinel", "lowest float", "no entry", "speculated", "merged pieces"],
)
def test_what_cannot_be_trusted_is_unknown_and_counted(doubtful):
    trace = reply(HI, doubtful, HI)
    assert trace.text == f"Hi{doubtful['choices'][0]['delta']['content']}Hi"
    assert [token.probability for token in trace.tokens] == [0.5, None, 0.5]
    assert (trace.summary.unscored, trace.summary.perplexity) == (1, pytest.approx(2))


def test_a_split_character_and_reasoning():
    first, second = "🦩".encode()[:3], "🦩".encode()[3:]
    trace = reply(
        delta("Hm", entry("Hm", HALF), part="reasoning_content"),
        delta("", entry(first, HALF)),
        delta("🦩\u2028", entry(second, QUARTER), entry("\u2028", HALF)),
    )
    assert (trace.text, trace.reasoning) == ("Hm🦩\u2028", "Hm")
    scored = [(token.bytes, token.probability) for token in trace.tokens if token.logprob]
    assert scored == [(b"Hm", 0.5), (first, 0.5), (second, 0.25), ("\u2028".encode(), 0.5)]


@given(st.lists(st.tuples(st.text("ab é🦩", min_size=1, max_size=3), st.sampled_from(["both", "text", "entry"]))))
def test_the_text_is_complete_whatever_entries_are_missing(pieces):
    events = [delta(text * (kind != "entry"), *[entry(text, HALF)] * (kind != "text")) for text, kind in pieces]
    (trace,) = parse("\n".join(map(json.dumps, [HI, *events, END])), "saved")
    assert trace.text == "Hi" + "".join(text for text, kind in pieces if kind != "entry")


def test_every_setting_is_sent_and_what_is_lacking_is_explained():
    with answering(Answer(events=[HI, delta(" no", entry(" no", HALF)), END])) as (model, server):
        trace = model.generate(ask("Hello"), seed=7, stop=" n", alternatives=3)
        assert (trace.text, trace.finish) == ("Hi", "stop")
        sent = {"temperature": 1, "top_p": 1, "seed": 7, "max_tokens": 256, "top_logprobs": 3, "logprobs": True}
        assert completions(server)[0].body.items() >= sent.items()
        for attempt, message in (
            (lambda: model.generate("a", top_k=5), "has no Top-k"),
            (lambda: model.generate("a", strict_top_p=True), "has no Strict top-p"),
            (lambda: model.generate("a", prefix=["b"]), "can't continue"),
            (lambda: model.score("a"), "can't score"),
            (lambda: model.inspect(trace, 0), "not the logits"),
            (lambda: viz.audit_vocabulary(model), "can't be audited"),
        ):
            with pytest.raises(viz.ModelError, match=message):
                attempt()
        assert len(completions(server)) == 1


def test_sglang_gets_every_setting_and_its_numbers_are_named_as_tempered():
    listing = Answer({"data": [{"id": "served", "owned_by": "sglang"}]})
    with stand_in(lambda path, body: Answer(events=[HI, END]) if body else listing) as server:
        trace = viz.load(server=server.url).generate(ask("Hello"), top_k=3, logit_bias={7: -100}, presence_penalty=1)
    assert (trace.text, trace.probabilities) == ("Hi", "tempered")
    sent = {"top_k": 3, "logit_bias": {"7": -100}, "presence_penalty": 1}
    assert (
        completions(server)[0].body.items()
        >= (sent | {"frequency_penalty": 0, "min_p": 0, "repetition_penalty": 1}).items()
    )


def test_the_command_needs_no_torch():
    with answering(Answer(events=[HI, END])) as (_, server):
        assert "torch" not in modules_imported_by("generate", "Hello", "--server", server.url)


def test_vllm_replies_and_branches_by_ids(tiny):
    settings = {"max_tokens": 8, "temperature": 0.7, "seed": 3}
    with stand_in(vllm(tiny)) as server:
        model = viz.load(server=server.url)
        trace, local = model.generate(ask("Hi"), **settings), tiny.generate(ask("Hi"), **settings)
        assert (trace.context_ids, trace.ids, trace.text) == (local.context_ids, local.ids, local.text)
        assert [token.logprob for token in trace.tokens] == pytest.approx(
            [token.logprob for token in local.tokens], abs=1e-4
        )
        assert completions(server)[0].body.items() >= {"top_k": -1, "min_p": 0, "repetition_penalty": 1}.items()

        other = next(row for row in trace.tokens[2].top if row.text and not row.is_same_token(trace.tokens[2]))
        (branch,) = branch_reply(model, trace, ask("Hi"), 2, other, 1, settings).complete()
        wanted = next(row for row in local.tokens[2].top if row.text == other.text)
        assert completions(server)[-1].body["prompt"] == [*local.context_ids, *local.ids[:2], wanted.id]
        assert (branch.tokens[2].origin, branch.tokens[2].logprob) == ("forced", other.logprob)


def test_vllm_scores_in_windows(tiny, tiny_folder, tmp_path):
    text = f"🦩 {PROSE}"
    with stand_in(vllm(tiny)) as server:
        trace = viz.load(server=server.url).score(text)
    assert (trace.text, trace.summary.unscored) == (text, 1)
    assert worst_error(trace, plain_model(tiny_folder)) < 1e-4
    with stand_in(vllm(tiny, max_model_len=33)) as server:
        trace = viz.load(server=server.url).score(text)
    local = viz.load(save_tiny(tmp_path, max_position_embeddings=32)).score(text)
    assert (trace.window, trace.summary.perplexity) == (32, pytest.approx(local.summary.perplexity, 1e-4))


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (json.dumps(CHAT, indent=2), 1),
        (json.dumps(LEGACY), 1),
        (f"{json.dumps(CHAT)}\n{json.dumps(LEGACY)}\n", 2),
        (json.dumps({"custom_id": "1", "response": {"body": CHAT}, "error": None}), 1),
        (f": ping\n\ndata: {json.dumps(HI)}\n\ndata: {json.dumps(END)}\n\ndata: [DONE]\n", 1),
    ],
    ids=["chat", "legacy", "lines", "batch", "stream"],
)
def test_viewing_a_saved_response(command, text, count):
    traces = [json.loads(line) for line in command("view", "--format", "json", stdin=text).out.splitlines()]
    tops = [[(row["text"], row["logprob"]) for row in trace["tokens"][0]["top"]] for trace in traces]
    assert tops == [[("Hi", HALF), ("Yo", QUARTER)]] * count


@given(st.sampled_from([CHAT, LEGACY]).flatmap(damaged))
def test_a_damaged_response_opens_or_gets_a_message(text):
    try:
        traces = parse(text, "saved.json")
    except viz.InputError as error:
        refusal = str(error)
    else:
        assert all(trace.to_html().encode() and json.dumps(trace.to_dict(), allow_nan=False) for trace in traces)
        return
    assert refusal.startswith("saved.json: ")
