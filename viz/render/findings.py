"""Look-aheads, fillings and attributions: as data for static/viewer/why.js, as rows, and for a terminal."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from viz.core.findings import Attribution, Fillings, Finding, LookAhead
from viz.core.trace import Trace
from viz.render import formats

_QUESTIONS = {"fillings": "What else", "attribution": "Why"}
_SOURCES_LISTED, _TITLE_LENGTH = 8, 30


def remark(finding: Fillings | Attribution) -> str:
    if isinstance(finding, Attribution):
        return finding.verdict
    covered = f"These cover {'at least ' if finding.is_lower_bound else ''}{_share(finding.covered)}."
    return covered if finding.is_settled else f"{covered} The search reached its limit, so one may be missing."


def _share(probability: float | None) -> str:
    return formats.probability(math.log(probability) if probability else None)


def page_data(finding: Finding) -> dict[str, Any]:
    if isinstance(finding, LookAhead):
        return asdict(finding)
    words = " ".join(finding.text.split())
    title = f"{_QUESTIONS[finding.kind]}: {words if len(words) <= _TITLE_LENGTH else words[:_TITLE_LENGTH] + '…'}"
    is_complete = isinstance(finding, Fillings) or finding.is_complete
    return asdict(finding) | {"title": title, "remark": remark(finding), "is_complete": is_complete}


def rows_of(trace: Trace, finding: Finding) -> list[dict[str, Any]]:
    if isinstance(finding, Fillings):
        return [asdict(row) for row in finding.rows]
    if isinstance(finding, Attribution):
        return [asdict(source) for source in finding.sources]
    return [
        {"text": row.text, "probability": row.probability, "continuation": continuation}
        for row, continuation in zip(trace.tokens[finding.start].listed, finding.continuations, strict=True)
    ]


def terminal_lines(trace: Trace, finding: Finding) -> Iterator[str]:
    """The text that stands there is marked with >, and an estimate with ≈."""
    if isinstance(finding, LookAhead):
        token = trace.tokens[finding.start]
        for row, continuation in zip(token.listed, finding.continuations, strict=True):
            mark = ">" if row.is_same_token(token) else " "
            yield f"{mark} {formats.probability(row.logprob):>7}  {formats.label(row)}|{_one_line(continuation)}\n"
        return
    if isinstance(finding, Fillings):
        for filling in finding.rows:
            text = formats.cell(filling.text) or "(the end)"
            yield f"{'>' if filling.is_chosen else ' '} {_share(filling.probability):>7}  {text}\n"
    else:
        yield from _source_lines(finding)
    if closing := remark(finding):
        yield f"{closing}\n"


def _source_lines(finding: Attribution) -> Iterator[str]:
    if finding.sources:
        yield f"Bits that “{_one_line(finding.text.strip())}” loses without each sentence:\n"
    for source in finding.sources[:_SOURCES_LISTED]:
        bits = f"{'≈' if source.is_estimate else ''}{source.bits:.2f}"
        yield f"{bits:>8}  {source.role:<9}  {_one_line(source.text)}\n"
        if source.instead is not None:
            yield f"{'':21}without it: {_one_line(source.instead.strip()) or '(the end)'}\n"
    if weaker := finding.sources[_SOURCES_LISTED:]:
        yield f"{len(weaker):,} more are weaker; --format csv has them all.\n"


def _one_line(text: str) -> str:
    return formats.harmless(text).replace("\n", "↵")
