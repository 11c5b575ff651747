"""The Text tab: scoring a text or a data set, choosing among options, and continuing a text."""

from dataclasses import replace

import gradio as gr

from viz.analysis.branching import Force, continue_text
from viz.analysis.datasets import choosing, scoring, with_typed_context
from viz.core.choice import Question
from viz.core.trace import SAVED_RESPONSE, Trace
from viz.readers.items import Item
from viz.ui.events import Consent, Forcing
from viz.ui.job import Job, Showing
from viz.ui.page import Page
from viz.ui.panels import Panels
from viz.ui.panels.chats import saved_file_button
from viz.ui.parts import hinted_box
from viz.ui.results import Facts, OpenResult, title_for
from viz.ui.tabs.growth import Growth
from viz.ui.tabs.scoring import ScoringTab
from viz.ui.tabs.source import CHATS, CHOICE, CHOICES, COLUMN, LINES, PAIRS, WHOLE

_HINT = "Paste a text, to see how likely the model finds each of its tokens"
_CONTEXT_HINT = "A prompt that the text answers. The model sees it, and it isn't scored."


class TextTab(ScoringTab):
    name = "text"
    ranked_by = ("Most surprising first", "surprisal")

    def __init__(self, page: Page, panels: Panels) -> None:
        super().__init__(page, panels)
        with gr.Column(elem_classes="scroll"):
            splits = [WHOLE, LINES, COLUMN, CHATS, CHOICE, CHOICES, PAIRS]
            with self.form("Score", splits, _HINT), gr.Accordion("Context and first word", open=False):
                self._context = hinted_box("text-context", "Context", _CONTEXT_HINT, lines=2, most_lines=20)
                self.add_switches()
            saved_file_button(page, "open-result")
            self.add_result()
        page.remember(self._context)

        settings = panels.settings.inputs
        form_inputs = [*self.source.inputs, self._context, *self.switches.values()]
        self.on(self.start.click, self._score, [*form_inputs, *settings], unless_busy=True)
        self.on(self.view.branch, self._branch, settings, action="branch")
        continuing = [self._continue.click, self.view.action("continue")]
        self.on(continuing, self._continue_text, settings, action="continue", unless_busy=True)
        self.on(self._back.click, self._go_back)

    def add_actions(self) -> None:
        self._back, self._continue = gr.Button("← Back"), gr.Button("Continue", elem_classes="needs-branch")
        self.result_outputs += [self._back, self._continue]

    def show(self, job: Job, result: OpenResult | None, *, keeps_item: bool = False) -> None:
        super().show(job, result, keeps_item=keeps_item)
        only = result and result.only
        job.outputs[self._back] = gr.update(visible=bool(result and result.facts.earlier))
        job.outputs[self._continue] = gr.update(visible=isinstance(only, Trace) and only.server != SAVED_RESPONSE)

    def _score(self, job: Job) -> Showing:
        if job.inputs[self.source.split] in (CHOICE, CHOICES, PAIRS):
            yield from self._choose(job)
            return
        items, raw = self.source.items(job), self.is_on(job, "raw")
        model = self.panels.settings.chosen_model(job)
        method = scoring(
            model,
            model.as_context(job.text(self._context), raw=raw),
            bos=self.is_on(job, "bos"),
            alternatives=self.panels.settings.value(job, "alternatives"),
            exact_join=self.is_on(job, "exact_join"),
        )
        tasks = [with_typed_context(one, model, raw=raw) if isinstance(one, Item) else one for one in items]
        yield from self.begin(job, tasks, method, [model])

    def _choose(self, job: Job) -> Showing:
        """The context is a choice's system prompt, and plain text before a pair."""
        questions, context = self.source.questions(job), job.text(self._context)
        model = self.panels.settings.chosen_model(job)

        def put(question: Question) -> Question:
            raw = question.is_pair or self.is_on(job, "raw")
            return replace(question, prompt=model.as_context(str(question.prompt or ""), context, raw=raw))

        tasks = [put(one) if isinstance(one, Question) else one for one in questions]
        method = choosing(model, exact_join=self.is_on(job, "exact_join"))
        yield from self.begin(job, tasks, method, [model], self.source.picked(job, "group"))

    def _branch(self, job: Job, event: Forcing) -> Showing:
        trace = job.services.trace(job.visitor, event.key)
        yield from self._go_on(job, trace, event.index, event.forced(trace), may_load=event.may_load)

    def _continue_text(self, job: Job, event: Consent) -> Showing:
        trace = job.services.trace(job.visitor, f"{self.result(job).key}/0/0")
        yield from self._go_on(job, trace, len(trace.tokens), None, may_load=event.may_load)

    def _go_on(self, job: Job, trace: Trace, keep: int, force: Force, *, may_load: bool) -> Showing:
        """The result is a new one, so the page can go back to the original."""
        job.check_room()
        model, results = job.model_of(trace, may_load=may_load), job.services.results
        generation = continue_text(model, trace, keep, force, self.panels.settings.options(job, model))
        title = f"Continued: {title_for(trace.text)}"
        result = results.create(job.visitor, self.name, title, Facts(earlier=job.state.text_result))
        reply, growth = generation.replies[0], Growth(job, result)
        try:
            job.announce(follow=True)
            self.show(job, result)
            yield from job.finish(generation, lambda: growth.draw(reply.trace))
        finally:
            result.add(reply.trace)
            results.finish(job.visitor, result, "stopped" if reply.trace.is_partial else "whole")
            self.show(job, result)

    def _go_back(self, job: Job) -> Showing:
        yield from self.open(job, self.result(job).facts.earlier or "")
