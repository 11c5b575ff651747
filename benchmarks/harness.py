"""Times two ways of doing one job, turn and turn about, so that a drifting machine affects both alike."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pydoc_data.topics import topics
from statistics import median

SMALL, DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GPT2, PYTHIA = "openai-community/gpt2", "EleutherAI/pythia-160m"
STORY = [{"role": "user", "content": "Write a long story about a lighthouse keeper who finds a map."}]

MODEL_FILTER = "TOKENHUE_BENCH_MODEL"

# English that every Python installation has: the language reference.
PROSE = re.sub(r"[ \n*=-]+", " ", " ".join(topics[name] for name in ("execmodel", "compound", "types")))


@dataclass
class Row:
    heading = "| Work | Tokenhue | Baseline | Ratio |\n|---|--:|--:|--:|"

    work: str
    ours: float
    baseline: float | None
    unit: str
    is_cost: bool = False  # the ratio is ours over the baseline's, though lower is better

    def __str__(self) -> str:
        baseline = ratio = ""
        if self.baseline is not None:
            baseline = f"{self.baseline:,.4g} {self.unit}"
            upright = self.unit.endswith("/s") or self.is_cost
            ratio = f"{self.ours / self.baseline if upright else self.baseline / self.ours:.2f}x"
        return f"| {self.work} | {self.ours:,.4g} {self.unit} | {baseline} | {ratio} |"


def interleaved(*measures: Callable[[], float], rounds: int = 3, warm_up: bool = True) -> list[float]:
    """The median of each measure."""
    results = [[measure() for measure in measures] for _ in range(rounds + warm_up)][warm_up:]
    return [median(column) for column in zip(*results, strict=True)]


def chosen(*names: str) -> list[str]:
    """Those of these models that `--model` leaves."""
    return [name for name in names if os.environ.get(MODEL_FILTER, "") in name]


def short(name: str) -> str:
    return name.rpartition("/")[2].removesuffix("-Instruct")
