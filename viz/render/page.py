"""Self-contained HTML, for a file or a notebook cell, from the same static files that the app serves."""

import secrets
from functools import cache

from markupsafe import Markup

from viz.render.assets import bundle, render, styles
from viz.render.scales import DEFAULT_STEEPNESS, SCALES, css_channels

_STYLES = ("base", "tokens", "markdown", "dropdown", "why", "results", "dataset")


def toolbar(*, comparing: bool = False, in_app: bool = False) -> Markup:
    return render("toolbar.html", scales=SCALES, steepness=DEFAULT_STEEPNESS, comparing=comparing, in_app=in_app)


@cache
def viewer_styles() -> Markup:
    """They touch nothing outside an element of the class `tokenhue`."""
    colours = {
        (palette, name): Markup(css_channels(getattr(scale, palette)))
        for palette in ("standard", "safe")
        for name, scale in SCALES.items()
    }
    return styles(*(f"viewer/{name}.css" for name in _STYLES)) + render("scales.css", rules=colours)


@cache
def viewer_script() -> Markup:
    """It defines `Viewer`, `Passage` and `connectTables`. Run it inside a function."""
    return bundle("viewer/viewer.js", "viewer/tables.js")


def document(title: str, content: Markup, *, comparing: bool = False, has_tokens: bool = True) -> str:
    controls = toolbar(comparing=comparing) if has_tokens else None
    return _with_viewer("page.html", title=title, content=content, toolbar=controls)


def notebook_cell(content: Markup, *, comparing: bool = False) -> str:
    host = f"tokenhue-{secrets.token_hex(6)}"
    return _with_viewer("cell.html", id=host, content=content, toolbar=toolbar(comparing=comparing))


def _with_viewer(template: str, **values: object) -> str:
    return str(render(template, styles=viewer_styles(), script=viewer_script(), **values))
