"""Where the templates and static files are, and how templates are filled."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from viz.core.model_names import public_name
from viz.core.settings import CUTS
from viz.core.trace import SAVED_RESPONSE
from viz.render import formats
from viz.render.findings import page_data

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent  # a wheel has them inside the package
STATIC = _ROOT / "static"
_IMPORT, _EXPORT = re.compile(r'(?m)^import .*"(.*)";\n'), re.compile(r"(?m)^export ")

_environment = Environment(
    loader=FileSystemLoader(_ROOT / "templates"),
    autoescape=select_autoescape(disabled_extensions=["md"], default=True),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
_FORMATS = ("cell", "label", "markdown_safe", "number", "percent", "sampled", "share")
_environment.filters |= {name: getattr(formats, name) for name in _FORMATS}
_environment.filters.update(public_name=public_name, page_data=page_data)
_environment.globals.update(FINISHES=formats.FINISHES, PROBABILITIES=formats.PROBABILITIES)
_environment.globals.update(CUTS=CUTS, SAVED_RESPONSE=SAVED_RESPONSE)


def styles(*names: str) -> Markup:
    return Markup("\n".join((STATIC / name).read_text(encoding="utf-8") for name in names))


def bundle(*names: str) -> Markup:
    """These JavaScript modules, each after those that it imports, as one scope."""
    modules: dict[Path, str] = {}

    def add(path: Path) -> None:
        if path not in modules:
            source = path.read_text(encoding="utf-8")
            for imported in _IMPORT.findall(source):
                add((path.parent / imported).resolve())
            modules[path] = _EXPORT.sub("", _IMPORT.sub("", source))

    for name in names:
        add((STATIC / name).resolve())
    return Markup("\n".join(modules.values()))


def render(template: str, **values: Any) -> Markup:
    return Markup(_environment.get_template(template).render(values))
