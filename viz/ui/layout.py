"""The Gradio page: the shell that the tabs live in, and the settings form.

No event here goes to the server. The form's values reach the page's script, which sends them with each request.
"""

from typing import Any

import gradio as gr

from viz.backends.model import MAX_REPLIES
from viz.render.assets import STATIC, render
from viz.render.page import toolbar
from viz.ui.forms import MAX_REPLY_TOKENS
from viz.ui.models import Models

SUGGESTED_MODELS = (
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "Qwen/Qwen3-0.6B",
    "openai-community/gpt2",
)
_NEUTRAL: dict[str, float] = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
PRESETS = {
    "Greedy": _NEUTRAL | {"temperature": 0},
    "Balanced": _NEUTRAL | {"temperature": 0.7, "top_p": 0.9},
    "Creative": _NEUTRAL | {"temperature": 1.2, "min_p": 0.05},
    "Untouched": _NEUTRAL,
}

THEME = gr.themes.Base(
    primary_hue="indigo",
    neutral_hue="zinc",
    font=["Inter", "system-ui", "sans-serif"],
    font_mono=["ui-monospace", "monospace"],
).set(
    body_background_fill_dark="#101114",
    body_text_color_subdued="*neutral_500",
    block_title_text_color="*body_text_color",
    block_title_text_color_dark="*body_text_color",
    block_padding="8px 12px",
    input_placeholder_color="*neutral_500",
    input_placeholder_color_dark="*neutral_400",
    input_background_fill_dark="*neutral_800",
    checkbox_label_background_fill_dark="*neutral_800",
    checkbox_label_background_fill_selected_dark="*neutral_700",
)


def _settings_form(models: Models, choices: list[str]) -> dict[str, Any]:
    start = PRESETS["Balanced"]
    form: dict[str, Any] = {}
    form["model"] = gr.Dropdown(
        choices,
        value=choices[0],
        label="Model",
        info=None if models.only_named else "Or type another, and press Enter.",
        allow_custom_value=not models.only_named,
    )
    form["system"] = gr.Textbox(label="System prompt", lines=2, info="Applies to the next reply, or to a Retry.")
    form["preset"] = gr.Radio(list(PRESETS), value="Balanced", label="Sampling")
    form["temperature"] = gr.Slider(0, 2, start["temperature"], step=0.05, label="Temperature")
    form["top_p"] = gr.Slider(0.01, 1, start["top_p"], step=0.01, label="Top-p")
    form["max_tokens"] = gr.Slider(1, MAX_REPLY_TOKENS, 512, step=1, label="Length limit")
    form["count"] = gr.Slider(1, MAX_REPLIES, 1, step=1, label="Replies at once")
    with gr.Column(elem_classes="more-settings"):
        form["top_k"] = gr.Slider(0, 200, start["top_k"], step=1, label="Top-k", info="0 keeps all.")
        form["min_p"] = gr.Slider(0, 1, start["min_p"], step=0.01, label="Min-p")
        form["repetition_penalty"] = gr.Slider(1, 2, start["repetition_penalty"], step=0.01, label="Repetition penalty")
        form["strict_top_p"] = gr.Checkbox(label="Strict top-p", info="Keep the sum at or under p.")
        form["alternatives"] = gr.Slider(1, 20, 5, step=1, label="Alternatives recorded")
        form["seed"] = gr.Textbox(label="Seed", placeholder="random", max_lines=1)
        form["same_seed"] = gr.Checkbox(label="Retries, edits and branches keep their seed")
        form["stop"] = gr.Textbox(label="Stop strings", lines=2, info="One a line. Write \\\\n for a newline.")
    for name in form.keys() & {"top_k", "min_p", "repetition_penalty", "strict_top_p"}:
        form[name].elem_classes = [f"needs-{name}"]
    return form


def build_page(models: Models, *, is_remote: bool) -> gr.Blocks:
    suggested = () if models.only_named or is_remote else SUGGESTED_MODELS
    choices = list(dict.fromkeys([*models.names, *suggested]))
    page = gr.Blocks(title="Tokenhue", analytics_enabled=False, fill_width=True)
    with page:
        with gr.Column(elem_id="settings"):
            form = _settings_form(models, choices)
        config = {
            "defaults": {name: control.value for name, control in form.items()},
            "presets": PRESETS,
            "models": choices,
            "onlyNamed": models.only_named,
        }
        shell = gr.HTML(
            render("app/shell.html", toolbar=toolbar(in_app=True), config=config),
            js_on_load=(STATIC / "app" / "boot.js").read_text(encoding="utf-8"),
            apply_default_css=False,
            elem_id="shell",
        )
        controls = list(form.values())
        gr.on([control.change for control in controls], None, controls, js="tokenhueSettings.read")
        shell.apply_settings(None, None, controls, js="tokenhueSettings.write")
    return page
