"""`tokenhue choose` and `tokenhue pairs`"""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

import viz
from viz.cli import options
lazy from viz.analysis.datasets import choosing
lazy from viz.backends.model import Model
lazy from viz.cli.inputs import open_input
lazy from viz.cli.output import Output
lazy from viz.cli.streaming import Streaming
lazy from viz.core.choice import CHOICE_ALTERNATIVES, Question
lazy from viz.readers.questions import pairs_in, questions_in


def choose(
    prompt: Annotated[str, Argument(help="With --table, {name} stands for each row's cell in that column.")],
    option: Annotated[
        list[str], Option(metavar="TEXT", help="Give it once for each option. It may hold a {name} too.")
    ],
    table: Annotated[str | None, Option(metavar="FILE", help="Ask once for each row of this table.")] = None,
    answer_column: Annotated[str | None, Option(help="The column with the right option, for accuracy.")] = None,
    group_by: options.GroupBy = None,
    system: Annotated[str, Option(help="A system prompt.")] = "",
    encoding: options.Encoding = None,
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    *,
    loading: options.Loading,
    writing: options.Writing,
) -> None:
    """Give each option's share of a model's answer, for one prompt or a table of them."""
    if (answer_column and not table) or (group_by and not answer_column):
        raise viz.InputError("--group-by needs --answer-column, which needs --table.")
    target = Output(writing, [table], group_by=group_by)
    questions: list[Question | viz.InputError]
    if table:
        questions = questions_in(open_input(table, encoding), prompt, option, answer_column, group_by)
    else:
        questions = [Question(prompt, option)]
    model = loading.load()
    for place, question in enumerate(questions):
        if isinstance(question, Question):
            questions[place] = replace(question, prompt=model.as_context(str(question.prompt), system, raw=raw))
    _ask(questions, model, exact_join, loading, target)


def pairs(
    file: Annotated[str, Argument(help="A table with a pair of sentences in each row; - reads standard input.")],
    good: Annotated[str, Option(help="The column that should be likelier.")] = "sentence_good",
    bad: Annotated[str, Option(help="The column that should be less likely.")] = "sentence_bad",
    context: Annotated[str, Option(help="A plain text before every sentence, in place of a BOS token.")] = "",
    group_by: options.GroupBy = None,
    encoding: options.Encoding = None,
    *,
    loading: options.Loading,
    writing: options.Writing,
) -> None:
    """Count how often a model prefers the good sentence of a minimal pair."""
    target = Output(writing, [file], group_by=group_by)
    questions = pairs_in(open_input(file, encoding), good, bad, group_by, context)
    model = loading.load()
    _ask(questions, model, False, loading, target)


def _ask(
    questions: list[Question | viz.InputError], model: Model, exact_join: bool, loading: options.Loading, target: Output
) -> None:
    method, given = choosing(model, exact_join=exact_join), (exact_join, loading.server, loading.extra_body)
    if not Streaming(questions.copy, method, [model], CHOICE_ALTERNATIVES, given, target, "scoring").run():
        raise Exit(1)
