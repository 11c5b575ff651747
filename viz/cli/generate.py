"""`tokenhue generate`"""

import sys
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument, Option

import viz
from viz.cli import options
from viz.cli.messages import tell
from viz.cli.settings import SettingOptions, read_settings
lazy from viz.cli.inputs import read_input
lazy from viz.cli.output import Output
lazy from viz.core.reply import Generation
lazy from viz.readers.messages import parse_messages, parse_tools
lazy from viz.render.terminal import summary_line

_VERBOSE_ROWS = 10


def generate(
    prompt: Annotated[str | None, Argument(help="The user's message; - reads standard input.")] = None,
    raw: options.Raw = False,
    system: Annotated[str | None, Option(help="A system prompt.")] = None,
    messages: Annotated[
        str | None, Option(metavar="FILE", help="An OpenAI-style list of messages. PROMPT, if given, follows them.")
    ] = None,
    tools: Annotated[
        str | None, Option(metavar="FILE", help="An OpenAI-style list of tools to offer. None is ever run.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", help="Print each step's top 10, and its perplexity.")] = False,
    encoding: options.Encoding = None,
    *,
    loading: options.Loading,
    writing: options.Writing,
    colours: options.Colours,
    typed: SettingOptions,  # type: ignore[valid-type]
) -> None:
    """Write a reply, in colour as it comes."""
    settings = read_settings(vars(typed))
    if verbose:
        settings["alternatives"] = max(settings.get("alternatives", 0), _VERBOSE_ROWS)
    target = Output(writing, [messages, tools], colours)
    request = _prompt(prompt, raw, system, messages, encoding)
    offered = parse_tools(read_input(tools, encoding)) if tools else None
    _run(loading.load().start(request, tools=offered, **settings), target, verbose)


def _prompt(
    prompt: str | None, raw: bool, system: str | None, messages: str | None, encoding: str | None
) -> str | list[dict[str, Any]]:
    if raw and (system or messages):
        raise viz.InputError("--raw uses no chat template, so it can't go with --system or --messages.")
    if prompt == options.STANDARD_INPUT or (prompt is None and not messages and not sys.stdin.isatty()):
        prompt = read_input(options.STANDARD_INPUT, encoding)
    if raw and prompt is not None:
        return prompt
    given = parse_messages(read_input(messages, encoding)) if messages else []
    turns = [message.model_dump() for message in given]
    if prompt:
        turns.append({"role": "user", "content": prompt})
    if not turns:
        raise viz.InputError("Give a prompt, or --messages FILE.")
    if system is not None:
        if turns[0]["role"] == "system":
            del turns[0]
        turns.insert(0, {"role": "system", "content": system})
    return turns


def _run(generation: Generation, target: Output, verbose: bool) -> None:
    """Whatever has come is written out, however the reply ends."""
    reply, shown, has_answer = generation.replies[0], 0, False
    is_live = target.is_for_the_screen

    def show_new() -> None:
        nonlocal shown, has_answer
        first, shown = shown, len(reply.tokens)
        if verbose:
            write = target.destination.write if is_live else sys.stderr.writelines
            write([target.terminal.step(reply.tokens[index], index + 1) for index in range(first, shown)])
        elif is_live and reply.metadata.known_parts and not has_answer:
            trace = reply.trace
            has_answer = trace.answer_index < shown
            target.destination.write([target.terminal.reply(trace, first)])
        elif is_live:
            target.destination.write([target.terminal.tokens(reply.tokens, first)])

    def end_live() -> None:
        show_new()
        if reply.tokens:
            target.destination.write([target.terminal.tokens(reply.tokens) if verbose else "", "\n"])

    try:
        for _ in generation.work:
            show_new()
    except BaseException as error:
        generation.fail(error)
        if is_live:
            with suppress(OSError):  # the terminal may have closed
                end_live()
        else:
            target.write_partial([reply.trace], f"the reply ends after {len(reply.tokens):,} tokens")
        raise
    if is_live:
        end_live()
        target.observe(reply.trace)
        target.tell_notes()
    else:
        show_new()
        target.write([reply.trace])
    tell(summary_line(reply.trace, reply.tokens_per_second))
