"""Which tokens make a sentence, and who said it."""

import re

import pytest

from viz.analysis.why.sentences import sentences_in

WRAPPED = "The harbour was quiet when the ferry came in, and only\na few gulls followed it."


def pieces(text):
    """As a tokenizer would have them: control tokens whole, and words with the space before them."""
    return re.findall(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>|</?s>| ?[A-Za-z]+|.", text, re.DOTALL)


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Smith came to the U.S. in 1911.", " 1912 was cold!", " Was it?"],
        [WRAPPED, " Then it rained.", "\n\nA heading", "\nMore."],
        ["def area(r):", "\n    return 3.14 * r ** 2", "\nprint(area(2))"],
        ["Buy these things before the shop on the corner closes", "\n- eggs", "\n- milk", "\n1. Pay"],
        ["猫が好きです。", "犬も好き！", "本当？"],
        ["यह घर है।", " वह बड़ा है।"],
    ],
)
def test_boundaries(expected):
    assert [sentence.text for sentence in sentences_in(pieces("".join(expected)))] == list(map(str.strip, expected))


def test_a_pasted_document_in_quotation_marks_is_still_split():
    assert len(sentences_in(pieces('Read this: "' + "The ferry came in late. " * 30 + 'It sank."'))) == 31


@pytest.mark.parametrize(
    "chat",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi there<|im_end|>\n<|im_start|>assistant\nHello",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|><|start_header_id|>user"
        "<|end_header_id|>\n\nHi there<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nHello",
        "<start_of_turn>system\nBe brief.<end_of_turn>\n<start_of_turn>user\nHi there<end_of_turn>\n"
        "<start_of_turn>model\nHello",
        "<|system|>\nBe brief.<|end|>\n<|user|>\nHi there<|end|>\n<|assistant|>\nHello",
        "<s>System: Be brief.\nUser: Hi there\nAssistant: Hello",
    ],
)
def test_a_template_is_in_no_sentence_and_names_the_speaker(chat):
    found = [(sentence.role, sentence.text) for sentence in sentences_in(pieces(chat))]
    assert found == [("system", "Be brief."), ("user", "Hi there"), ("assistant", "Hello")]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            "<|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>"
            "<|start|>assistant to=functions.get_user<|channel|>commentary json<|message|>{ab}<|call|>"
            "<|start|>functions.get_user to=assistant<|channel|>commentary<|message|>Ann<|end|>"
            "<|start|>assistant<|channel|>final<|message|>final words",
            [("assistant", "Hm."), ("assistant", "{ab}"), ("tool", "Ann"), ("assistant", "final words")],
        ),
        ("<|turn>model\n<|channel>thought\nHm.\n<channel|>Yes", [("assistant", "Hm."), ("assistant", "Yes")]),
    ],
)
def test_the_name_of_a_channel_or_of_a_called_tool_is_no_sentence(reply, expected):
    assert [(sentence.role, sentence.text) for sentence in sentences_in(pieces(reply))] == expected


def test_a_sentence_has_the_pieces_of_its_first_character_and_no_line_break():
    found = sentences_in(["Hi", ".", "\n", "", "", "猫", "。", " ", "1", "st"])
    assert [sentence.span for sentence in found] == [range(2), range(3, 7), range(7, 10)]
