"""The data that buttons and tokens in a view send with their events."""

from typing import Any

from pydantic import BaseModel, Field

from viz.analysis.branching import Force
from viz.core.errors import InputError
from viz.core.trace import Trace
from viz.ui import limits


class Consent(BaseModel):
    may_load: bool = False  # the visitor agreed to load the model that wrote the text


class OnPassage(Consent):
    key: str  # "<conversation>/<turn>", or "<result>/<place>"

    @property
    def conversation(self) -> str:
        return self.key.partition("/")[0]

    @property
    def turn(self) -> str:
        return self.key.partition("/")[2]


class Forcing(OnPassage):
    """Go on after `index` tokens: with an id or text, with a row of the list recorded there, or with a draw."""

    index: int = Field(ge=0)
    force: int | str | None = None
    row: int | None = Field(default=None, ge=0)

    def forced(self, trace: Trace) -> Force:
        if self.row is None:
            return limits.check_length(self.force, "Your text") if isinstance(self.force, str) else self.force
        if self.index >= len(trace.tokens) or self.row >= len(trace.tokens[self.index].listed):
            raise InputError("There is no such alternative. Reload the page.")
        return trace.tokens[self.index].listed[self.row]


class Edit(OnPassage):
    message: str


class OnTurns(BaseModel):
    turns: list[str] = Field(max_length=20)


class OnRow(BaseModel):
    row_value: list[Any]


class Ban(BaseModel):
    token: int
