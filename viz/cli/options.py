"""Options that several commands share, and what they stand for."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import viz
from viz.cli.messages import progress, tell
from viz.core.model_names import DEFAULT_MODEL as DEFAULT_MODEL
from viz.render.scales import SCALES
lazy from viz.backends.model import Model
lazy from viz.readers.text import MAX_TEXT_BYTES, Source

STANDARD_INPUT = "-"

ModelName = Annotated[
    str | None, Option("--model", help="A hub id, a folder or a GGUF file.", show_default=DEFAULT_MODEL)
]
Server = Annotated[
    str | None, Option(metavar="URL", help="Use a model on llama.cpp, Ollama, vLLM or any OpenAI-compatible server.")
]
ExtraBody = Annotated[
    str | None, Option(metavar="JSON", help="Fields to add to each request to the server. A null takes a field out.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.")]
Dtype = Annotated[str, Option(help="The arithmetic: auto (float32 where it fits), float32, bfloat16 or float16.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of the model on the hub.")]

Alternatives = Annotated[int, Option(min=1, max=20, help="How many of the likeliest tokens each step records.")]
Bos = Annotated[bool, Option("--bos", help="Put a start-of-text token first, so that the first token is scored too.")]
Context = Annotated[str, Option(help="A prompt that the text answers. The model sees it, and it isn't scored.")]
Raw = Annotated[bool, Option("--raw", help="Give the prompt as it is, with no chat template.")]
ExactJoin = Annotated[
    bool, Option("--exact-join", help="Put no space between a plain context and the text, and move none.")
]
Encoding = Annotated[str | None, Option(help="Of the input, such as cp1251 or shift_jis.", show_default="detected")]

Files = Annotated[list[str] | None, Argument(help="Texts, tables or chat data. With none, or -, standard input.")]
Lines = Annotated[bool, Option("--lines", help="Take each line on its own.")]
Column = Annotated[
    str | None, Option(help="Take each cell of this column of a CSV, TSV, JSON Lines, Excel or Parquet table.")
]
ContextColumn = Annotated[str | None, Option(help="The column with each row's own context.")]
GroupBy = Annotated[str | None, Option(metavar="COLUMN", help="Give the accuracy for each value in this column too.")]

Format = Annotated[
    Literal["terminal", "json", "csv", "html"] | None,
    Option("--format", show_default="by the ending of --output, else terminal"),
]
OutputFile = Annotated[Path | None, Option("--output", help="Write to this file, not to standard output.")]
By = Annotated[
    Literal["token", "word", "field", "text"] | None, Option(help="Print a table with a row for each of these.")
]
SpaceCorrection = Annotated[
    bool, Option("--space-correction", help="With --by word: count a space's probability for the word before it.")
]
_SCALE_NAMES = tuple(name for name in SCALES if name != "difference")  # which only a comparison has
Scale = Annotated[Literal[_SCALE_NAMES], Option(help="What a terminal's colours show.")]  # type: ignore[valid-type]
SafeColours = Annotated[bool, Option("--safe-colours", help="Use the colour-blind-safe palette in a terminal.")]


def load_model(
    name: str | None, server: str | None, extra_body: str | None, device: str, dtype: str, revision: str | None
) -> Model:
    name, extra = name or (None if server else DEFAULT_MODEL), parse_extra_body(extra_body)
    with progress() as report:
        return viz.load(
            name, server=server, extra_body=extra, device=device, dtype=dtype, revision=revision, progress=report
        )


def parse_extra_body(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise viz.InputError("""--extra-body takes a JSON object, such as '{"reasoning_effort": "none"}'.""")


def open_input(name: str, encoding: str | None, limit: int | None = None) -> Source:
    limit = limit or MAX_TEXT_BYTES
    if name != STANDARD_INPUT:
        return Source.from_path(name, limit=limit, encoding=encoding)
    if sys.stdin.isatty():
        raise viz.InputError("Name a file, or pipe text in.")
    return Source(sys.stdin.buffer.read(limit + 1), "Standard input", limit, encoding)


def read_input(name: str, encoding: str | None, limit: int | None = None) -> str:
    """Its text. An encoding that had to be guessed is named at once."""
    source = open_input(name, encoding, limit)
    for note in source.notes:
        tell(f"Note: {note}")
    return source.text
