"""A table's rows as questions: prompts with options, or minimal pairs."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from viz.core.choice import Question
from viz.core.errors import InputError, or_error
from viz.core.trace import Labels
from viz.readers.items import column_named, columns_in, lines_or_cells
from viz.readers.tables.table import places_of
from viz.readers.text import Source

_PLACEHOLDER = re.compile(r"\{(?P<escaped>\{\w+\})\}|\{(?P<name>[^{}]+)\}")
_LIKELY_COLUMN = re.compile(r"(?<![\w{}^])\{([^\W\d][\w-]*)\}")  # unlike JSON, or LaTeX's \boxed{x}


def questions_in(
    source: Source, prompt: str, options: Sequence[str], answer_column: str | None = None, group_by: str | None = None
) -> list[Question | InputError]:
    """In the prompt and the options, `{name}` stands for the row's cell in that column, and `{{name}}` for `{name}`."""
    used = _columns_used([prompt, *options], source)
    names = [option[1:-1] if option[1:-1] in used and _PLACEHOLDER.fullmatch(option) else option for option in options]
    Question(prompt, names)  # what is wrong with these is wrong with every row

    def question(row: Labels, notes: tuple[str, ...]) -> Question:
        def cell(found: re.Match[str]) -> str:
            return str(row[used[found["name"]]]) if found["name"] in used else found["escaped"] or found[0]

        texts = {name: _PLACEHOLDER.sub(cell, option) for name, option in zip(names, options, strict=True)}
        answer = str(row[column_named(answer_column, row, source)]).strip() if answer_column else ""
        return Question(_PLACEHOLDER.sub(cell, prompt), texts, answer or None, row, notes=notes)

    first, *others = used.values()
    return _asked(source, first, [*others, answer_column, group_by], question)


def _columns_used(texts: list[str], source: Source) -> dict[str, str]:
    """From each placeholder's name to its column, as the table spells it."""
    columns = columns_in(source)
    listed = f"{source.name} has: {', '.join(columns):.200}."
    names = [found["name"] for text in texts for found in _PLACEHOLDER.finditer(text) if found["name"]]
    used = {name: columns[places[0]] for name in names if (places := places_of(name, columns))}
    if unknown := [name for text in texts for name in _LIKELY_COLUMN.findall(text) if name not in used]:
        raise InputError(f"There is no column for {{{unknown[0]}}}. If the braces are text, double them. {listed}")
    if not used:
        raise InputError(f"Put a column in the prompt, as in {{{columns[0] if columns else 'text'}}}. {listed}")
    return used


def pairs_in(
    source: Source, good: str, bad: str, group_by: str | None = None, context: str = ""
) -> list[Question | InputError]:
    def question(row: Labels, notes: tuple[str, ...]) -> Question:
        texts = {"good": str(row[column_named(good, row, source)]), "bad": str(row[column_named(bad, row, source)])}
        return Question(context or None, texts, "good", row, is_pair=True, notes=notes)

    if good == bad:
        raise InputError("A pair needs two different columns.")
    return _asked(source, good, [bad, group_by], question)


def _asked(
    source: Source, column: str, needed: list[str | None], question: Callable[..., Question]
) -> list[Question | InputError]:
    items = lines_or_cells(source, column)
    # The number and the text come first. A column called "item" takes the number's place.
    order: Labels = {"item": 0, column: ""}
    rows = [order | item.labels | {column: str(item.text)} for item in items]
    for name in filter(None, needed):
        column_named(name, rows[0], source)
    found = [or_error(partial(question, row, item.notes), row) for row, item in zip(rows, items, strict=True)]
    if all(isinstance(one, InputError) for one in found):
        raise InputError(f"No row of {source.name} can be used. The first is {found[0]}")
    return found
