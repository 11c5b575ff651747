"""The parts of requests that several tabs share, with their limits."""

import zlib
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from viz.analysis.branching import Force
from viz.backends.model import Scoring
from viz.core.errors import InputError
from viz.core.settings import Settings
from viz.core.trace import Trace
from viz.readers.text import check_size, decode

MAX_MESSAGE_CHARACTERS = 1_000_000
MAX_REPLY_TOKENS = 16_384
MAX_PAGE_TEXT_BYTES = 2 * 2**20
MAX_PAGE_TOKENS = 500_000  # at 5 alternatives; a browser can't hold many more
_MAX_CONTEXT_IDS = 5_000_000  # each item's JSON repeats the context

Name = Annotated[str, Field(max_length=500)]
Text = Annotated[str, Field(max_length=MAX_MESSAGE_CHARACTERS)]


class Form(BaseModel):
    """The JSON body of a request."""

    model_config = ConfigDict(allow_inf_nan=False)


class Source(Form):
    """Text that was pasted, or a file that was uploaded."""

    name: Name = "The text"
    text: str = ""
    data: Base64Bytes | None = None
    gzipped: bool = False

    def read(self, limit: int = MAX_PAGE_TEXT_BYTES) -> str:
        if self.data is None:
            check_size(len(self.text.encode()), self.name, limit)
            return self.text
        if not self.gzipped:
            return decode(self.data, self.name, limit)
        try:
            return decode(zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(self.data, limit + 1), self.name, limit)
        except zlib.error:
            raise InputError(f"{self.name} was damaged on its way here. Try again.") from None


class Sampled(Form):
    model: Name
    settings: dict[str, Any] = Field(default_factory=dict)
    may_load: bool = False  # the visitor agreed to load the model that wrote an old reply

    def options(self) -> dict[str, Any]:
        if Settings.checked(self.settings).max_tokens > MAX_REPLY_TOKENS:
            raise InputError(
                f"Bad setting: max_tokens is at most {MAX_REPLY_TOKENS:,} here. Continue goes on from there."
            )
        return dict(self.settings)


class Forcing(Form):
    """Go on after `keep` tokens: with an id or text, with a row of the list recorded there, or with a draw."""

    keep: int = Field(ge=0)
    force: int | Text | None = None
    row: int | None = Field(default=None, ge=0)

    def forced(self, trace: Trace) -> Force:
        if self.row is None:
            return self.force
        if self.keep >= len(trace.tokens) or self.row >= len(trace.tokens[self.keep].listed):
            raise InputError("There is no such alternative. Reload the page.")
        return trace.tokens[self.keep].listed[self.row]


class Scored(Form):
    source: Source
    raw: bool = False
    bos: bool = False
    alternatives: int = Field(default=5, ge=1, le=20)

    def check_work(self, scoring: Scoring) -> None:
        tokens, limit = sum(map(len, scoring.ids)), MAX_PAGE_TOKENS * 5 // max(self.alternatives, 5)
        if tokens > limit:
            raise InputError(f"This has {tokens:,} tokens, and the page takes {limit:,}. Use the tokenhue command.")
        if len(scoring.replies) * len(scoring.replies[0].metadata.context_ids) > _MAX_CONTEXT_IDS:
            raise InputError("This context is too long for so many items. Shorten it, or use the tokenhue command.")
