"""Options that several commands share."""

from typing import Annotated

from typer import Option

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.")]
Dtype = Annotated[str, Option(help="The arithmetic: auto (float32 where it fits), float32, bfloat16 or float16.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit of the model on the hub.")]
