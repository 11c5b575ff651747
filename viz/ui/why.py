"""Look-ahead, "What else?" and "Why this?", for any passage in the page. static/app/why.js asks, and hears back."""

import threading
import time
from dataclasses import dataclass
from functools import cached_property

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
from viz.ui.job import Job, ModelNeeded, Showing, Stopped, explained
from viz.ui.page import Page
from viz.ui.parts import view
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
    with _Answer(job, event) as answer:
        looking = LookingAhead(answer.model(), answer.with_prompt(), event.start)
        yield from job.run(looking.work, lambda: answer.report(looking.finding))
        answer.finding = looking.finding


def fillings(job: Job, event: Question) -> Showing:
    with _Answer(job, event) as answer:
        start, end, _ = whole_words(answer.trace, event.start, event.end)
        answer.finding = _saved(answer.trace, Fillings, start, end)
        if not answer.finding:
            search = FillingSearch(answer.model(), answer.with_prompt(), start, end)
            yield from job.run(search.work)
            answer.finding = search.finding


def attribution(job: Job, event: Question) -> Showing:
    with _Answer(job, event) as answer:
        start, end = event.start, event.end
        if event.is_word:
            start, end, _ = whole_words(answer.trace, start, end)
        answer.finding = known = _saved(answer.trace, Attribution, start, end)
        if known and known.is_complete and event.source is None:
            return
        attributing = Attributing(answer.model(), answer.trace, start, end, known)
        try:
            if event.source is None:
                yield from _weigh_sentences(answer, attributing)
            else:
                yield from job.run(attributing.measure(event.source))
        finally:
            if attributing.share_done:
                answer.finding = attributing.finding


def _weigh_sentences(answer: _Answer, attributing: Attributing) -> Showing:
    due = 0.0

    def update() -> None:
        nonlocal due
        found = attributing.finding
        is_screening = bool(found.unmeasured or not found.sources)
        is_news = found.sources and found != answer.finding and (not is_screening or time.monotonic() > due)
        if is_news:
            answer.finding, due = found, time.monotonic() + _PARTIAL_SECONDS
        stage = "Going through the sentences…" if is_screening else "Removing the strongest, for exact figures…"
        answer.report(found if is_news else None, stage=stage, share=attributing.share_done if is_screening else None)

    yield from answer.job.run(attributing.screen(), update)
    update()
    yield
    yield from answer.job.run(attributing.measure_strongest(), update)
    answer.finding = attributing.finding


@dataclass
class _Answer:
    """However its `with` block ends, the page hears of it, and what was found is saved."""

    job: Job
    question: Question
    finding: Finding | None = None

    def __enter__(self) -> _Answer:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        ending: dict[str, object] = {}
        if isinstance(error, Stopped):
            ending["isStopped"] = True
        elif isinstance(error, ModelNeeded):
            ending["needs"] = str(error)
        elif isinstance(error, Exception):
            ending["error"] = explained(error)
        self.report(self.finding, isDone=True, **ending)
        if self.finding and self.finding not in self.trace.findings:
            self._save(self.finding)
        return bool(ending)

    @cached_property
    def trace(self) -> Trace:
        self.job.check_room()
        return self.job.services.trace(self.job.visitor, self.question.key)

    def model(self) -> Model:
        return self.job.model_of(self.trace, may_load=self.question.may_load)

    def with_prompt(self) -> Trace:
        if self.trace.context_ids or self.question.key.startswith(KEY_PREFIX):
            return self.trace
        conversation = self.job.services.library.open(self.job.visitor, self.question.conversation)
        return conversation.with_prompt(conversation.turn(self.question.turn), self.trace)

    def report(self, finding: Finding | None, **state: object) -> None:
        found = {"finding": page_data(finding)} if finding else {}
        self.job.announce(report={"id": self.question.id, **found, **state})

    def _save(self, finding: Finding) -> None:
        """The text may have been stepped back, or deleted, in the meantime."""
        services, visitor, key = self.job.services, self.job.visitor, self.question.key
        try:
            with _SAVING:
                current = services.trace(visitor, key)
                if current.tokens[: finding.end] == self.trace.tokens[: finding.end]:
                    services.replace_trace(visitor, key, current.with_findings(finding))
        except StoreError as error:
            self.job.warn(str(error))
        except TokenhueError:
            pass


def _saved[Kind: (Fillings, Attribution)](trace: Trace, kind: type[Kind], start: int, end: int) -> Kind | None:
    return next((one for one in trace.findings if isinstance(one, kind) and (one.start, one.end) == (start, end)), None)
