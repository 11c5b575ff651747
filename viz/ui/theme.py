"""Gradio's components in the viewer's colours."""

import gradio as gr

from viz.render.assets import STATIC

_LIGHT_AND_DARK = {
    "block_background_fill": "transparent",
    "block_border_width": "0px",
    "block_title_text_color": "*body_text_color",
    "input_background_fill": "*body_background_fill",
    "input_border_color": "*border_color_primary",
    "input_placeholder_color": "*body_text_color_subdued",
    "checkbox_label_background_fill": "*background_fill_secondary",
    "button_border_width": "1px",
    "button_primary_border_color": "transparent",
    "button_secondary_background_fill": "*body_background_fill",
    "button_secondary_background_fill_hover": "*background_fill_secondary",
    "button_secondary_border_color": "*border_color_primary",
}
THEME = gr.themes.Base(
    primary_hue="indigo",
    neutral_hue="zinc",
    font=["Inter", "system-ui", "sans-serif"],
    font_mono=["ui-monospace", "monospace"],
).set(
    **{name + mode: value for name, value in _LIGHT_AND_DARK.items() for mode in ("", "_dark")},
    body_background_fill_dark="#101114",
    background_fill_primary_dark="#101114",
    background_fill_secondary="#f4f4f6",
    background_fill_secondary_dark="#1b1c21",
    border_color_primary="#dfdfe4",
    border_color_primary_dark="#34363e",
    body_text_color_subdued="#5d606b",
    body_text_color_subdued_dark="#a5a8b3",
    color_accent="#4f46e5",
    block_padding="0px",
    form_gap_width="14px",
    layout_gap="12px",
    input_border_width="1px",
    input_border_color_focus="*primary_600",
    input_border_color_focus_dark="*primary_300",
    input_padding="7px 10px",
    input_radius="8px",
    checkbox_label_padding="4px 10px",
    button_large_padding="6px 14px",
    button_large_radius="9px",
    button_large_text_size="14px",
    button_large_text_weight="500",
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_dark="*primary_300",
    button_primary_background_fill_hover="*primary_700",
    button_primary_background_fill_hover_dark="*primary_200",
    button_primary_text_color_dark="#101114",
    table_even_background_fill_dark="*body_background_fill",
    table_odd_background_fill_dark="*background_fill_secondary",
)
THEME.custom_css = (STATIC / "app" / "login.css").read_text(encoding="utf-8")
