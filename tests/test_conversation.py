import json
from dataclasses import replace

import pytest

import viz
from tests.tiny import CHATML, PROSE, save_tiny, tiny_tokenizer
from viz.core.conversation import Conversation, Turn
from viz.core.sharing import MAX_SHARED

ALTERNATING = (
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}{% endfor %}"
) + CHATML


def conversation_of(*contents):
    conversation = Conversation(owner="")
    for place, content in enumerate(contents):
        conversation.add(Turn(parent=conversation.leaf, role="assistant" if place % 2 else "user", content=content))
    return conversation


def exported_and_opened(conversation):
    return Conversation.from_dict(json.loads(json.dumps(conversation.to_dict())))


@pytest.fixture(scope="module")
def branched(tiny):
    trace, conversation = tiny.generate(PROSE, prefix=PROSE * 3, max_tokens=0), conversation_of("Go")
    question = conversation.leaf
    for cut in range(31):
        reply = conversation.add(Turn(parent=question, role="assistant", extras={"cut": [cut]}))
        reply.set_trace(replace(trace, tokens=(*trace.tokens[: -1 - cut], trace.tokens[cut])))
    return conversation


def test_blank_replies_are_left_out_and_roles_still_alternate(tmp_path):
    model = viz.load(save_tiny(tmp_path, tokenizer=tiny_tokenizer(ALTERNATING)))
    conversation = conversation_of("One", "", "Two", "Fine", "Three", " \n", "Four", "")
    failed = viz.Trace(model=model.name, finish="error", notes=("The server is down.",), tokens=())
    conversation.turn(conversation.leaf).set_trace(failed)
    message = Turn(parent=conversation.leaf, role="user", content="Five")
    prompt = conversation.messages(conversation.leaf, "", model.name, then=message)
    assert [entry["content"] for entry in prompt] == ["One\n\nTwo", "Fine", "Three\n\nFour\n\nFive"]
    assert conversation.messages(conversation.add(message).id, "", model.name) == prompt
    assert len(model.generate(prompt, max_tokens=1).tokens) == 1


def test_an_automatic_title_follows_the_branch_and_a_typed_one_stays(tmp_path):
    conversation = conversation_of("My secret", "Noted")
    first = conversation.leaf
    conversation.add(Turn(parent=None, role="user", content="Nothing  to\nhide"))
    viz.save(conversation, tmp_path / "chat.html")
    assert "My secret" not in (tmp_path / "chat.html").read_text()
    copy = exported_and_opened(conversation)
    assert (copy.title, copy.typed_title) == ("Nothing to hide", "")
    assert replace(conversation, leaf=first).title == "My secret"
    conversation.typed_title = "My secret"
    assert conversation.title == exported_and_opened(conversation).title == "My secret"


def test_an_export_holds_a_shared_start_once_and_opens_whole(branched):
    one = len(json.dumps(branched.turn(branched.leaf).trace.to_dict()))
    assert len(json.dumps(branched.to_dict())) < 1.5 * one
    assert [(turn.trace, turn.extras) for turn in exported_and_opened(branched).turns.values()] == [
        (turn.trace, turn.extras) for turn in branched.turns.values()
    ]


def test_an_emptied_conversation_opens_again():
    conversation = conversation_of("One")
    conversation.remove(conversation.leaf)
    assert exported_and_opened(conversation).turns == {}


@pytest.mark.parametrize("change", [{"turn": "nobody"}, {"length": 10**6}, {"length": -1}, {"rest": None}])
def test_a_damaged_shared_start_is_refused(branched, change):
    data = branched.to_dict()
    data["turns"][2]["trace"]["tokens"] |= change
    with pytest.raises(viz.InputError, match="damaged"):
        Conversation.from_dict(data)


def test_extras_that_could_not_be_exported_again_are_refused():
    data = conversation_of("One").to_dict()
    data["turns"][0]["extras"] = {"bits": [float("nan")]}
    with pytest.raises(viz.InputError, match="damaged"):
        Conversation.from_dict(data)


def test_a_small_file_cannot_stand_for_too_much(branched, monkeypatch):
    monkeypatch.setitem(MAX_SHARED, "tokens", 1000)
    with pytest.raises(viz.InputError, match="too large"):
        exported_and_opened(branched)
