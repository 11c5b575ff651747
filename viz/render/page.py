"""Self-contained HTML, for a file or a notebook cell, from the same static files that the app serves."""

import secrets
from functools import cache

from markupsafe import Markup

from viz.render.assets import STATIC, bundle, concatenated, render
from viz.render.scales import DEFAULT_STEEPNESS, SCALES, css_channels

_STYLES = ("base.css", "tokens.css", "markdown.css", "dropdown.css", "why.css", "results.css", "dataset.css")
# Each comes after those that it imports.
_SCRIPTS = (
    "dom.js",
    "formats.js",
    "toolbar.js",
    "passage.js",
    "selecting.js",
    "dropdown.js",
    "plot.js",
    "look_ahead.js",
    "shading.js",
    "card.js",
    "why.js",
    "viewer.js",
    "tables.js",
)


def toolbar(*, comparing: bool = False, in_app: bool = False) -> Markup:
    return render("toolbar.html", scales=SCALES, steepness=DEFAULT_STEEPNESS, comparing=comparing, in_app=in_app)


@cache
def scale_styles() -> Markup:
    rules = {
        (palette, name): Markup(css_channels(getattr(scale, palette)))
        for palette in ("standard", "safe")
        for name, scale in SCALES.items()
    }
    return render("scales.css", rules=rules)


@cache
def viewer_styles() -> Markup:
    """They touch nothing outside an element of the class `tokenhue`."""
    return concatenated(STATIC / "viewer" / name for name in _STYLES) + scale_styles()


@cache
def viewer_script() -> Markup:
    """The modules as one scope, which defines `Viewer`, `Passage` and `connectTables`. Run it inside a function."""
    return bundle([STATIC / "viewer" / name for name in _SCRIPTS])


def _assets() -> dict[str, Markup]:
    return {"styles": viewer_styles(), "script": viewer_script()}


def document(title: str, content: Markup, *, comparing: bool = False, has_tokens: bool = True) -> str:
    controls = toolbar(comparing=comparing) if has_tokens else None
    return str(render("page.html", title=title, content=content, toolbar=controls, **_assets()))


def notebook_cell(content: Markup, *, comparing: bool = False) -> str:
    controls = toolbar(comparing=comparing)
    return str(
        render("cell.html", id=f"tokenhue-{secrets.token_hex(6)}", content=content, toolbar=controls, **_assets())
    )
