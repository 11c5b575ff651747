"""Look-ahead, "What else?" and "Why this?", for any passage in the page. static/app/why.js asks, and hears back."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import Field

from viz.analysis.why.attribution import Attributing
from viz.analysis.why.fillings import FillingSearch
from viz.analysis.why.look_ahead import LookingAhead
from viz.analysis.why.places import whole_words
from viz.backends.model import Model
from viz.core.errors import StoreError, TokenhueError
from viz.core.findings import Attribution, Fillings, Finding
from viz.core.trace import Trace
from viz.render.findings import page_data
from viz.ui.events import OnPassage
from viz.ui.job import Job, ModelNeeded, Showing, Stopped
from viz.ui.page import Page, view
from viz.ui.results import KEY_PREFIX

_SAVING = threading.Lock()
_PARTIAL_SECONDS = 1  # between pictures while sentences are still being screened, as each holds the whole context


class Question(OnPassage):
    id: int  # the page's own, for telling reports apart
    start: int = Field(ge=0)
    end: int = 0
    is_word: bool = False  # the span stands for the whole word that it is in
    source: int | None = None  # the start of a sentence to measure exactly


def add_questions(page: Page) -> None:
    """Each view here is never seen. It is a lane, so that a question stops the one before it, and never a reply."""
    for name, handlers in (("ahead-lane", [look_ahead]), ("why-lane", [fillings, attribution])):
        lane = view(name, elem_classes="lane")
        for handler in handlers:
            page.on_action(lane, handler)
        page.stop_on(lane.action("cancel"), lane)


def look_ahead(job: Job, event: Question) -> Showing:
    return _Answer(job, event).give(_Answer.look_ahead)


def fillings(job: Job, event: Question) -> Showing:
    return _Answer(job, event).give(_Answer.fillings)


def attribution(job: Job, event: Question) -> Showing:
    return _Answer(job, event).give(_Answer.attribution)


@dataclass
class _Answer:
    job: Job
    question: Question
    finding: Finding | None = None  # what there is to keep

    def give(self, work: Callable[[_Answer, Trace], Showing]) -> Showing:
        """However the work ends, the page hears of it, and what was found is saved."""
        ending: dict[str, object] = {}
        trace = None
        try:
            self.job.check_room()
            trace = self.job.services.trace(self.job.visitor, self.question.key)
            yield from work(self, trace)
        except Stopped:
            ending["isStopped"] = True
        except ModelNeeded as needed:
            ending["needs"] = str(needed)
        except TokenhueError as error:
            ending["error"] = str(error)
        except Exception:
            ending["error"] = "This failed."
            raise
        finally:
            self._report(self.finding, isDone=True, **ending)
            if trace and self.finding and self.finding not in trace.findings:
                self._save(trace, self.finding)

    def look_ahead(self, trace: Trace) -> Showing:
        looking = LookingAhead(self._model(trace), self._with_prompt(trace), self.question.start)
        yield from self.job.run(looking.work, lambda: self._report(looking.finding))
        self.finding = looking.finding

    def fillings(self, trace: Trace) -> Showing:
        start, end, _ = whole_words(trace, self.question.start, self.question.end)
        self.finding = _saved(trace, Fillings, start, end)
        if not self.finding:
            search = FillingSearch(self._model(trace), self._with_prompt(trace), start, end)
            yield from self.job.run(search.work)
            self.finding = search.finding

    def attribution(self, trace: Trace) -> Showing:
        start, end, source = self.question.start, self.question.end, self.question.source
        if self.question.is_word:
            start, end, _ = whole_words(trace, start, end)
        self.finding = known = _saved(trace, Attribution, start, end)
        if known and known.is_complete and source is None:
            return
        attributing, due = Attributing(self._model(trace), trace, start, end, known), 0.0

        def update() -> None:
            nonlocal due
            found = attributing.finding
            is_screening = bool(found.unmeasured or not found.sources)
            is_news = found.sources and found != self.finding and (not is_screening or time.monotonic() > due)
            if is_news:
                self.finding, due = found, time.monotonic() + _PARTIAL_SECONDS
            stage = "Going through the sentences…" if is_screening else "Removing the strongest, for exact figures…"
            self._report(
                found if is_news else None, stage=stage, share=attributing.share_done if is_screening else None
            )

        try:
            if source is not None:
                yield from self.job.run(attributing.measure(source))
                return
            yield from self.job.run(attributing.screen(), update)
            update()
            yield
            yield from self.job.run(attributing.measure_strongest(), update)
            self.finding = attributing.finding
        finally:
            if attributing.share_done:
                self.finding = attributing.finding

    def _model(self, trace: Trace) -> Model:
        return self.job.model_of(trace, may_load=self.question.may_load)

    def _with_prompt(self, trace: Trace) -> Trace:
        if trace.context_ids or self.question.key.startswith(KEY_PREFIX):
            return trace
        conversation = self.job.services.library.open(self.job.visitor, self.question.conversation)
        return conversation.with_prompt(conversation.turn(self.question.turn), trace)

    def _report(self, finding: Finding | None, **state: object) -> None:
        found = {"finding": page_data(finding)} if finding else {}
        self.job.announce(report={"id": self.question.id, **found, **state})

    def _save(self, trace: Trace, finding: Finding) -> None:
        """The text may have been stepped back, or deleted, in the meantime."""
        services, visitor, key = self.job.services, self.job.visitor, self.question.key
        try:
            with _SAVING:
                current = services.trace(visitor, key)
                if current.tokens[: finding.end] == trace.tokens[: finding.end]:
                    services.replace_trace(visitor, key, current.with_findings(finding))
        except StoreError as error:
            self.job.warn(str(error))
        except TokenhueError:
            pass


def _saved[Kind: (Fillings, Attribution)](trace: Trace, kind: type[Kind], start: int, end: int) -> Kind | None:
    return next((one for one in trace.findings if isinstance(one, kind) and (one.start, one.end) == (start, end)), None)
