"""A token view in your own Blocks. Click a row of a token's dropdown, and the text goes on from there."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

import viz

model = viz.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def write(prompt: str, prefix: Any = ()) -> Iterator[tuple[viz.Trace, viz.Trace]]:
    stream = model.stream(prompt, prefix=prefix, max_tokens=40)
    for _ in stream:
        yield stream.trace, stream.trace


def branch(prompt: str, trace: viz.Trace, event: gr.EventData) -> Iterator[tuple[viz.Trace, viz.Trace]]:
    yield from write(prompt, [*trace.tokens[: event.index], trace.tokens[event.index].listed[event.row]])


with gr.Blocks(analytics_enabled=False) as demo:
    prompt, view, trace = gr.Textbox("Once upon a time", label="Prompt"), viz.TokenView(), gr.State()
    prompt.submit(write, prompt, [view, trace], show_progress="hidden")
    view.branch(branch, [prompt, trace], [view, trace], show_progress="hidden")

if __name__ == "__main__":
    demo.launch(run_history=False)
