"""Runs a generation into a conversation: shown as it comes, and saved however it ends."""

from dataclasses import dataclass

from viz.backends.reply import Generation
from viz.errors import StoreError
from viz.render.body import LiveBody
from viz.store.conversation import Turn, new_id
from viz.store.library import Library
from viz.ui.jobs import Job, Stopped
from viz.ui.transcript import Transcript


@dataclass
class Writer:
    job: Job
    library: Library
    transcript: Transcript

    def save(self, *turns: Turn) -> None:
        try:
            self.library.save(self.transcript.conversation, *turns)
        except StoreError as error:
            self.job.send("warning", message=f"{error} The chat goes on, and is saved as soon as that is mended.")

    def show(self, after: str | None, leaf: Turn, streaming: list[Turn] | None = None) -> None:
        """Replace what the page has after that turn."""
        html = self.transcript.after(after, leaf.id, streaming)
        self.job.send("turns", conversation=self.transcript.conversation.id, after=after, html=html)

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
            LiveBody(self.transcript.spans(turn, empty=True), markdown=self.transcript.markdown and not turn.stepping)
            for turn in turns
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
            update()
            self.job.run(generation.turns, update)
        except Stopped:
            generation.cancel()
        finally:
            generation.cancel("error")  # for replies that an exception left unfinished
            for turn, reply in pairs:
                turn.set_trace(reply.trace)
                turn.tokens_per_second, turn.is_open = reply.tokens_per_second, False
            self.save(*turns)
            self.show(turns[0].parent, turns[0])
