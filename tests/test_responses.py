"""Saved API responses in each server's shape, and how replies end, saved or live."""

import json
import math
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from transformers.convert_slow_tokenizer import bytes_to_unicode

import viz
from tests.damage import damaged
from tests.remote import DONE, END, HI, answering
from tests.support.stand_in import Answer, delta, entry
from tests.tiny import ask
from viz.readers.saved import parse

TEXT, TOKENS = "Bees make honey", [("Bees", -0.25), (" make", -1.0), (" honey", -1.75)]
ENTRIES = [entry(token, logprob, (" no", -6.0)) for token, logprob in TOKENS]
CHOICE = {"message": {"content": TEXT}, "logprobs": {"content": ENTRIES}, "finish_reason": "stop"}
CHAT = {"model": "m", "choices": [CHOICE]}
RESPONSE = {
    "status": "completed",
    "error": None,
    "output": [
        {"type": "reasoning", "summary": []},
        {"type": "message", "content": [{"type": "output_text", "text": TEXT, "logprobs": ENTRIES}]},
    ],
}
TGI_TOKENS = [{"id": 7, "text": token, "logprob": logprob, "special": False} for token, logprob in TOKENS]


def gemini(result, chosen, logprob, finish):
    rows = [{"token": token, logprob: value} for token, value in TOKENS]
    return {"candidates": [{"content": {"parts": [{"text": TEXT}]}, finish: "STOP", result: {chosen: rows}}]}


def legacy(text, tokens, finish="length"):
    tops = [{token: -2.0, "z": -9.0 - place} for place, token in enumerate(tokens)]
    logprobs = {"tokens": tokens, "token_logprobs": [-2.0] * len(tokens), "top_logprobs": tops}
    return {"choices": [{"text": text, "logprobs": logprobs, "finish_reason": finish}]}


SHAPES = {
    "responses": RESPONSE,
    "responses stream": [
        {"type": "response.created", "response": {"output": [], "status": "in_progress"}},
        *({"type": "response.output_text.delta", "delta": row["token"], "logprobs": [row]} for row in ENTRIES),
        {"type": "response.output_text.done", "text": TEXT, "logprobs": ENTRIES},
        {"type": "response.completed", "response": RESPONSE},
    ],
    "gemini": gemini("logprobsResult", "chosenCandidates", "logProbability", "finishReason"),
    "gemini sdk": gemini("logprobs_result", "chosen_candidates", "log_probability", "finish_reason"),
    "tgi": [{"generated_text": TEXT, "details": {"finish_reason": "length", "tokens": TGI_TOKENS}}],
    "tgi stream": [{"token": token, "generated_text": None, "details": None} for token in TGI_TOKENS],
    "langchain": {"content": TEXT, "type": "ai", "response_metadata": {"logprobs": {"content": ENTRIES}}},
    "langchain blocks": {
        "lc": 1,
        "kwargs": {"content": RESPONSE["output"][1]["content"], "response_metadata": {"status": "completed"}},
    },
    "langchain result": {"generations": [[{"text": TEXT, "generation_info": {"logprobs": {"content": ENTRIES}}}]]},
    "together": [
        {"choices": [{"delta": {"content": token, "token_id": 7}, "logprobs": logprob}]} for token, logprob in TOKENS
    ],
    "choice": CHOICE,
    "logprobs": CHOICE["logprobs"],
    "entries": ENTRIES,
    "legacy logprobs": {"tokens": [token for token, _ in TOKENS], "token_logprobs": [value for _, value in TOKENS]},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape(shape):
    (trace,) = viz.read(SHAPES[shape])
    assert [(token.text, token.logprob) for token in trace.tokens] == TOKENS
    assert trace.summary.perplexity == pytest.approx(math.e)


@pytest.mark.parametrize("shape", SHAPES)
@given(data=st.data())
def test_a_damaged_response_opens_or_gets_a_message(shape, data):
    text = data.draw(damaged(SHAPES[shape]))
    try:
        traces = parse(text, "saved.json")
    except viz.InputError as error:
        refusal = str(error)
    else:
        assert all(json.dumps(trace.to_dict(), allow_nan=False, ensure_ascii=False).encode() for trace in traces)
        return
    assert refusal.startswith("saved.json: ")


def test_objects_in_memory():
    class FromSdk(BaseModel):
        choices: list[dict]

    @dataclass
    class Plain:
        choices: list

    for response in (FromSdk(**CHAT), Plain([CHOICE]), json.dumps(CHAT), iter(SHAPES["together"])):
        assert [trace.text for trace in viz.read(response)] == [TEXT]
    assert [trace.text for trace in viz.read([ENTRIES, ENTRIES[:1], FromSdk(**CHAT)])] == [TEXT, "Bees", TEXT]
    with pytest.raises(viz.InputError, match="neither a path nor a response"):
        viz.read(object())


@pytest.mark.parametrize(
    ("logprobs", "place"),
    [
        ({"content": [{"token": "a", "logprob": "n/a"}]}, "content.0.logprob"),
        ({"tokens": ["a"], "token_logprobs": ["n/a"]}, "token_logprobs.0"),
    ],
)
def test_a_bad_number_is_named_by_its_place(logprobs, place):
    with pytest.raises(viz.InputError, match=f"{place}: Input should be a valid number"):
        viz.read({"choices": [{"text": "a", "logprobs": logprobs}]})


@pytest.mark.parametrize(
    "printed",
    [
        str(CHAT),
        str([CHAT]),
        "ChatCompletion(id='c', choices=[])",
        "content='Hi' id=3",
        "<OpenAIObject chat.completion id=c at 0x7f> JSON: {}",
        "response:\nGenerateContentResponse(\n    done=True,\n)",
    ],
)
def test_a_printed_python_object_is_named(tmp_path, printed):
    (tmp_path / "a.txt").write_text(printed)
    with pytest.raises(viz.InputError, match=r"printed Python object.*json\.dump"):
        viz.read(tmp_path / "a.txt")


SPELLINGS = {
    "byte level": lambda data: "".join(bytes_to_unicode()[byte] for byte in data),
    "escaped": lambda data: data.decode() if data.isascii() else "bytes:" + "".join(f"\\x{b:02x}" for b in data),
    "latin-1": lambda data: data.decode("latin-1"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(text=st.text("ab \né’猫🦩", min_size=1), sizes=st.lists(st.integers(1, 3), min_size=40, max_size=40))
def test_every_token_keeps_its_number_however_it_is_spelled(spelling, text, sizes):
    data, pieces = text.encode(), []
    for size in sizes:
        if data:
            pieces, data = [*pieces, data[:size]], data[size:]
    pieces += [data] if data else []
    (trace,) = viz.read(legacy(text, [SPELLINGS[spelling](piece) for piece in pieces]))
    assert (trace.text, trace.notes) == (text, ())
    assert [(token.bytes, token.logprob, token.rank) for token in trace.tokens] == [(p, -2.0, 1) for p in pieces]


def test_sentencepiece_spelling_and_its_opening_space():
    (trace,) = viz.read(legacy("Bees é\n", ["▁Bees", "▁", "<0xC3>", "<0xA9>", "<0x0A>"]))
    assert (trace.text, trace.summary.tokens, trace.summary.unscored) == ("Bees é\n", 5, 0)


def test_entries_that_match_no_text_are_counted_in_a_note():
    (trace,) = viz.read(legacy("Bees hum", ["<|channel|>", "final", "Bees", " hum"]))
    assert [token.text for token in trace.tokens] == ["Bees", " hum"]
    (note,) = trace.notes
    assert note.startswith("2 of the server's log-probabilities")


def test_a_tool_call_is_spelled_by_its_entries():
    (trace,) = viz.read(CHOICE | {"message": {"content": None, "tool_calls": [{}]}, "finish_reason": "tool_calls"})
    assert (trace.text, trace.summary.perplexity, trace.finish) == (TEXT, pytest.approx(math.e), "eos")


def test_the_answers_numbers_do_not_go_to_the_same_words_in_the_reasoning():
    (trace,) = viz.read(CHOICE | {"message": {"content": TEXT, "reasoning": f"So: {TEXT}."}})
    assert [(token.text, token.logprob) for token in trace.tokens[-3:]] == TOKENS


def test_batch_rows_keep_their_ids_even_if_they_failed():
    failed = {"custom_id": "b", "response": None, "error": {"message": "expired"}}
    refused = {"custom_id": "c", "response": {"body": {"error": {"message": "too long"}}}, "error": None}
    traces = viz.read([{"custom_id": "a", "response": {"body": CHAT}, "error": None}, failed, refused])
    assert [(trace.labels["custom_id"], trace.text, trace.finish, trace.notes) for trace in traces] == [
        ("a", TEXT, "eos", ()),
        ("b", "", "error", ("This failed: expired",)),
        ("c", "", "error", ("This failed: too long",)),
    ]
    assert list(viz.to_dataframe(traces, by="text").custom_id) == ["a", "b", "c"]


def test_a_prompts_scores():
    def row(text, logprob, rank):
        return {"decoded_token": text, "logprob": logprob, "rank": rank}

    scores = [None, {"9": row(" make", -3.0, 4), "2": row(" are", -1.0, 1)}, {"5": row(" honey", -0.5, 1)}]
    choice = {"text": ".", "logprobs": None, "finish_reason": "length", "prompt_logprobs": scores}
    reordered = json.loads(json.dumps(choice | {"prompt_token_ids": [1, 9, 5]}, sort_keys=True))
    for response in ({"choices": [choice]}, {"choices": [reordered]}, {"choices": [], "prompt_logprobs": scores}):
        (trace,) = viz.read(response)
        assert [(token.text, token.logprob, token.rank) for token in trace.tokens] == [
            (" make", -3.0, 4),
            (" honey", -0.5, 1),
        ]
        assert (trace.finish, trace.labels) == ("scored", {"part": "prompt"})


def test_a_top_list_that_a_chunk_repeats_is_unknown():
    first = ENTRIES[0]
    later = [row | {"top_logprobs": first["top_logprobs"]} for row in ENTRIES[1:]]
    (trace,) = viz.read([delta(TEXT, first, *later), END])
    assert [(token.text, token.logprob) for token in trace.tokens] == TOKENS
    assert [(len(token.top), token.entropy is None) for token in trace.tokens] == [(2, False), (0, True), (0, True)]


def saved(events):
    lines = (event.decode() if isinstance(event, bytes) else f"data: {json.dumps(event)}" for event in events)
    return viz.read("\n\n".join(lines))[0]


def live(events):
    with answering(Answer(events=events)) as (model, _):
        try:
            return model.generate(ask("Hello"))
        except viz.ModelError as error:
            return error.traces[0]


@pytest.mark.parametrize("read", [saved, live])
@pytest.mark.parametrize(
    ("end", "finish", "cause"),
    [
        ([b'event: error\ndata: {"message": "overloaded"}'], "error", "overloaded"),
        ([b"event: error\ndata: out of memory"], "error", "out of memory"),
        ([{"error": {"message": "engine died"}}], "error", "engine died"),
        ([HI | {"choices": [{"finish_reason": "error", "error": {"message": "no route"}}]}], "error", "no route"),
        ([delta("", finish="content_filter")], "error", "content_filter"),
        ([delta("", finish="out_of_credit")], "unknown", "out_of_credit"),
        ([], "unknown", "didn't say why"),
    ],
)
def test_only_the_models_own_end_is_shown_as_that(read, end, finish, cause):
    trace = read([HI, *end, DONE])
    assert (trace.text, trace.finish) == ("Hi", finish)
    assert cause in trace.notes[-1]


def test_a_response_as_bytes_or_as_python_prints_it():
    assert viz.read(json.dumps(CHAT).encode()) == viz.read(CHAT)
    with pytest.raises(viz.InputError, match="printed Python object"):
        viz.read(str(CHAT))
