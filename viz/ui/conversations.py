"""Saved conversations: listing, opening, renaming, deleting, and bringing one in from elsewhere."""

from typing import Annotated, Any

from pydantic import Field

from viz.core.conversation import Turn
from viz.core.errors import InputError
from viz.core.prompt import parse_messages
from viz.render.assets import render
from viz.render.transcript import Transcript
from viz.ui.chat import ChatForm, writer_for
from viz.ui.forms import Form, Name, Source
from viz.ui.jobs import Job
from viz.ui.routing import App, Routes

routes = Routes("conversations")

MAX_IMPORTED_MESSAGES = 1000
_LISTED = 200


class Search(Form):
    text: Name = ""


class Chosen(Form):
    conversation: Name


class Open(Chosen):
    markdown: bool = True
    colour_own: bool = False
    turn: Name | None = None  # show the branch through this turn


class Rename(Chosen):
    title: Annotated[str, Field(min_length=1, max_length=200)]


class Import(ChatForm):
    source: Source


@routes.call
def search(app: App, visitor: str, form: Search) -> dict[str, Any]:
    found = app.library.search(visitor, form.text, _LISTED)
    return {"html": render("app/conversations.html", found=found, searched=form.text, has_more=len(found) >= _LISTED)}


@routes.call
def open_(app: App, visitor: str, form: Open) -> dict[str, Any]:
    conversation = app.library.open(visitor, form.conversation)
    path = conversation.path(conversation.leaf)
    html = Transcript(conversation, form.markdown, colour_own=form.colour_own).after(None, conversation.leaf)
    return {"html": html, "system": path[-1].system if path else ""}


@routes.job
def colour(app: App, job: Job, form: ChatForm) -> None:
    """Score those of the user's messages on show that haven't been."""
    writer = writer_for(app, job, form, adds=False)
    path = writer.transcript.conversation.path(writer.transcript.conversation.leaf)
    unscored = [turn for turn in path if turn.role == "user" and turn.content and not turn.trace]
    try:
        for turn in unscored:
            app.library.check_room(job.visitor)
            writer.score_message(job.model(form.model), turn)
    finally:
        if unscored:
            writer.show(unscored[0].parent, path[-1])


@routes.job
def switch(app: App, job: Job, form: Open) -> None:
    """Show another branch. Only the turns below the fork are sent."""
    writer = writer_for(app, job, ChatForm(model="", **form.model_dump()), adds=False)
    conversation = writer.transcript.conversation
    shown = conversation.path(conversation.leaf)[:-1]  # the last turn looks different once it isn't the last
    conversation.show(form.turn or "")
    writer.save()
    path = conversation.path(conversation.leaf)
    common = [turn for turn in path[:-1] if turn in shown]
    writer.show(common[-1].id if common else None, path[-1])


@routes.call
def overview(app: App, visitor: str, form: Chosen) -> dict[str, Any]:
    return {"html": Transcript(app.library.open(visitor, form.conversation)).overview()}


@routes.call
def rename(app: App, visitor: str, form: Rename) -> dict[str, Any]:
    app.library.rename(app.library.open(visitor, form.conversation), form.title)
    return {}


@routes.call
def delete(app: App, visitor: str, form: Chosen) -> dict[str, Any]:
    app.library.delete(visitor, form.conversation)
    return {}


@routes.job
def import_(app: App, job: Job, form: Import) -> None:
    """An OpenAI-style list of messages becomes a new conversation, with each reply scored."""
    messages = parse_messages(form.source.read())
    if len(messages) > MAX_IMPORTED_MESSAGES:
        raise InputError(f"At most {MAX_IMPORTED_MESSAGES:,} messages can be brought in, not {len(messages):,}.")
    system = messages.pop(0).content if messages[0].role == "system" and len(messages) > 1 else ""
    model = job.model(form.model)
    writer = writer_for(app, job, form.model_copy(update={"conversation": None}))
    conversation = writer.transcript.conversation
    job.send("imported", system=system)
    for message in messages:
        turn = Turn(parent=conversation.leaf, role=message.role, content=message.content, system=system)
        context = conversation.messages(turn.parent, system, model.name)
        if message.role == "assistant" and message.content and context and "score" in model.supports:
            scoring = model.start_scoring([message.content], context)
            job.run(scoring.work)
            turn.trace = scoring.traces[0]
        writer.save(conversation.add(turn))
        if message.role == "user" and message.content:
            writer.score_message(model, turn)
        writer.show(conversation.turn(turn.parent).parent if turn.parent else None, turn)
