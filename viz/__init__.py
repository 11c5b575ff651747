"""Tokenhue shows how sure a language model was of every token."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from viz.analysis.audit.running import audit_vocabulary as audit_vocabulary
    from viz.analysis.comparing import compare as compare
    from viz.analysis.datasets import choose_each as choose_each
    from viz.analysis.datasets import score_each as score_each
    from viz.analysis.drift import compare_each as compare_each
    from viz.backends import load as load
    from viz.backends.model import Model as Model
    from viz.core.choice import Choice as Choice
    from viz.core.choice import Question as Question
    from viz.core.comparison import Comparison as Comparison
    from viz.core.errors import InputError as InputError
    from viz.core.errors import ModelError as ModelError
    from viz.core.errors import TokenhueError as TokenhueError
    from viz.core.tallies import tally as tally
    from viz.core.tokens import Candidate as Candidate
    from viz.core.tokens import Token as Token
    from viz.core.trace import Trace as Trace
    from viz.exports import save as save
    from viz.exports import to_dataframe as to_dataframe
    from viz.readers.chats import read_chats as read_chats
    from viz.readers.items import Item as Item
    from viz.readers.items import read_items as read_items
    from viz.readers.saved import read as read
    from viz.ui.app import build_app as build_app
    from viz.ui.token_view import TokenView as TokenView

# Each name is imported when it is first used, so that `tokenhue --help` answers at once.
_MODULES = {
    "analysis.audit.running": ["audit_vocabulary"],
    "backends": ["load"],
    "analysis.comparing": ["compare"],
    "analysis.datasets": ["choose_each", "score_each"],
    "analysis.drift": ["compare_each"],
    "core.choice": ["Choice", "Question"],
    "core.tallies": ["tally"],
    "readers.chats": ["read_chats"],
    "backends.model": ["Model"],
    "core.comparison": ["Comparison"],
    "core.errors": ["InputError", "ModelError", "TokenhueError"],
    "readers.items": ["Item", "read_items"],
    "exports": ["save", "to_dataframe"],
    "readers.saved": ["read"],
    "core.tokens": ["Candidate", "Token"],
    "core.trace": ["Trace"],
    "ui.app": ["build_app"],
    "ui.token_view": ["TokenView"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'viz' has no attribute {name!r}")
        return getattr(import_module(f"viz.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
