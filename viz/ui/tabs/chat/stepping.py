"""Writing a reply one token at a time. Until it has a token it is only an offer in the page, and isn't saved."""

from dataclasses import dataclass, replace
from typing import Any

from viz.analysis.branching import branch_reply
from viz.backends.model import Model
from viz.core.conversation import Turn
from viz.core.errors import InputError
from viz.core.trace import Trace
from viz.render.assets import render
from viz.ui.events import Forcing, OnPassage
from viz.ui.job import Job
from viz.ui.panels.inspector import step_at
from viz.ui.panels.settings import SettingsPanel
from viz.ui.patches import Fill, Revise
from viz.ui.tabs.chat.writer import Writer

_CHOICES = 10


@dataclass
class Stepping:
    settings: SettingsPanel

    def rewind(self, job: Job, event: Forcing) -> None:
        """Start stepping after the first tokens of a reply."""
        writer = Writer(job, event.conversation)
        source, trace = writer.finished_reply(event.turn)
        if not event.index:
            _offer_first_step(writer, source.parent, under=source.id)
            return
        job.model_of(trace, may_load=event.may_load)
        start = replace(trace.cut_at(event.index), finish="length")
        children = writer.conversation.children()
        unused = (turn for turn in children[source.parent] if turn.stepping and turn.id not in children)
        turn = next((turn for turn in unused if turn.trace == start), None) or writer.editable(
            source, trace, in_place=False
        )
        _keep(writer, turn, start)
        writer.show(turn.parent, turn.id)

    def step(self, job: Job, event: Forcing) -> None:
        """Add the given token or, with none, one that the sampler picks under today's Settings."""
        writer = Writer(job, event.conversation)
        length = {"max_tokens": 1 if event.force is None else 0}
        if (question := writer.conversation.turn(event.turn)).role != "assistant":
            self._first_step(writer, question, event.force, length)
            return
        source, trace = writer.finished_reply(event.turn)
        if event.force is not None and event.index != len(trace.tokens):  # a second click, or another tab, came first
            writer.show(source.parent, source.id)
            return
        if trace.finish == "eos":
            raise InputError("The model ended this reply. Step back to go another way.")
        model = job.model_of(trace, may_load=event.may_load)
        prompt = writer.conversation.messages(source.parent, source.system, model.name)
        options = self.settings.options(job, model) | length
        generation = branch_reply(model, trace, prompt, len(trace.tokens), event.forced(trace), 1, options)
        job.complete(generation.work)
        turn = writer.editable(source, trace, in_place=source.stepping and model.produced(trace))
        _keep(writer, turn, generation.traces[0])
        _show_change(writer, turn, len(trace.tokens) if turn is source and event.index == len(trace.tokens) else None)

    def _first_step(self, writer: Writer, question: Turn, force: int | str | None, length: dict[str, Any]) -> None:
        job = writer.job
        model, system = self.settings.chosen_model(job), job.text(self.settings.system)
        prompt = writer.conversation.messages(question.id, system, model.name)
        options = self.settings.options(job, model) | length
        generation = model.start(prompt, prefix=[] if force is None else [force], **options)
        job.complete(generation.work)
        turn = writer.conversation.add(Turn(parent=question.id, role="assistant", system=system))
        _keep(writer, turn, generation.traces[0])
        job.announce(sent="")
        writer.show(question.parent, turn.id)

    def step_back(self, job: Job, event: Forcing) -> None:
        writer = Writer(job, event.conversation)
        source, trace = writer.finished_reply(event.turn)
        turn = writer.editable(source, trace, in_place=source.stepping)
        if len(trace.tokens) <= 1:
            turn.is_open = False
            writer.library.delete_branch(writer.conversation, turn.id)
            writer.show(None, writer.conversation.leaf)
            _offer_first_step(writer, turn.parent, under=writer.conversation.leaf)
            return
        _keep(writer, turn, replace(trace.cut_at(len(trace.tokens) - 1), finish="length"))
        is_on_show = turn is source and event.index == len(trace.tokens)
        _show_change(writer, turn, len(trace.tokens) - 1 if is_on_show else None)

    def choices(self, job: Job, event: OnPassage) -> None:
        """The likeliest tokens for the step to come."""
        writer = Writer(job, event.conversation, adds=False)
        turn = writer.conversation.turn(event.turn)
        if turn.role == "assistant":
            trace = writer.finished_reply(turn.id)[1]
            model = job.model_of(trace, may_load=event.may_load)
        else:
            model = self.settings.chosen_model(job)
            trace = _before_any_token(writer, model, turn, job.text(self.settings.system))
        index = len(trace.tokens)
        html = render(
            "app/choices.html", key=event.key, index=index, choices=step_at(job, model, trace, index).top(_CHOICES)
        )
        job.draw(Fill(f"choices-{event.key}-{index}", html))


def _before_any_token(writer: Writer, model: Model, question: Turn, system: str) -> Trace:
    generation = model.start(writer.conversation.messages(question.id, system, model.name), max_tokens=1)
    generation.cancel()
    return generation.traces[0]


def _offer_first_step(writer: Writer, question_id: str | None, *, under: str | None) -> None:
    question = writer.conversation.turn(question_id or "")
    html = render("app/stepping.html", key=writer.transcript.key(question), index=0, can_go_on=True)
    writer.job.draw(Fill(under or question.id, html))


def _keep(writer: Writer, turn: Turn, trace: Trace) -> None:
    turn.set_trace(trace)
    turn.stepping, turn.tokens_per_second, turn.is_open = True, None, False
    writer.conversation.leaf = turn.id
    writer.save(turn)


def _show_change(writer: Writer, turn: Turn, unchanged: int | None) -> None:
    """`unchanged`: how many of its tokens the page has already, if it has this turn as it was."""
    if unchanged is None:
        writer.show(turn.parent, turn.id)
        return
    update, html = writer.transcript.revision(turn, unchanged)
    writer.job.draw(Revise(writer.transcript.key(turn), update, html))
    writer.job.draw(Fill(f"stepping-{turn.id}", writer.transcript.stepping(turn)))
