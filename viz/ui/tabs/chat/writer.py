"""Runs a generation into a conversation: shown as it comes, and saved however it ends."""

import threading
from collections.abc import Sequence

from viz.analysis.audit.results import remarks_for
from viz.backends.model import Model
from viz.core.conversation import Conversation, Turn, check_finished, new_id
from viz.core.errors import InputError, StoreError
from viz.core.reply import Generation
from viz.core.trace import Trace
from viz.render.body import LiveBody
from viz.render.spans import Spans
from viz.render.transcript import Transcript
from viz.ui.job import Job, Showing
from viz.ui.patches import Replace, Tokens

_CLAIMING = threading.Lock()


class Writer:
    def __init__(self, job: Job, conversation_id: str | None, *, adds: bool = True) -> None:
        """With no id, a new conversation."""
        if adds:
            job.check_room()
        self.job, self.library = job, job.services.library
        self.conversation = (
            self.library.open(job.visitor, conversation_id) if conversation_id else Conversation(owner=job.visitor)
        )
        self.transcript = Transcript(
            self.conversation, job.state.markdown, colour_own=job.state.colour_own, remarks=remarks_for
        )
        self._named_models = self.transcript.names_models

    def finished_reply(self, turn_id: str) -> tuple[Turn, Trace]:
        turn = self.conversation.turn(turn_id)
        if turn.role != "assistant" or not turn.trace:
            raise InputError("Only a reply can be branched. To change your own message, edit it.")
        check_finished(turn)
        return turn, turn.trace

    def editable(self, turn: Turn, trace: Trace, *, in_place: bool) -> Turn:
        """The turn itself or, where changing it would lose or falsify something, a new sibling."""
        with _CLAIMING:  # another tab may have got to it since `trace` was read
            if in_place and turn.trace is trace and not turn.is_open and turn.id not in self.conversation.children():
                self.conversation.leaf, turn.is_open = turn.id, True
                return turn
        return self.conversation.add(Turn(parent=turn.parent, role="assistant", system=turn.system))

    def save(self, *turns: Turn, keep_place: bool = False) -> None:
        try:
            self.library.save(self.conversation, *turns, keep_place=keep_place)
        except StoreError as error:
            self.job.warn(f"{error} The chat goes on, and is saved with a later message once that is mended.")

    def show(self, after: str | None, leaf: str | None, streaming: Sequence[Turn] = ()) -> None:
        """Replace what the page has after that turn."""
        if self.transcript.names_models != self._named_models:  # then the earlier replies change too
            after, self._named_models = None, self.transcript.names_models
        self.job.draw(Replace(self.transcript.after(after, leaf, streaming), after))
        system = self.conversation.turn(leaf).system if leaf else ""
        self.job.announce(conversation=self.conversation.id, leaf=leaf, system=system)

    def score_message(self, model: Model, turn: Turn) -> Showing:
        """Score a user's message if it is to be coloured, or holds a flagged token."""
        flagged = remarks_for(model.revision).keys()
        if "logits" not in model.supports or not (self.transcript.colour_own or flagged):
            return
        messages = self.conversation.messages(turn.id, turn.system, model.name)
        if messages[-1]["content"] != turn.content:  # it was joined to a message that got no reply
            return
        scoring = model.start_scoring_message(messages)
        if self.transcript.colour_own or not flagged.isdisjoint(scoring.ids[0]):
            yield from self.job.run(scoring.work)
            turn.trace = scoring.traces[0]
            self.save(turn)

    def reply(self, generation: Generation, parent: str | None, system: str, *, after: str | None) -> Showing:
        batch = new_id() if len(generation.replies) > 1 else None
        turns = [
            self.conversation.add(Turn(parent=parent, role="assistant", system=system, batch=batch))
            for _ in generation.replies
        ]
        self.conversation.leaf = turns[0].id
        yield from self.write(generation, turns, after=after)

    def write(self, generation: Generation, turns: list[Turn], *, after: str | None) -> Showing:
        pairs = list(zip(turns, generation.replies, strict=True))
        markdown = self.transcript.markdown
        bodies = [LiveBody(Spans.of(reply.metadata, remarks_for), markdown=markdown) for reply in generation.replies]

        def update() -> None:
            updates = {}
            for (turn, reply), body in zip(pairs, bodies, strict=True):
                turn.trace = trace = reply.trace
                if change := body.update(trace.tokens, trace):
                    updates[self.transcript.key(turn)] = change
            if updates:
                self.job.draw(Tokens(updates))

        try:
            for turn, reply in pairs:
                turn.trace, turn.is_open, turn.stepping = reply.trace, True, False
            self.show(after, turns[0].id, streaming=turns)
            yield from self.job.finish(generation, update)
        finally:
            for turn, reply in pairs:
                turn.set_trace(reply.trace)
                turn.tokens_per_second, turn.is_open = reply.tokens_per_second, False
            self.save(*turns)
            self.show(turns[0].parent, turns[0].id)
