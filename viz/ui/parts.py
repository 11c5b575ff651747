"""Gradio's components, as all tabs and panels use them."""

from typing import Any

import gradio as gr

from viz.ui.token_view import TokenView


def view(name: str, **options: Any) -> TokenView:
    made: TokenView = TokenView(toolbar="#toolbar form", elem_id=name, aside="", head=None, **options)
    return made


def plain_html(name: str, html: str = "") -> gr.HTML:
    return gr.HTML(html, elem_id=name, apply_default_css=False, js_on_load=None)


def hinted_box(name: str, label: str, hint: str, lines: int = 1, most_lines: int = 1, **options: Any) -> gr.Textbox:
    """Only a screen reader gets its label. Others see the hint inside it."""
    options |= {"lines": lines, "max_lines": most_lines}
    return gr.Textbox(elem_id=name, label=label, placeholder=hint, show_label=False, **options)


def start_and_stop(label: str) -> tuple[gr.Button, gr.Button]:
    """static/app/shell.css shows one at a time."""
    start = gr.Button(label, variant="primary", elem_classes="start")
    return start, gr.Button("Stop", variant="primary", elem_classes="stop")


def data_frame(name: str, height: int = 340, **options: Any) -> gr.Dataframe:
    return gr.Dataframe(interactive=False, max_height=height, latex_delimiters=[], buttons=[], elem_id=name, **options)
