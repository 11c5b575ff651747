"""Gradio's own chat, with each reply as a token view."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

import viz

model = viz.load("HuggingFaceTB/SmolLM2-135M-Instruct")


def reply(message: str, history: list[dict[str, Any]]) -> Iterator[viz.TokenView]:
    messages = [*viz.TokenView.messages(history), {"role": "user", "content": message}]
    stream = model.stream(messages, max_tokens=40, temperature=0.7, top_p=0.9)
    for _ in stream:
        yield viz.TokenView(stream.trace, toolbar=False)


demo = gr.ChatInterface(reply, analytics_enabled=False)

if __name__ == "__main__":
    demo.launch(run_history=False)
