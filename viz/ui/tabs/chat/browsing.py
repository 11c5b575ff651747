"""Moving among conversations and branches, looking into them, and bringing one in."""

from dataclasses import dataclass

from markupsafe import Markup

from viz.analysis.replies import ReplyScorer, scoring_prompted
from viz.backends.model import Model
from viz.backends.replies import Prompted
from viz.core.conversation import Conversation
from viz.core.errors import InputError, TokenhueError
from viz.core.prompt import check_messages
from viz.readers.messages import parse_messages
from viz.render.assets import render
from viz.ui import limits
from viz.ui.events import OnPassage, OnTurns
from viz.ui.job import Job, Showing
from viz.ui.panels import Panels
from viz.ui.patches import Fill, Replace, Swap
from viz.ui.tabs.chat.writer import Writer


@dataclass
class Browsing:
    panels: Panels

    def new(self, job: Job) -> None:
        _show_nothing(job)
        job.announce(opened_by_hand=True)

    def open(self, job: Job) -> None:
        """The chat that was picked from the list, on the branch that a search matched."""
        conversation_id, _, match = job.text(self.panels.chats.listing).partition("/")
        writer = Writer(job, conversation_id, adds=False)
        conversation = writer.conversation
        if match in conversation.turns and conversation.turn(match) not in conversation.path(conversation.leaf):
            conversation.show(match)
        writer.show(None, conversation.leaf)
        job.announce(opened_by_hand=True, match=match)

    def reopen(self, job: Job) -> None:
        """After a reload, or a change in how it is drawn."""
        if not job.state.conversation:
            _show_nothing(job)
            return
        try:
            writer = Writer(job, job.state.conversation, adds=False)
        except TokenhueError:
            _show_nothing(job)
            raise
        conversation, leaf = writer.conversation, job.state.leaf or ""
        writer.show(None, conversation.subtree(leaf)[-1].id if leaf in conversation.turns else conversation.leaf)

    def delete(self, job: Job) -> None:
        job.services.library.delete(job.visitor, job.state.conversation or "")
        _show_nothing(job)

    def draw(self, job: Job, event: OnTurns) -> None:
        """Turns that have come into sight."""
        transcript = Writer(job, job.state.conversation, adds=False).transcript
        job.draw(Swap(transcript.some(set(event.turns), job.state.leaf)))

    def switch(self, job: Job, event: OnPassage) -> None:
        """Show another branch. Only the turns below the fork are sent."""
        writer = Writer(job, event.conversation, adds=False)
        conversation = writer.conversation
        shown = conversation.path(job.state.leaf) if job.state.leaf in conversation.turns else []
        conversation.show(event.turn)
        writer.save(keep_place=True)
        # The last turn looks different from the others, so neither the old one nor the new one is kept.
        common = [turn for turn in conversation.path(conversation.leaf)[:-1] if turn in shown[:-1]]
        writer.show(common[-1].id if common else None, conversation.leaf)

    def confirm_deleting(self, job: Job, event: OnPassage) -> None:
        count = len(Writer(job, event.conversation, adds=False).conversation.subtree(event.turn))
        job.draw(Fill(event.turn, render("app/confirm_deleting.html", key=event.key, count=count)))

    def delete_branch(self, job: Job, event: OnPassage) -> None:
        writer = Writer(job, event.conversation, adds=False)
        writer.conversation.show(event.turn)
        writer.library.delete_branch(writer.conversation, event.turn)
        writer.show(None, writer.conversation.leaf)

    def overview(self, job: Job, event: OnPassage) -> None:
        html = Writer(job, event.conversation, adds=False).transcript.overview(job.state.leaf)
        job.draw(Fill(event.turn, _sheet("Branches", html)))

    def prompt(self, job: Job, event: OnPassage) -> None:
        trace = job.services.trace(job.visitor, event.key)
        tokens = job.model_of(trace, may_load=event.may_load).describe(trace.ids_before(0))
        html = render("app/prompt.html", trace=trace, tokens=tokens)
        job.draw(Fill(event.turn, _sheet("The exact prompt", html)))

    def export(self, job: Job, event: OnPassage) -> None:
        self.panels.export.offer(job, {event.conversation: "The conversation", event.key: "This reply"})

    def bring_in(self, job: Job) -> Showing:
        """An OpenAI-style list of messages becomes a new conversation. It is saved whole before any is scored."""
        chats = self.panels.chats
        messages = parse_messages(job.source(chats.messages_file, chats.pasted).text)
        if len(messages) > limits.MAX_IMPORTED_MESSAGES:
            raise InputError(
                f"At most {limits.MAX_IMPORTED_MESSAGES:,} messages can be brought in, not {len(messages):,}."
            )
        system = messages.pop(0).content if messages[0].role == "system" and len(messages) > 1 else ""
        writer = Writer(job, None)
        conversation = writer.conversation
        conversation.add_messages(messages, system)
        writer.save(*conversation.turns.values())
        leaf = conversation.leaf
        writer.show(None, leaf)
        job.announce(opened_by_hand=True)
        job.outputs.update({chats.pasted: "", chats.messages_file: None})
        yield
        yield from score_turns(writer, self.panels.settings.chosen_model(job), leaf)


def score_turns(writer: Writer, model: Model, leaf: str | None) -> Showing:
    """Each of the branch's messages that has no numbers, and can have them."""
    job, conversation = writer.job, writer.conversation
    unscored = [turn for turn in conversation.path(leaf) if turn.text and not turn.model]
    prompted = _prompted(conversation, model, leaf) if any(turn.role == "assistant" for turn in unscored) else {}
    scorer = ReplyScorer(model)
    try:
        for done, turn in enumerate(unscored):
            job.check_room()
            job.progress(done / len(unscored), "Scoring")
            if turn.role == "user":
                yield from writer.score_message(model, turn)
            elif turn.id in prompted:
                turn.trace = yield from job.run(scoring_prompted(model, prompted.pop(turn.id)))
                writer.save(turn)
            elif turn.role == "assistant" and (turn.parent or turn.system) and "score" in model.supports:
                messages = conversation.messages(turn.parent, turn.system, model.name)
                turn.trace = yield from job.run(scorer.scoring_last([*messages, turn.as_message(model.name)]))
                writer.save(turn)
    finally:
        if unscored:
            writer.show(unscored[0].parent, leaf)


def _prompted(conversation: Conversation, model: Model, leaf: str | None) -> dict[str, Prompted]:
    """By turn, if the branch has one system prompt, and its messages are just its turns."""
    turns = conversation.path(leaf)
    system = turns[0].system
    messages = conversation.messages(leaf, system, model.name)
    first = len(messages) - len(turns)
    if first != bool(system) or any(turn.system != system for turn in turns):
        return {}
    return {turns[one.place - first].id: one for one in model.prompted_replies(check_messages(messages)) if one.place}


def _show_nothing(job: Job) -> None:
    job.draw(Replace(""))
    job.announce(conversation=None, leaf=None, system="")


def _sheet(title: str, content: Markup) -> Markup:
    return render("app/sheet.html", title=title, content=content)
