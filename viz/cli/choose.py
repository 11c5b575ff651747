"""`tokenhue choose` and `tokenhue pairs`"""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Exit, Option

import viz
from viz.cli import options
lazy from viz.analysis.datasets import choosing
lazy from viz.backends.model import Model
lazy from viz.cli.output import Output
lazy from viz.cli.streaming import Streaming
lazy from viz.core.choice import CHOICE_ALTERNATIVES, Question
lazy from viz.readers.questions import pairs_in, questions_in


def choose(
    prompt: Annotated[str, Argument(help="With --table, {name} stands for each row's cell in that column.")],
    option: Annotated[list[str], Option(help="Give it once for each option. It may hold a {name} too.")],
    table: Annotated[str | None, Option(metavar="FILE", help="Ask once for each row of this table.")] = None,
    answer_column: Annotated[str | None, Option(help="The column with the right option, for accuracy.")] = None,
    group_by: options.GroupBy = None,
    system: Annotated[str, Option(help="A system prompt.")] = "",
    encoding: options.Encoding = None,
    raw: options.Raw = False,
    exact_join: options.ExactJoin = False,
    model: options.ModelName = None,
    server: options.Server = None,
    extra_body: options.ExtraBody = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    revision: options.Revision = None,
    form: options.Format = None,
    output: options.OutputFile = None,
    by: options.By = None,
) -> None:
    """Give each option's share of a model's answer, for one prompt or a table of them."""
    if (answer_column and not table) or (group_by and not answer_column):
        raise viz.InputError("--group-by needs --answer-column, which needs --table.")
    target = Output.checked(form, output, by, inputs=[table or ""], group_by=group_by)
    questions: list[Question | viz.InputError]
    if table:
        questions = questions_in(options.open_input(table, encoding), prompt, option, answer_column, group_by)
    else:
        questions = [Question(prompt, option)]
    loaded = options.load_model(model, server, extra_body, device, dtype, revision)
    for place, question in enumerate(questions):
        if isinstance(question, Question):
            questions[place] = replace(question, prompt=loaded.as_context(str(question.prompt), system, raw=raw))
    _ask(questions, loaded, exact_join, (server, extra_body), target)


def pairs(
    file: Annotated[str, Argument(help="A table with a pair of sentences in each row; - reads standard input.")],
    good: Annotated[str, Option(help="The column that should be likelier.")] = "sentence_good",
    bad: Annotated[str, Option(help="The column that should be less likely.")] = "sentence_bad",
    context: Annotated[str, Option(help="A plain text before every sentence, in place of a BOS token.")] = "",
    group_by: options.GroupBy = None,
    encoding: options.Encoding = None,
    model: options.ModelName = None,
    server: options.Server = None,
    extra_body: options.ExtraBody = None,
    device: options.Device = "auto",
    dtype: options.Dtype = "auto",
    revision: options.Revision = None,
    form: options.Format = None,
    output: options.OutputFile = None,
    by: options.By = None,
) -> None:
    """Count how often a model prefers the good sentence of a minimal pair."""
    target = Output.checked(form, output, by, inputs=[file], group_by=group_by)
    questions = pairs_in(options.open_input(file, encoding), good, bad, group_by, context)
    loaded = options.load_model(model, server, extra_body, device, dtype, revision)
    _ask(questions, loaded, False, (server, extra_body), target)


def _ask(
    questions: list[Question | viz.InputError], model: Model, exact_join: bool, reach: object, target: Output
) -> None:
    method = choosing(model, exact_join=exact_join)
    streaming = Streaming(questions.copy, method, [model], CHOICE_ALTERNATIVES, (exact_join, reach), target, "scoring")
    streaming.run()
    if streaming.left_out:
        raise Exit(1)
