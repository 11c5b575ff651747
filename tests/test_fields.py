import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import viz
from tests.support.stand_in import entry
from viz.core.fields import fields_of

TEXTS = st.text(st.characters(codec="utf-8"), max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


def leaves(value):
    children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return [leaf for child in children for leaf in leaves(child)] if children else [value]


@given(VALUES, st.sampled_from([None, 1]))
def test_every_value_is_found_with_its_own_tokens(tiny, value, indent):
    trace = tiny.score("See [1]:\n```json\n" + json.dumps({"it": value}, indent=indent, ensure_ascii=False) + "\n```")
    fields = list(fields_of(trace))
    assert [json.loads(field.value) for field in fields] == leaves(value)
    assert len({field.path for field in fields}) == len(fields)
    for field in fields:
        assert field.value.strip('"').encode() in b"".join(token.bytes for token in field.tokens)
    assert [trace.text[token["start"] : token["end"]] for token in trace.to_dict()["tokens"]] == [
        one.text for one in trace.tokens
    ]


def test_a_saved_response_by_field(command, tmp_path):
    pieces = {
        '{"name":"': 0.9,
        "An": 0.5,
        "na": 0.8,
        '","at":{"x y":[': 0.7,
        "19": 0.6,
        "11": 0.25,
        ",true]},": 0.4,
        '"cut":12': 0.1,
    }
    content = [entry(text, math.log(chance)) for text, chance in pieces.items()]
    choice = {"message": {"content": "".join(pieces)}, "logprobs": {"content": content}, "finish_reason": "length"}
    (tmp_path / "r.json").write_text(json.dumps({"choices": [choice]}))
    rows = map(json.loads, command("view", tmp_path / "r.json", "--by", "field", "--format", "json").out.splitlines())
    assert [(row["path"], row["value"], round(row["probability"], 6), row["weakest"]) for row in rows] == [
        ("name", '"Anna"', 0.4, "An"),
        ('at["x y"][0]', "1911", 0.15, "11"),
        ('at["x y"][1]', "true", 0.4, ",true]},"),
    ]


@pytest.mark.parametrize("text", ["No JSON [here", "[" * 500, '{"a": ' * 200])
def test_a_text_without_json_says_so(command, tiny, tmp_path, text):
    viz.save(tiny.score(text), tmp_path / "a.json")
    result = command("view", tmp_path / "a.json", "--by", "field")
    assert result.code == 0 and "no JSON" in result.err
