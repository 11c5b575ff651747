"""An audit's report in words and tables, which the page, HTML, Markdown and the terminal all show alike."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from markupsafe import Markup

from viz.analysis.audit.report import UNDER_TRAINED, AuditedToken, Report
from viz.render import formats, page, provenance
from viz.render.assets import render
from viz.render.audit_plots import plots
from viz.render.spreadsheet import rows_to_csv
from viz.render.tables import Table
from viz.render.terminal import columns

OPEN_ROWS = 20
_TABLES = {
    "verification": ("Under-trained candidates", ["max_prob", "in_other_tokens"]),
    "partial": ("Partial UTF-8 tokens", []),
    "bytes": ("Single-byte tokens", ["ord", "hex", "byte_type", "reencoded", "max_prob"]),
    "special": ("Special tokens", ["max_prob"]),
    "unreachable": ("Unreachable tokens", ["reencoded"]),
}
TABLE_TITLES = [title for title, _ in _TABLES.values()]


class Line(NamedTuple):
    token: AuditedToken
    cells: list[str]


@dataclass
class Section:
    title: str
    caption: str
    columns: list[str]
    lines: list[Line]


def verdict(token: AuditedToken) -> str:
    if token.max_prob is None:
        return ""
    return ("≥" if token.max_prob_is_lower_bound else "") + formats.probability(math.log(max(token.max_prob, 1e-300)))


def sections(report: Report) -> Iterator[Section]:
    def spelled(ids: list[int] | None) -> str:
        return "  ".join(
            f"{other}: {formats.visible(report.tokens[other].bytes)}" for other in ids or () if other in report.tokens
        )

    cells: dict[str, Callable[[AuditedToken], object]] = {
        "id": lambda token: token.id,
        "token": lambda token: formats.visible(token.bytes),
        "indicator": lambda token: f"{token.indicator:.6g}",
        "max_prob": verdict,
        "in_other_tokens": lambda token: spelled(token.in_other_tokens),
        "ord": lambda token: token.byte,
        "hex": lambda token: f"0x{token.byte:02X}",
        "byte_type": lambda token: token.byte_type,
        "reencoded": lambda token: spelled(token.reencoded),
    }
    for kind, listing in report.listings().items():
        title, names = _TABLES[kind][0], ["id", "token", "indicator", *_TABLES[kind][1]]
        caption = (
            f"{len(listing.tokens):,} of {listing.out_of:,} are at or under the {listing.threshold_name} threshold "
            f"of {listing.threshold:.6g}{', or verified' if 'max_prob' in names else ''}."
        )
        lines = [Line(token, [str(cells[name](token)) for name in names]) for token in listing.tokens]
        yield Section(title, caption if listing.out_of else "This vocabulary has none.", names, lines)


def _headline(summary: SimpleNamespace, is_running: bool) -> str:
    if summary.trusted is False:
        return (
            f"These verdicts can't be trusted: the model also failed to repeat {summary.controls_failed} of "
            f"{summary.controls} well-trained tokens. Go by the indicators alone."
        )
    if not summary.tested:
        status = "Verdicts appear in the tables below as they come." if is_running else "None has been tested."
        return f"{summary.candidates:,} tokens look suspect in the weights. {status}"
    partial = f"Only {summary.tested:,} of {summary.candidates:,} candidates have been tested. "
    return (partial if summary.tested < summary.candidates else "") + (
        f"{summary.verified:,} token{' is' if summary.verified == 1 else 's are'} verified as under-trained: "
        f"no prompt lifted the probability to {UNDER_TRAINED}. Special and single-byte tokens are counted apart."
    )


def _facts(summary: SimpleNamespace) -> dict[str, str]:
    rows, width = summary.embedding_shape
    ids = summary.reference_ids
    listed_ids = ", ".join(map(str, ids[:16])) + (f" and {len(ids) - 16:,} more" if len(ids) > 16 else "")
    facts = {
        "Model": f"{summary.model}: {'tied' if summary.tied else 'untied'} embeddings of {rows:,} × {width:,}, "
        f"{'a' if summary.head_bias else 'no'} head bias; revision {summary.revision}",
        "Tokenizer": f"{summary.vocabulary_size:,} tokens, {summary.tokenizer_class} ({summary.tokenizer_type}); "
        f"bytes: {summary.byte_handling}",
        "Indicator": f"{summary.indicator}: mean {summary.indicator_mean:.3f}, "
        f"standard deviation {summary.indicator_std:.3f}",
        "Reference": f"{summary.reference} ({listed_ids})",
        "Candidates": f"{summary.candidates:,}, of which {summary.non_special:,} non-special",
        "Single-byte": f"{summary.single_byte}",
        "Special": f"{summary.special:,}",
    }
    if summary.tested:
        facts["Candidates"] += f"; {summary.tested:,} tested; {summary.verified:,} non-special verified"
        facts["Controls"] = f"{summary.controls_failed} of {summary.controls} well-trained tokens failed the same test"
    if summary.soft_threshold is not None:
        facts["Candidates"] += f", {summary.under_soft_threshold} under the soft threshold"
    if summary.median_threshold is not None:
        facts["Single-byte"] += f", of which {summary.single_byte_under_median} under the median threshold"
        facts["Special"] += f", of which {summary.special_under_median} under the median threshold"
    return facts


def _view(report: Report, is_running: bool = False) -> dict[str, Any]:
    summary = SimpleNamespace(**report.summary)
    words = {"headline": _headline(summary, is_running), "facts": _facts(summary)}
    return words | {"report": report, "sections": list(sections(report)), "open_rows": OPEN_ROWS}


def content(report: Report, *, with_tables: bool = True, is_running: bool = False) -> Markup:
    return render("audit.html", **_view(report, is_running), plots=plots(report), with_tables=with_tables)


def to_html(report: Report) -> str:
    return page.document(f"Vocabulary of {report.subject.model}", content(report), has_tokens=False)


def to_markdown(report: Report) -> str:
    return str(render("audit.md", **_view(report), plots=plots(report)))


def export(report: Report, form: str) -> Iterator[str]:
    if form == "json":
        yield json.dumps(report.to_dict(), allow_nan=False) + "\n"
    elif form == "csv":
        summary = report.summary
        options = provenance.written({name: summary[name] for name in ("reference", "candidates", "tested")})
        about = {"model": summary["model"], "revision": summary["revision"], "options": options}
        rows = [token.to_dict() | about for token in report.tokens.values()]
        yield from rows_to_csv(rows)
    elif form == "terminal":
        yield from _for_terminal(_view(report))
    else:
        yield to_html(report) if form == "html" else to_markdown(report)


def _for_terminal(view: dict[str, Any]) -> Iterator[str]:
    yield f"{view['headline']}\n\n"
    yield from (formats.harmless(f"{name + ':':<13}{fact}\n") for name, fact in view["facts"].items())
    for section in view["sections"]:
        yield f"\n{section.title}: {section.caption}\n"
        rows = (dict(zip(section.columns, line.cells, strict=True)) for line in section.lines[:OPEN_ROWS])
        yield from columns(Table(section.columns, rows)) if section.lines else ()
        if len(section.lines) > OPEN_ROWS:
            yield f"… and {len(section.lines) - OPEN_ROWS:,} more. --format html has them all, and the plots.\n"
