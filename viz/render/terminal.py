"""Results for a terminal. In a pipe, or with NO_COLOR, they are plain text."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice

from rich.cells import cell_len
from rich.color import Color, ColorSystem
from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

from viz.core.choice import Choice
from viz.core.comparison import Comparison
from viz.core.results import Document, Result, is_judged, labels_of, results_in
from viz.core.tokens import Token, pieces_ending_at
from viz.core.trace import Trace
from viz.render import formats
from viz.render.overview import Overview, of_choice
from viz.render.rows import Row
from viz.render.scales import SCALES, Colour, measures_of
from viz.render.tables import Outline, Table, table, telling_columns

_TINT = 0.45  # the scale's colour over white, under black text: readable whatever the terminal's own colours
_LINE = re.compile(r"[^\n]+")
_BAR = 30
_PAGE = 100  # rows that are held, to be lined up
_OWN_OPTIONS = re.compile(r" (context_tokens|seed)=\d+")


class Terminal:
    def __init__(self, console: Console, scale: str = "probability", *, safe: bool = False) -> None:
        self._system = None if console.no_color else COLOR_SYSTEMS.get(console.color_system or "")
        self._scale, self._safe = scale, safe

    def paint(self, text: str, measures: Mapping[str, float], scale: str | None = None) -> str:
        text = formats.harmless(text)
        if not self._system or not (colour := SCALES[scale or self._scale].colour(measures, safe=self._safe)):
            return text
        before, after = _codes(colour, self._system)
        return _LINE.sub(lambda line: before + line[0] + after, text)

    def tokens(self, tokens: Sequence[Token], first: int = 0) -> str:
        return "".join(
            self.paint(tokens[index].text, measures_of(pieces_ending_at(tokens, index)))
            for index in range(first, len(tokens))
        )

    def reply(self, trace: Trace, first: int = 0) -> str:
        """As `tokens`, with a blank line after reasoning whose marks a server has kept to itself."""
        if not trace.parts.is_unmarked(len(trace.text)) or trace.answer_index < first:
            return self.tokens(trace.tokens, first)
        reasoning = self.tokens(trace.tokens[: trace.answer_index], first)
        return reasoning + "\n\n" + self.tokens(trace.tokens, trace.answer_index)

    def step(self, token: Token, position: int) -> str:
        """One step's top list, and a bar for its perplexity."""
        lines = [f"Step {position}: {formats.label(token)}"]
        for place, row in enumerate(token.listed, 1):
            rank = (place if place <= len(token.top) else token.rank) or formats.UNKNOWN
            logit = formats.UNKNOWN if row.logit is None else f"{row.logit:.6f}"
            label = self.paint(formats.label(row), {"p": row.probability or 0}, "probability")
            numbers = f"logit {logit:>11}  {formats.percent(row.logprob):>9}  id {formats.cell(row.id):>6}"
            lines.append(f"{'>' if row.is_same_token(token) else ' '}{rank:>5}  {numbers}  {label}")
        perplexity = token.step_perplexity
        filled = min(round(3 * math.log2(perplexity or 1)), _BAR)  # full at 1,024
        bar = self.paint("█" * filled + "·" * (_BAR - filled), {"x": perplexity or 1}, "perplexity")
        lines.append(f"  perplexity {bar} {_at_least(token.entropy_is_lower_bound)}{formats.number(perplexity, 4)}")
        return "\n".join(lines) + "\n\n"

    def document(self, document: Document, outline: Outline | None = None) -> Iterator[str]:
        """The coloured text, then a summary row for each, a page of them at a time."""
        if isinstance(document, Comparison):
            yield from self._comparison(document)
            return
        results = iter(results_in(document))
        for first in results:
            page = []
            for result in chain([first], islice(results, _PAGE - 1)):
                page.append(result)
                if isinstance(result, Trace):
                    yield self._text(result)
            yield from _summary_rows(page, outline)

    def _text(self, trace: Trace) -> str:
        if "item" in trace.labels:
            return self.tokens(trace.tokens) + "\n"
        heading = "  ".join(f"{name} {value}" for name, value in trace.labels.items())
        return (heading and formats.harmless(f"==> {heading} <==\n")) + self.reply(trace) + "\n\n"

    def _comparison(self, comparison: Comparison) -> Iterator[str]:
        for stretch in comparison.stretches:
            measures = {} if stretch.difference is None else {"d": stretch.difference}
            yield self.paint(stretch.text, measures, "difference")
        if self._system:
            legend = SCALES["difference"].legend.items()
            yield "\n\n" + " ".join(self.paint(f" {name} ", measures, "difference") for name, measures in legend)
        yield f"\n\n{comparison.verdict}\n"
        yield from (f"{note}\n" for note in comparison.notes)
        yield "\n"
        unknown = ["perplexity"] if not comparison.has_same_tokens else []
        if comparison.summary.mean_kl is None:
            unknown += ["mean_kl", "top1_agreement"]
        yield from captioned_columns(table(comparison, "text"), without=["difference", *unknown])
        yield "\nBiggest differences, in bits (+ is likelier in B):\n"
        biggest = (
            {"token": stretch.a.start + 1, "text": stretch.text, "difference": stretch.difference, "kl": stretch.kl}
            for stretch in comparison.biggest_differences()
        )
        yield from columns(Table(["token", "text", "difference", "kl"], biggest))


@lru_cache(maxsize=4096)
def _codes(colour: Colour, system: ColorSystem) -> tuple[str, str]:
    tinted = Color.from_rgb(*(255 + (channel - 255) * _TINT for channel in colour))
    before, _, after = Style(color="#000000", bgcolor=tinted).render("\0", color_system=system).partition("\0")
    return before, after


def _at_least(is_lower_bound: bool) -> str:
    return "≥" if is_lower_bound else ""


def summary_line(trace: Trace, tokens_per_second: float | None) -> str:
    summary = trace.summary
    count = "1 token" if summary.tokens == 1 else f"{summary.tokens} tokens"
    step_perplexity = _at_least(summary.entropy_is_lower_bound) + formats.number(summary.mean_step_perplexity)
    parts = [
        f"{count} ({summary.unscored} unscored)" if summary.unscored else count,
        f"perplexity {formats.number(summary.perplexity)}",
        f"mean step perplexity {step_perplexity}",
    ]
    if trace.reasoning:
        reasoning = trace.reasoning_summary
        parts.append(f"{reasoning.tokens} of reasoning at perplexity {formats.number(reasoning.perplexity)}")
    if tokens_per_second:
        parts.append(f"{tokens_per_second:.1f} tokens/s")
    parts.append(f"seed {trace.sampling['seed']}")
    if trace.server:
        parts.append(formats.PROBABILITIES[trace.probabilities])
    return ", ".join([*parts, formats.FINISHES[trace.finish]])


def _summary_rows(results: list[Result], outline: Outline | None) -> Iterator[str]:
    first, found = results[0], table(results, "text", outline=outline)
    if isinstance(first, Choice) and not first.labels and not first.is_partial:
        yield from overview_lines(of_choice(first))
        return
    is_listed = "item" in labels_of(first)
    without = {"logprob", "loss"} if is_listed else {"logprob", "loss", "text"}
    if is_judged(first):
        rows = list(found.rows)
        found = replace(found, rows=iter(rows))
        without = set(found.columns) - {*telling_columns(found, rows), *found.about.values()}
    if is_listed:
        yield "\n"
    yield from captioned_columns(found, without)


def overview_lines(overview: Overview) -> Iterator[str]:
    for title, rows in overview.tables.items():
        yield formats.harmless(f"{title}:\n")
        yield from columns(Table(list(rows[0]), iter(rows)))
        yield "\n"
    yield from (f"{name}: {figure}\n" for name, figure in overview.figures.items())
    yield from (f"{note}\n" for note in overview.notes)


def captioned_columns(found: Table, without: Collection[str] = ()) -> Iterator[str]:
    """What would repeat on every row is said once, below. `finish` stays where a text didn't reach its end."""
    opening, about = list(islice(found.rows, _PAGE)), found.about
    hidden = {*without, *about.values()}
    if any(row[about["finish"]] not in ("scored", "eos") for row in opening):
        hidden.remove(about["finish"])
    if "model" in about and len({row[about["model"]] for row in opening}) > 1:
        hidden.remove(about["model"])
    sides = {"": "# "} if "model" in about else {"_a": "# A: ", "_b": "# B: "}
    captions: dict[str, str] = {}

    def captioning() -> Iterator[Row]:
        for row in chain(opening, found.rows):
            for suffix, start in sides.items():
                if model := row[about[f"model{suffix}"]]:
                    caption = f"{start}{model} {row[about[f'options{suffix}']]}"
                    # Where only each item's own options differ, one caption does for all, without them.
                    common = _OWN_OPTIONS.sub("", caption)
                    captions[common] = caption if captions.get(common, caption) == caption else common
            yield row

    yield from columns(Table([name for name in found.columns if name not in hidden], captioning()))
    yield from (formats.harmless(" ".join(caption.split())) + "\n" for caption in captions.values())


def columns(found: Table) -> Iterator[str]:
    """Lined up by the first rows, and never wrapped to the terminal's width, so that a row stays one line."""
    rows = ([row.get(name) for name in found.columns] for row in found.rows)
    opening = list(islice(rows, _PAGE))
    is_text = [any(isinstance(row[place], str) for row in opening) for place in range(len(found.columns))]
    widths = [
        max(cell_len(formats.cell(value)) for value in column) for column in zip(found.columns, *opening, strict=True)
    ]
    for row in chain[Sequence[object]]([found.columns], opening, rows):
        yield "  ".join(map(_padded, map(formats.cell, row), widths, is_text, strict=True)).rstrip() + "\n"


def _padded(cell: str, width: int, is_text: bool) -> str:
    padding = " " * (width - cell_len(cell))
    return cell + padding if is_text else padding + cell
