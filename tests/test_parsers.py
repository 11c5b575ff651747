"""Generated input for each parser: a round trip, another program's reading, or at worst a clear refusal."""

import asyncio
import csv
import io
import json
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import httpx2
from hypothesis import given, settings
from hypothesis import strategies as st

import viz
from tests.support.markdown import token_of, tokens_of
from tests.support.stand_in import entry
from viz import Candidate, InputError, Token, Trace
from viz.analysis.why.sentences import sentences_in
from viz.backends.remote import connection
from viz.backends.remote.address import Address
from viz.core.alignment import same_places
from viz.core.fields import fields_of
from viz.core.joining import join
from viz.core.packing import PackedTrace, pack
from viz.core.parts import REASONING_MARKS, find_parts
from viz.core.settings import SETTINGS
from viz.readers.chats import chats_in, has_chats
from viz.readers.items import columns_in, items_in, whole_item
from viz.readers.messages import parse_messages, parse_tools
from viz.readers.questions import pairs_in, questions_in
from viz.readers.saved import parse
from viz.readers.text import Source
from viz.render.spreadsheet import rows_to_csv


def made_of(*fragments, min_size=0, max_size=12):
    return st.lists(st.sampled_from(fragments), min_size=min_size, max_size=max_size).map("".join)


TEXTS = made_of(*'ab \n\r\t"\\{}é猫🦩\u2028\x85', "data: ", "[DONE]", "```", min_size=1, max_size=6)
FILES = made_of(
    *'",;|\t \n\r{}[]:\\1aé',
    *("text", "text,a\n", "text\ta\n", "|text|a|\n|-|-|\n", '"text" "a"\n"1" ', "```\n", "\n```", "data: ", "null"),
    *('{"text": "b", "a": ', '{"messages": ', '[{"role": "user", "content": ', '"b"', "}]", '"\\ud83d"', "1e999"),
    *('{"prompt": "b", "completion": ', '{"conversations": [{"from": ', '{"version": 1', '{"choices": ', "9" * 5000),
    *("event: error\n", '{"error": ', '{"token": "a", "logprob": ', '{"generations": ', '{"usage": '),
)
STARTS = [b"", b"\xff\xfe", b"PAR1\x15", b"PK\x03\x04xl/workbook.xml"]
READERS = {
    "whole": whole_item,
    "lines": items_in,
    "column": lambda source: items_in(source, "text"),
    "joined": lambda source: items_in(source, "text", "a", ["a"]),
    "titles": columns_in,
    "questions": lambda source: questions_in(source, "{text}", ["{a}", "b"]),
    "pairs": lambda source: pairs_in(source, "text", "a"),
    "chats": lambda source: has_chats(source) and chats_in(source),
    "saved": lambda source: parse(source.text, source.name),
    "messages": lambda source: parse_messages(source.text),
    "tools": lambda source: parse_tools(source.text),
}


@settings(max_examples=300)
@given(FILES.map(str.encode) | st.builds(bytes.__add__, st.sampled_from(STARTS), st.binary()))
def test_any_bytes_are_read_or_briefly_refused(data):
    for name, reader in READERS.items():
        refusal = None
        try:
            reader(Source(data, "a.txt"))
        except InputError as error:
            refusal = str(error)
        assert refusal is None or 0 < len(refusal.encode()) < 1000, name


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3), st.booleans(), st.sampled_from(["\n", "\r\n", None]))
def test_chat_data_comes_back_from_each_layout(pairs, is_ascii, line_end):
    chats = [[("user", asked), ("assistant", said)] for asked, said in pairs]
    speakers = {"user": "human", "assistant": "gpt"}
    for rows in (
        [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in chats],
        [{"conversations": [{"from": speakers[role], "value": text} for role, text in chat]} for chat in chats],
        [{"messages": json.dumps([{"role": role, "content": text} for role, text in chat])} for chat in chats],
        [{"prompt": asked, "completion": said} for asked, said in pairs],
    ):
        lines = (json.dumps(row, ensure_ascii=is_ascii) for row in rows)
        source = Source((line_end.join(lines) if line_end else json.dumps(rows, indent=1)).encode(), "a")
        assert has_chats(source)
        assert [[(one["role"], one["content"]) for one in item.text] for item in chats_in(source)] == chats


@st.composite
def event_streams(draw):
    """Some pieces of text, their chunks, and those as any server may frame them."""
    pieces = draw(st.lists(TEXTS, min_size=1, max_size=4))
    chunks = [
        {"choices": [{"delta": {"content": text}, "logprobs": {"content": [entry(text, -1)]}}]} for text in pieces
    ]
    line_end, field = draw(st.sampled_from(["\n", "\r\n"])), draw(st.sampled_from(["data: ", "data:"]))
    extras = st.sampled_from([[], [": ping", ""], ["event: message"], ["id: 7"], ["retry: 10"], [field, ""]])
    events = ([*draw(extras), field + json.dumps(chunk, ensure_ascii=False), ""] for chunk in chunks)
    return pieces, chunks, "".join(line + line_end for event in events for line in event)


@given(event_streams())
def test_a_saved_stream_of_events_gives_its_tokens(stream):
    pieces, _, text = stream
    (trace,) = viz.read(text + "data: [DONE]\n\n")
    assert [(token.text, token.logprob) for token in trace.tokens] == [(piece, -1) for piece in pieces]


@given(event_streams(), st.integers(1, 40))
def test_a_live_stream_of_events_may_be_cut_anywhere(stream, size):
    _, chunks, text = stream

    async def packets(data):
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def values():
        return [value async for value in connection._values(httpx2.Response(200, content=packets(text.encode())))]

    assert asyncio.run(values()) == chunks


@given(st.dictionaries(TEXTS, st.integers() | TEXTS, min_size=1, max_size=4), st.data())
def test_json_that_is_cut_short_gives_only_whole_values(members, data):
    text = json.dumps(list(members.values()), ensure_ascii=False)
    kept = text[: data.draw(st.integers(1, len(text)))]
    found = list(fields_of(Trace(model="m", finish="length", tokens=tuple(tokens_of(kept)))))
    assert [json.loads(field.value) for field in found] == list(members.values())[: len(found)]
    assert len(found) == len(members) or kept != text


@given(st.dictionaries(st.integers(0, 10**6), st.floats(-100, 100), max_size=4))
def test_a_logit_bias_survives_being_written_by_us_or_as_json(biases):
    setting = SETTINGS["logit_bias"]
    for text in (setting.write(biases), json.dumps(biases), json.dumps(biases, indent=1), repr(biases)):
        assert setting.parse(text) == biases


@given(made_of(*'019.-e:=, \n\r{}"\\n_٣', "nan", "inf", "true", "\ud800", "9" * 400, max_size=5))
def test_whatever_is_typed_is_refused_or_can_be_typed_again(text):
    for setting in SETTINGS.values():
        try:
            value = setting.parse(text)
        except InputError:
            continue
        assert setting.parse(setting.write(value)) == value
        assert setting.check(json.loads(json.dumps(value, allow_nan=False))) == value


LOGPROBS = st.none() | st.floats(-1e30, 0)
RECORD = {"id": st.none() | st.integers(0, 2**31), "text": TEXTS, "bytes": st.binary(max_size=3), "logprob": LOGPROBS}
TOPS = st.lists(st.builds(Candidate, **RECORD), max_size=2).map(tuple)
TOKENS = st.lists(st.builds(Token, **RECORD, origin=st.sampled_from(["given", "forced"]), top=TOPS), max_size=3)


@given(TOKENS, st.integers(1, 25), st.integers(0, 75), st.integers(0, 1100))
def test_a_trace_survives_packing_and_json(tokens, repeats, shared, context):
    def trace_of(tokens, context):
        return Trace(model="m", finish="length", tokens=tuple(tokens), context_ids=tuple(range(context)))

    trace = trace_of(tokens * repeats, context)
    packed = pack(trace, pack(trace_of([*trace.tokens[:shared], token_of("z")], 600)))
    assert PackedTrace(packed.header, packed.tokens, packed.context).trace == trace
    assert (packed.tokens, packed.text) == (pack(trace).tokens, trace.text)
    assert viz.read(json.dumps(trace.to_dict())) == [trace]


PROSE = [
    " Dr",
    " Bees",
    " hum",
    "1",
    *'.!?。"“”()\n\r\t -猫🦩é\u2028',
    "",
    "```",
    " and so on and on it went, far too long",
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PROSE), max_size=20))
def test_each_word_is_in_one_sentence(pieces):
    sentences = sentences_in(pieces)
    covered = [index for sentence in sentences for index in sentence.span]
    assert covered == sorted(set(covered))
    assert {index for index, piece in enumerate(pieces) if re.search(r"\w", piece)} <= set(covered)
    assert all(one.text == "".join(pieces[one.span.start : one.span.stop]).strip() for one in sentences)


@settings(max_examples=200)
@given(
    st.sampled_from(["http://", "HTTPS://", "ftp://", ""]),
    made_of(*":/@?#%.\\ \né[", "a.example", "[::1]", "xn--", "8080", "99999", "-1", "/v1", "api-version=1", max_size=6),
)
def test_an_address_is_refused_or_means_what_the_standard_library_reads(scheme, rest):
    """Nothing is contacted."""
    try:
        address = Address(scheme + rest)
    except InputError:
        return
    assert address.root.scheme in ("http", "https") and 0 <= (address.root.port or 0) < 2**16
    with suppress(ValueError):
        reference = urlsplit(scheme + rest)
        assert (unquote(address.host), address.root.port) == (unquote(reference.hostname), reference.port)


@given(st.sampled_from(list(REASONING_MARKS.items())), TEXTS, TEXTS, st.booleans(), st.data())
def test_a_reply_divides_into_what_it_was_made_of(marks, reasoning, answer, is_opened_by_prompt, data):
    opening, closing = "" if is_opened_by_prompt else marks[0], marks[1]
    text = opening + reasoning + closing + answer
    parts = find_parts(text, is_opened_by_prompt)
    assert (parts.reasoning(text), parts.answer(text)) == (reasoning.strip(), answer.strip())
    unfinished = text[: data.draw(st.integers(len(opening) + 1, len(opening + reasoning + closing)))]
    assert find_parts(unfinished, is_opened_by_prompt).answer(unfinished) == ""


@given(TEXTS, TEXTS)
def test_joining_changes_nothing_but_the_space_between(context, text):
    joined = join(context, text)
    assert joined.context + joined.text in (context + text, f"{context} {text}")
    assert bool(joined.notes) == ((joined.context, joined.text) != (context, text))


@given(st.lists(st.sampled_from(["", "\x04", "\x04\x04"]), max_size=9))
def test_a_text_lines_up_with_what_a_tokenizer_kept_of_it(dropped):
    words = ["The", " quick", " brown", " fox", " jumps", " over", " a", " lazy", " dog"]
    text = "".join(map(str.__add__, words, dropped, strict=False))
    kept = text.replace("\x04", "")
    places = list(same_places(text, kept))
    assert all(text[:in_text].replace("\x04", "") == kept[:in_kept] for in_text, in_kept in places)
    assert {in_kept for _, in_kept in places} == set(range(1, len(kept) + 1))


@given(st.lists(made_of(*"=+-@a1;,\"' \t\r\n\x1b", max_size=5), min_size=1, max_size=3))
def test_a_csv_holds_no_formula_and_the_exact_text(cells):
    written = "".join(rows_to_csv([{"text": cell} for cell in cells])).removeprefix("\ufeff")
    rows = list(csv.DictReader(io.StringIO(written, newline="")))
    assert [json.loads(row["text_json"]) for row in rows] == cells
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(written, newline=""), delimiter=delimiter):
            assert not [cell for cell in row if re.match(r"[=@]|[+-](?!\d)", cell)]
