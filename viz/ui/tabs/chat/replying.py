"""Getting replies: sending, editing, retrying, branching and continuing."""

from dataclasses import dataclass

import gradio as gr

from viz.analysis.branching import branch_reply
from viz.core.conversation import Turn
from viz.core.errors import InputError
from viz.ui import limits
from viz.ui.events import Edit, Forcing, OnPassage
from viz.ui.job import Job, Showing
from viz.ui.panels.settings import SettingsPanel
from viz.ui.tabs.chat.browsing import score_turns
from viz.ui.tabs.chat.writer import Writer

EXAMPLES = {
    "Sure of a fact": "Name the largest planet in the solar system.",
    "Guessing a fact": "Name the second person to reach the South Pole, and the year.",
    "Free to choose": "Write the first two sentences of a ghost story.",
    "Sure of the syntax": "Write a short Python function that tests whether a number is prime.",
}


@dataclass
class Replying:
    settings: SettingsPanel
    box: gr.Textbox
    examples: gr.Dataset

    def send(self, job: Job) -> Showing:
        if (message := job.text(self.box)).strip():
            yield from self._answer(Writer(job, job.state.conversation), job.state.leaf, message, sent=message)

    def example(self, job: Job) -> Showing:
        message = list(EXAMPLES.values())[job.whole_number(self.examples, 0, len(EXAMPLES) - 1)]
        yield from self._answer(Writer(job, job.state.conversation), job.state.leaf, message)

    def edit(self, job: Job, event: Edit) -> Showing:
        if not limits.check_length(event.message, "Message").strip():
            raise InputError("Type a message first.")
        writer = Writer(job, event.conversation)
        original = writer.conversation.turn(event.turn)
        answers = writer.conversation.children().get(original.id, [])
        yield from self._answer(writer, original.parent, event.message, earlier=answers[0] if answers else None)

    def _answer(
        self, writer: Writer, parent: str | None, text: str, *, sent: str = "", earlier: Turn | None = None
    ) -> Showing:
        job, settings, conversation = writer.job, self.settings, writer.conversation
        model, system = settings.chosen_model(job), job.text(settings.system)
        message = Turn(parent=parent, role="user", content=text, system=system)
        prompt = conversation.messages(parent, system, model.name, then=message)
        options = settings.options(job, model, earlier.trace if earlier else None)
        generation = model.start(prompt, settings.replies(job), **options)  # a refusal comes before anything is stored
        writer.save(conversation.add(message))
        job.announce(sent=sent)
        writer.show(parent, message.id)
        yield from writer.score_message(model, message)
        yield from writer.reply(generation, message.id, system, after=parent)

    def retry(self, job: Job, event: OnPassage) -> Showing:
        """Another reply in place of this one, or a first reply to a message that has none."""
        writer, settings = Writer(job, event.conversation), self.settings
        turn = writer.conversation.turn(event.turn)
        question = writer.conversation.turn(turn.parent) if turn.role == "assistant" and turn.parent else turn
        model, system = settings.chosen_model(job), job.text(settings.system)
        prompt = writer.conversation.messages(question.id, system, model.name)
        generation = model.start(prompt, settings.replies(job), **settings.options(job, model, turn.trace))
        job.announce(sent="")
        yield from writer.reply(generation, question.id, system, after=question.parent)

    def branch(self, job: Job, event: Forcing) -> Showing:
        """A new reply that keeps the first tokens of an old one, and goes another way from there."""
        writer = Writer(job, event.conversation)
        source, trace = writer.finished_reply(event.turn)
        model = job.model_of(trace, may_load=event.may_load)
        prompt = writer.conversation.messages(source.parent, source.system, model.name)
        count, options = self.settings.replies(job), self.settings.options(job, model, trace)
        generation = branch_reply(model, trace, prompt, event.index, event.forced(trace), count, options)
        yield from writer.reply(generation, source.parent, source.system, after=source.parent)

    def continue_(self, job: Job, event: OnPassage) -> Showing:
        """Go on with the reply's own seed and settings, as if it had never been cut off."""
        writer = Writer(job, event.conversation)
        source, trace = writer.finished_reply(event.turn)
        if trace.finish == "eos":
            raise InputError("The model ended this reply. To make it go on, click its last token and choose another.")
        model = job.model_of(trace, may_load=event.may_load)
        options = self.settings.options(job, model)
        if trace.sampling and not source.stepping:
            options = trace.sampling | {"max_tokens": options["max_tokens"]}
        prompt = writer.conversation.messages(source.parent, source.system, model.name)
        generation = branch_reply(model, trace, prompt, len(trace.tokens), None, 1, options)
        turn = writer.editable(source, trace, in_place=model.produced(trace))
        yield from writer.write(generation, [turn], after=turn.parent)

    def score(self, job: Job) -> Showing:
        """Colour all the messages on show, and score those that need it."""
        if job.state.conversation:
            writer = Writer(job, job.state.conversation, adds=False)
            writer.show(None, job.state.leaf)
            yield
            yield from score_turns(writer, self.settings.chosen_model(job), job.state.leaf)
