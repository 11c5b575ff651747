"""Options that several commands share, and what they stand for."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import viz
from viz.cli.messages import progress
from viz.core.model_names import DEFAULT_MODEL as DEFAULT_MODEL
from viz.render.scales import SCALES
lazy from viz.backends.model import Model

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

Bos = Annotated[bool, Option("--bos", help="Put a start-of-text token first, so that the first token is scored too.")]
Raw = Annotated[bool, Option("--raw", help="Give the prompt as it is, with no chat template.")]
ExactJoin = Annotated[
    bool, Option("--exact-join", help="Put no space between a plain context and the text, and move none.")
]
Encoding = Annotated[str | None, Option(help="Of the input, such as cp1251 or shift_jis.", show_default="detected")]
GroupBy = Annotated[str | None, Option(metavar="COLUMN", help="Give the accuracy for each value in this column too.")]

Format = Annotated[
    Literal["terminal", "json", "csv", "html"] | None,
    Option("--format", show_default="by the ending of --output, else terminal"),
]
OutputFile = Annotated[Path | None, Option("--output", help="Write to this file, not to standard output.")]
SpaceCorrection = Annotated[
    bool, Option("--space-correction", help="With --by word: count a space's probability for the word before it.")
]
_SCALE_NAMES = tuple(name for name in SCALES if name != "difference")  # which only a comparison has
Scale = Annotated[Literal[_SCALE_NAMES], Option(help="What a terminal's colours show.")]  # type: ignore[valid-type]


@dataclass(frozen=True)
class Loading:
    model: ModelName = None
    server: Server = None
    extra_body: ExtraBody = None
    device: Device = "auto"
    dtype: Dtype = "auto"
    revision: Revision = None

    def load(self) -> Model:
        with progress() as report:
            return viz.load(
                self.model or (None if self.server else DEFAULT_MODEL),
                server=self.server,
                extra_body=parse_extra_body(self.extra_body),
                device=self.device,
                dtype=self.dtype,
                revision=self.revision,
                progress=report,
            )


@dataclass(frozen=True)
class Reading:
    files: Annotated[
        list[str] | None, Argument(help="Texts, tables or chat data. With none, or -, standard input.")
    ] = None
    lines: Annotated[bool, Option("--lines", help="Take each line on its own.")] = False
    column: Annotated[
        str | None, Option(help="Take each cell of this column of a CSV, TSV, JSON Lines, Excel or Parquet table.")
    ] = None
    context_column: Annotated[str | None, Option(help="The column with each row's own context.")] = None
    encoding: Encoding = None


@dataclass(frozen=True)
class Writing:
    form: Format = None
    output: OutputFile = None
    by: Annotated[
        Literal["token", "word", "field", "text"] | None, Option(help="Print a table with a row for each of these.")
    ] = None


@dataclass(frozen=True)
class Colours:
    scale: Scale = "probability"
    safe_colours: Annotated[bool, Option("--safe-colours", help="Use the colour-blind-safe palette in a terminal.")] = (
        False
    )


def parse_extra_body(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise viz.InputError("""--extra-body takes a JSON object, such as '{"reasoning_effort": "none"}'.""")
