"""What one item of a data set comes to: a trace, a comparison or a choice."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.trace import Labels, Trace

Result = Trace | Comparison | Choice
# What can be shown or exported. The results are all of one kind, and may be readable only once.
Document = Iterable[Result] | Comparison | Conversation


def traces_of(result: Result) -> list[Trace]:
    if isinstance(result, Comparison):
        return [result.a, result.b]
    return list(result.options.values()) if isinstance(result, Choice) else [result]


def labels_of(result: Result) -> Labels:
    return traces_of(result)[0].labels


def with_traces(result: Result, change: Callable[[Trace], Trace]) -> Result:
    if isinstance(result, Comparison):
        return replace(result, a=change(result.a), b=change(result.b))
    if isinstance(result, Choice):
        return replace(result, options={name: change(trace) for name, trace in result.options.items()})
    return change(result)


def results_in(document: Document) -> Iterable[Result]:
    if isinstance(document, Comparison):
        return [document]
    return document.traces() if isinstance(document, Conversation) else document


def traces_in(document: Document) -> list[Trace]:
    return [trace for result in results_in(document) for trace in traces_of(result)]


def of_one_kind(results: Iterable[object], complaint: str) -> Iterator[Result]:
    kind = None
    for result in results:
        kind = kind or type(result)
        if not isinstance(result, Result) or type(result) is not kind:
            raise InputError(complaint)
        yield result


def peek[Kind: Result](results: Iterable[Kind]) -> tuple[Kind | None, Iterator[Kind]]:
    """The first, and all of them."""
    rest = iter(results)
    first = next(rest, None)
    return first, rest if first is None else chain([first], rest)


def is_judged(result: Result | None) -> bool:
    """Whether what matters is the item's own figure, such as a loss or a choice, more than its tokens'."""
    return result is not None and (not isinstance(result, Trace) or result.is_chat)
