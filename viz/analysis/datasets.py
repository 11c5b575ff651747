"""What can be done with each item of a data set: score it, or choose among its options. Comparing is in drift.py."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice

from viz.analysis.runs import Batch, Method, Run
from viz.backends.model import Model
from viz.backends.scoring import Scoring, option_items
from viz.core.choice import CHOICE_ALTERNATIVES, Choice, Question
from viz.core.errors import InputError
from viz.core.prompt import Prompt, words_in
from viz.core.reply import Work
from viz.core.trace import Trace
from viz.readers.items import Item, numbered


def score_each(
    model: Model,
    texts: Iterable[Prompt | Item | InputError],
    context: Prompt | None = None,
    *,
    bos: bool = False,
    alternatives: int = 5,
    exact_join: bool = False,
) -> Iterator[Trace]:
    """A trace for each text or conversation, as they finish and in their order. A bad one gives a warning instead."""
    return each(numbered(texts), scoring(model, context, bos=bos, alternatives=alternatives, exact_join=exact_join))


def choose_each(
    model: Model, questions: Iterable[Question | InputError], *, exact_join: bool = False
) -> Iterator[Choice]:
    """A choice for each question, likewise."""
    labelled = (
        one if isinstance(one, InputError) else replace(one, labels=one.labels or {"item": number})
        for number, one in enumerate(questions, 1)
    )
    return each(labelled, choosing(model, exact_join=exact_join))


def each[Task, Done](tasks: Iterable[Task | InputError], method: Method[Task, Done]) -> Iterator[Done]:
    for step in Run(tasks, method).steps:
        if isinstance(step, InputError):
            warnings.warn(f"Left out: {step}", stacklevel=2)
        elif step is not None:
            yield step


def scoring(
    model: Model, context: Prompt | None, *, bos: bool, alternatives: int, exact_join: bool
) -> Method[Item, Trace]:
    def start(items: list[Item]) -> Batch[Trace]:
        work = model.start_scoring(items, context, bos, alternatives=alternatives, exact_join=exact_join)
        replies = work.replies
        return Batch(
            _in_turn([work]), lambda place: bool(replies[place].finish), lambda place: replies[place].trace, [work]
        )

    return Method(start, size_of, model.items_at_once)


def choosing(model: Model, *, exact_join: bool) -> Method[Question, Choice]:
    def start(questions: list[Question]) -> Batch[Choice]:
        scorings = []
        for has_prompt, alike in groupby(questions, lambda question: bool(question.prompt)):
            items = [item for question in alike for item in option_items(question)]
            bos = not has_prompt  # or a pair's first words wouldn't count
            scorings.append(
                model.start_scoring(items, None, bos, alternatives=CHOICE_ALTERNATIVES, exact_join=exact_join)
            )
        replies = (reply for work in scorings for reply in work.replies)
        options = [list(islice(replies, len(question.options))) for question in questions]
        return Batch(
            _in_turn(scorings),
            lambda place: all(reply.finish for reply in options[place]),
            lambda place: questions[place].answered([reply.trace for reply in options[place]]),
            scorings,
        )

    def size(question: Question) -> int:
        return len(words_in(question.prompt)) + sum(map(len, question.texts.values()))

    return Method(start, size, model.items_at_once)


def size_of(item: Item) -> int:
    return len(words_in(item.text)) + len(words_in(item.context))


def with_typed_context(item: Item, model: Model, *, raw: bool) -> Item:
    """A table's context is read as one that is typed: as a user's message, if the model has a template."""
    if not isinstance(item.context, str):
        return item
    return replace(item, context=model.as_context(item.context, raw=raw))


def _in_turn(scorings: list[Scoring]) -> Work:
    for scoring in scorings:
        try:
            yield from scoring.work
        except Exception as error:
            scoring.fail(error)
            raise
