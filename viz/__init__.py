"""Tokenhue shows how sure a language model was of every token."""

# Lazy, so that `tokenhue --help` answers at once.
lazy from viz.analysis.audit.running import audit_vocabulary
lazy from viz.analysis.comparing import compare
lazy from viz.analysis.datasets import choose_each, score_each
lazy from viz.analysis.drift import compare_each
lazy from viz.backends import load
lazy from viz.backends.model import Model
lazy from viz.core.choice import Choice, Question
lazy from viz.core.comparison import Comparison
lazy from viz.core.errors import InputError, ModelError, TokenhueError
lazy from viz.core.tallies import tally
lazy from viz.core.tokens import Candidate, Token
lazy from viz.core.trace import Trace
lazy from viz.exports import save, to_dataframe
lazy from viz.readers.chats import read_chats
lazy from viz.readers.items import Item, read_items
lazy from viz.readers.saved import read
lazy from viz.ui.app import build_app
lazy from viz.ui.token_view import TokenView

__all__ = [
    "Candidate",
    "Choice",
    "Comparison",
    "InputError",
    "Item",
    "Model",
    "ModelError",
    "Question",
    "Token",
    "TokenView",
    "TokenhueError",
    "Trace",
    "audit_vocabulary",
    "build_app",
    "choose_each",
    "compare",
    "compare_each",
    "load",
    "read",
    "read_chats",
    "read_items",
    "save",
    "score_each",
    "tally",
    "to_dataframe",
]
