"""Tokenhue shows how sure a language model was of every token."""

from viz.backends import load
from viz.backends.model import Model
from viz.errors import InputError, ModelError, TokenhueError
from viz.trace import Candidate, Token, Trace

__all__ = ["Candidate", "InputError", "Model", "ModelError", "Token", "TokenhueError", "Trace", "load"]
