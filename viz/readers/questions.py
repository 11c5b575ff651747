"""A table's rows as questions: prompts with options, or minimal pairs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from viz.core.choice import Question
from viz.core.errors import InputError, naming_failure
from viz.core.trace import Labels
from viz.readers.items import column_named, columns_in, lines_or_cells
from viz.readers.text import Source

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def questions_in(
    source: Source, prompt: str, options: Sequence[str], answer_column: str | None = None, group_by: str | None = None
) -> list[Question | InputError]:
    """In the prompt and the options, `{name}` stands for the row's cell in that column."""
    columns = columns_in(source)
    used = [name for text in (prompt, *options) for name in _PLACEHOLDER.findall(text) if name in columns]
    if not used:
        example = f"{{{columns[0]}}}" if columns else "{text}"
        raise InputError(f"Put a column in the prompt, as in {example}. {source.name} has: {', '.join(columns):.200}.")
    names = [option[1:-1] if option[1:-1] in used and _PLACEHOLDER.fullmatch(option) else option for option in options]
    Question(prompt, names)  # what is wrong with these is wrong with every row

    def question(row: Labels) -> Question:
        fill = partial(_PLACEHOLDER.sub, lambda found: str(row[found[1]]) if found[1] in used else found[0])
        answer = str(row[column_named(answer_column, row, source)]).strip() if answer_column else ""
        return Question(fill(prompt), dict(zip(names, map(fill, options), strict=True)), answer or None, row)

    return _asked(source, used[0], [answer_column, group_by], question)


def pairs_in(
    source: Source, good: str, bad: str, group_by: str | None = None, context: str = ""
) -> list[Question | InputError]:
    def question(row: Labels) -> Question:
        texts = {"good": str(row[column_named(good, row, source)]), "bad": str(row[column_named(bad, row, source)])}
        return Question(context or None, texts, "good", row, is_pair=True)

    if good == bad:
        raise InputError("A pair needs two different columns.")
    return _asked(source, good, [bad, group_by], question)


def _asked(
    source: Source, column: str, needed: list[str | None], question: Callable[[Labels], Question]
) -> list[Question | InputError]:
    items = lines_or_cells(source, column)
    rows = [{"item": item.labels["item"], column: str(item.text)} | item.labels for item in items]
    for name in filter(None, needed):
        column_named(name, rows[0], source)
    found: list[Question | InputError] = []
    for row, item in zip(rows, items, strict=True):
        try:
            with naming_failure(row):
                found.append(replace(question(row), notes=item.notes))
        except InputError as error:
            found.append(error)
    if isinstance(found[0], InputError) and all(isinstance(one, InputError) for one in found):
        raise InputError(f"No row of {source.name} can be used. The first is {found[0]}")
    return found
