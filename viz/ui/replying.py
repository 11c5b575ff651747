"""Runs a generation into a conversation: shown as it comes, and saved however it ends."""

from dataclasses import dataclass

from viz.analysis.audit.results import remarks_for
from viz.backends.model import Model
from viz.core.conversation import Turn, new_id
from viz.core.errors import StoreError
from viz.core.reply import Generation
from viz.render.body import LiveBody
from viz.render.spans import Spans
from viz.render.transcript import Transcript
from viz.store.library import Library
from viz.ui.jobs import Job


@dataclass
class Writer:
    job: Job
    library: Library
    transcript: Transcript

    def save(self, *turns: Turn) -> None:
        try:
            self.library.save(self.transcript.conversation, *turns)
        except StoreError as error:
            self.job.send(
                "warning", message=f"{error} The chat goes on, and is saved with a later message once that is mended."
            )

    def show(self, after: str | None, leaf: Turn, streaming: list[Turn] | None = None) -> None:
        """Replace what the page has after that turn."""
        html = self.transcript.after(after, leaf.id, streaming)
        self.job.send("turns", conversation=self.transcript.conversation.id, after=after, html=html)

    def score_message(self, model: Model, turn: Turn) -> None:
        """Score a user's message if it is to be coloured, or holds a flagged token."""
        flagged = remarks_for(model.revision).keys()
        if "logits" not in model.supports or not (self.transcript.colour_own or flagged):
            return
        scoring = model.start_scoring_message(self.transcript.conversation.messages(turn.id, turn.system, model.name))
        if self.transcript.colour_own or not flagged.isdisjoint(scoring.ids[0]):
            self.job.run(scoring.work)
            turn.trace = scoring.traces[0]
            self.save(turn)

    def reply(self, generation: Generation, parent: str | None, system: str, *, after: str | None) -> None:
        conversation, batch = self.transcript.conversation, new_id() if len(generation.replies) > 1 else None
        turns = [
            conversation.add(Turn(parent=parent, role="assistant", system=system, batch=batch))
            for _ in generation.replies
        ]
        conversation.leaf = turns[0].id
        self.write(generation, turns, after=after)

    def write(self, generation: Generation, turns: list[Turn], *, after: str | None) -> None:
        pairs = list(zip(turns, generation.replies, strict=True))
        bodies = [
            LiveBody(Spans.of(reply.metadata), markdown=self.transcript.markdown and not turn.stepping)
            for turn, reply in pairs
        ]

        def update() -> None:
            updates = {}
            for (turn, reply), body in zip(pairs, bodies, strict=True):
                turn.trace = reply.trace
                if change := body.update(reply.tokens):
                    updates[self.transcript.key(turn)] = change
            if updates:
                self.job.send("tokens", updates=updates)

        try:
            for turn in turns:
                turn.is_open = True
            self.show(after, turns[0], streaming=turns)
            self.job.finish(generation, update)
        finally:
            for turn, reply in pairs:
                turn.set_trace(reply.trace)
                turn.tokens_per_second, turn.is_open = reply.tokens_per_second, False
            self.save(*turns)
            self.show(turns[0].parent, turns[0])
