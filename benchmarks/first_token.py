"""From a command to its first token, once the model is on the disk and the kernel has been compiled."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from time import perf_counter

from benchmarks.harness import DEFAULT, LARGE, Row, chosen, interleaved, short

_TOKENHUE = "from viz.cli import main; main()"
_TRANSFORMERS = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModelForCausalLM.from_pretrained(sys.argv[1])
messages = [{"role": "user", "content": "Hi"}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=1)[0, -1]), flush=True)
"""


def _until_output(script: str, *arguments: str) -> float:
    command, start = [sys.executable, "-c", script, *arguments], perf_counter()
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # a second start has Python's own cache too
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        assert process.stdout and process.stdout.read(1)
        seconds = perf_counter() - start
        process.communicate()
    assert process.returncode == 0
    return seconds


def first_token() -> Iterator[Row]:
    for name in chosen(DEFAULT, LARGE):
        ours, theirs = interleaved(
            partial(_until_output, _TOKENHUE, "generate", "Hi", "--model", name, "--max-tokens", "1"),
            partial(_until_output, _TRANSFORMERS, name),
        )
        yield Row(f"from the command to a first token, {short(name)}", ours, theirs, "s", is_cost=True)
