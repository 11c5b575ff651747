"""vLLM's scores for a prompt, as the tokens of the text that was sent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic import BaseModel, Field, ValidationError

from viz.backends.windows import Window
from viz.core.errors import ModelError
from viz.core.tokens import Token
from viz.readers.responses.prompt_scores import ScoreRow, scored_token

_FARTHEST_SKIP = 4  # characters


class _Scored(BaseModel):
    prompt_logprobs: list[dict[int, ScoreRow] | None]


class _Scores(BaseModel):
    choices: list[_Scored] = Field(min_length=1)


@dataclass
class Tokenised:
    context: list[int]
    ids: list[int]
    text: str
    counted: frozenset[int] | None = None  # the indexes of the tokens that keep their numbers, where not all do
    _index: int = 0
    _offset: int = 0

    def given(self, token: Token) -> Token:
        """The next token, with its share of the text."""
        start, index = self._offset, self._index
        end = end_of(token.text, self.text, start)
        if index == len(self.ids) - 1:
            end = len(self.text)
        self._offset, self._index = end, index + 1
        data = self.text[start:end].encode()
        if self.counted is not None and index not in self.counted:
            return Token(id=token.id, text="", bytes=data, origin="given")
        return replace(token, bytes=data, origin="given")


def end_of(piece: str, text: str, place: int) -> int:
    """Texts are cut from the whole, as a token decoded alone can lose a space or half a character."""
    found = text.find(piece, place, place + len(piece) + _FARTHEST_SKIP)
    return place if found < 0 else found + len(piece)


def scored_tokens(answer: object, ids: list[int], window: Window, alternatives: int) -> Iterator[Token]:
    try:
        rows = _Scores.model_validate(answer).choices[0].prompt_logprobs
    except ValidationError:
        raise ModelError("The server gave no scores for the text. Check its log.") from None
    for position in range(window.first, window.end):
        row = rows[position - window.start] if position - window.start < len(rows) else None
        if not row or ids[position] not in row:
            raise ModelError("The server's scores aren't for the tokens that it was given.")
        yield scored_token(ids[position], row, alternatives)
