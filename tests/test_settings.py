import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viz import InputError
from viz.core.settings import SETTINGS, Settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "Temperature must be a number from 0 to 100, not -1."),
        ({"temperature": float("nan")}, "Temperature must be a number from 0 to 100, not nan."),
        ({"temperature": None}, "Temperature must be a number from 0 to 100, not None."),
        ({"top_p": 0}, "Top-p must be a number above 0, up to 1, not 0."),
        ({"top_k": 1.5}, "Top-k must be a whole number, 0 or more, not 1.5."),
        ({"top_k": float("inf")}, "Top-k must be a whole number, 0 or more, not inf."),
        ({"max_tokens": -1}, "Length limit (max_tokens) must be a whole number from 0 to 1,000,000, not -1."),
        ({"seed": "abc"}, "Seed must be a whole number from 0 to 9,007,199,254,740,991, not 'abc'."),
        ({"strict_top_p": "maybe"}, "Strict top-p must be true or false, not 'maybe'."),
        ({"stop": ["x" * 201]}, "Stop strings (stop) must be at most 16 strings, each of 1 to 200 characters."),
        ({"temprature": 1}, "There is no setting called 'temprature'. Did you mean temperature?"),
    ],
)
def test_a_refusal_is_a_plain_sentence(options, message):
    with pytest.raises(InputError) as refusal:
        Settings.checked(options)
    assert str(refusal.value) == message


def test_numbers_of_any_type_become_plain_ones():
    settings = Settings.checked({"top_k": 3.0, "seed": np.int64(7), "top_p": np.float32(0.5), "stop": "a\nb"})
    assert settings == Settings(top_k=3, seed=7, top_p=0.5, stop=("a\nb",))
    assert Settings.checked(json.loads(json.dumps(settings.to_dict()))) == settings


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_the_default_and_the_sliders_ends_are_valid_and_can_be_typed(setting):
    for value in (setting.default, *(setting.slider or ())[:2]):
        assert setting.parse(setting.write(setting.check(value))) == value


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("seed", " ", None),
        ("logit_bias", "13: -100, 198=2.5\n7:1\n", {13: -100, 198: 2.5, 7: 1}),
        ("logit_bias", '{"13": -100}', {13: -100}),
        ("seed", " 9007199254740991 ", 2**53 - 1),
        ("stop", "\\n\\nQ:\r\n\n end \nC:\\\\new\n\\end", ("\n\nQ:", " end ", "C:\\new", "\\end")),
    ],
)
def test_reads_what_people_type(name, text, value):
    assert SETTINGS[name].parse(text) == value


@given(st.lists(st.text("ab\\nt\n\r\t \u2028", min_size=1, max_size=6), max_size=4).map(tuple))
def test_stop_strings_survive_being_written(strings):
    assert SETTINGS["stop"].parse(SETTINGS["stop"].write(strings)) == strings


def test_the_command_has_every_setting(command, tiny_folder):
    typed = ["--top-k", "7", "--strict-top-p", "--stop", r"\nQ", "--stop", "a\nb", "--dry-multiplier", "0.8"]
    typed += ["--logit-bias", "1:-100", "--logit-bias", "2: 1.5, 3: 2", "--seed", "0", "--max-tokens", "1"]
    result = command("generate", "Hi", "--raw", "--model", tiny_folder, "--format", "json", *typed)
    assert Settings.checked(json.loads(result.out)["sampling"]).changed == {
        "top_k": 7,
        "strict_top_p": True,
        "stop": ("\nQ", "a\nb"),
        "dry_multiplier": 0.8,
        "logit_bias": {1: -100, 2: 1.5, 3: 2},
        "seed": 0,
        "max_tokens": 1,
    }
    listed = command("generate", "--help").out
    assert [name for name in SETTINGS if f"--{name.replace('_', '-')} " not in listed] == []
