"""The Chat tab: sending, retrying, branching, continuing and stepping."""

import threading
from dataclasses import replace
from typing import Any

from pydantic import Field

from viz.analysis.branching import Force, branch_reply
from viz.backends.model import MAX_REPLIES
from viz.core.conversation import Conversation, Turn
from viz.core.errors import InputError
from viz.core.settings import Settings
from viz.core.trace import Trace
from viz.render.transcript import Transcript
from viz.ui.forms import Forcing, Name, Sampled, Text
from viz.ui.jobs import Job
from viz.ui.replying import Writer
from viz.ui.routing import App, Routes

routes = Routes("chat")
_CLAIMING = threading.Lock()


class ChatForm(Sampled):
    conversation: Name | None = None
    system: Text = ""
    count: int = Field(default=1, ge=1, le=MAX_REPLIES)
    same_seed: bool = False
    markdown: bool = True
    colour_own: bool = False


class Send(ChatForm):
    parent: Name | None = None
    message: Text
    replaces: Name | None = None  # the message that this is an edit of


class OnTurn(ChatForm):
    turn: Name


class Branch(OnTurn, Forcing):
    pass


class Rewind(OnTurn):
    keep: int = Field(ge=0)
    back: bool = False  # a step back within the same reply


class Step(OnTurn):
    force: int | Text | None = None


def writer_for(app: App, job: Job, form: ChatForm, *, adds: bool = True) -> Writer:
    if adds:
        app.library.check_room(job.visitor)
    conversation = (
        app.library.open(job.visitor, form.conversation) if form.conversation else Conversation(owner=job.visitor)
    )
    return Writer(job, app.library, Transcript(conversation, form.markdown, colour_own=form.colour_own))


def _options(form: ChatForm, earlier: Trace | None) -> dict[str, Any]:
    options = form.options()
    if form.same_seed and earlier and "seed" in earlier.sampling:
        options["seed"] = earlier.sampling["seed"]
    return options


@routes.job
def send(app: App, job: Job, form: Send) -> None:
    if not form.message.strip():
        raise InputError("Type a message first.")
    writer = writer_for(app, job, form)
    conversation = writer.transcript.conversation
    answers = conversation.children().get(form.replaces, []) if form.replaces else []
    options = _options(form, answers[0].trace if answers else None)
    model = job.model(form.model)
    message = Turn(parent=form.parent, role="user", content=form.message, system=form.system)
    prompt = conversation.messages(form.parent, form.system, model.name, then=message)
    generation = model.start(prompt, form.count, **options)  # a refusal comes here, before anything is stored
    writer.save(conversation.add(message))
    writer.show(form.parent, message)
    writer.score_message(model, message)
    writer.reply(generation, message.id, form.system, after=form.parent)


@routes.job
def retry(app: App, job: Job, form: OnTurn) -> None:
    """Another reply in place of this one, or a first reply to a message that has none."""
    writer = writer_for(app, job, form)
    conversation = writer.transcript.conversation
    turn = conversation.turn(form.turn)
    question = conversation.turn(turn.parent) if turn.role == "assistant" and turn.parent else turn
    model = job.model(form.model)
    prompt = conversation.messages(question.id, form.system, model.name)
    generation = model.start(prompt, form.count, **_options(form, turn.trace))
    writer.reply(generation, question.id, form.system, after=question.parent)


@routes.job
def branch(app: App, job: Job, form: Branch) -> None:
    """A new reply that keeps the first tokens of an old one, and goes another way from there."""
    writer, source, trace = _source(app, job, form)
    model = job.model(trace.model, may_load=form.may_load)
    prompt = writer.transcript.conversation.messages(source.parent, source.system, model.name)
    generation = branch_reply(model, trace, prompt, form.keep, form.forced(trace), form.count, _options(form, trace))
    writer.reply(generation, source.parent, source.system, after=source.parent)


@routes.job
def continue_(app: App, job: Job, form: OnTurn) -> None:
    """Go on with the reply's own seed and settings, as if it had never been cut off."""
    _extend(app, job, form, None, form.options().get("max_tokens", Settings().max_tokens), stepping=False)


@routes.job
def step(app: App, job: Job, form: Step) -> None:
    """Add the given token or, with none, one that the sampler picks."""
    _extend(app, job, form, form.force, int(form.force is None), stepping=True)


@routes.job
def rewind(app: App, job: Job, form: Rewind) -> None:
    """Cut a reply back, to step on from there. Only a reply that is being stepped through is changed itself."""
    writer, turn, trace = _source(app, job, form)
    job.model(trace.model, may_load=form.may_load)
    turn = _editable(writer, turn, trace, in_place=turn.stepping and form.back)
    turn.set_trace(replace(trace, tokens=trace.tokens[: form.keep], finish="length"))
    turn.stepping, turn.tokens_per_second, turn.is_open = True, None, False
    writer.save(turn)
    writer.show(turn.parent, turn)


def _source(app: App, job: Job, form: OnTurn) -> tuple[Writer, Turn, Trace]:
    writer = writer_for(app, job, form)
    turn = writer.transcript.conversation.turn(form.turn)
    if turn.role != "assistant" or not turn.trace:
        raise InputError("Only a reply can be branched. To change your own message, edit it.")
    if turn.is_open:
        raise InputError("That reply is still being written. Wait for it, or stop it.")
    return writer, turn, turn.trace


def _editable(writer: Writer, turn: Turn, trace: Trace, *, in_place: bool) -> Turn:
    """The turn itself or, where changing it would lose or falsify something, a new sibling."""
    conversation = writer.transcript.conversation
    with _CLAIMING:  # another tab may have got to it since `trace` was read
        if in_place and turn.trace is trace and not turn.is_open and turn.id not in conversation.children():
            conversation.leaf, turn.is_open = turn.id, True
            return turn
    return conversation.add(Turn(parent=turn.parent, role="assistant", system=turn.system))


def _extend(app: App, job: Job, form: OnTurn, force: Force, max_tokens: int, *, stepping: bool) -> None:
    writer, source, trace = _source(app, job, form)
    if trace.finish == "eos":
        raise InputError("The model ended this reply. To make it go on, click its last token and choose another.")
    model = job.model(trace.model, may_load=form.may_load)
    options = (trace.sampling or form.options()) | {"max_tokens": max_tokens}
    prompt = writer.transcript.conversation.messages(source.parent, source.system, model.name)
    generation = branch_reply(model, trace, prompt, len(trace.tokens), force, 1, options)
    turn = _editable(writer, source, trace, in_place=model.produced(trace))
    turn.stepping = stepping
    writer.write(generation, [turn], after=turn.parent)
