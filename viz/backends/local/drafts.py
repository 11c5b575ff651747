"""Guesses the next tokens by finding the last few earlier in the text. The model then checks them all in one pass."""

from collections.abc import Sequence

# Tokens matched: tokens guessed. The longer the match, the likelier it is to go on; one guess is almost free.
_GUESS_LENGTHS = {8: 23, 4: 7, 2: 3, 1: 1}


class Drafter:
    def __init__(self) -> None:
        self._text = ""  # an id is a character, so that searching is str.rfind

    def propose(self, ids: Sequence[int], limit: int) -> list[int]:
        """What followed the last time that `ids`, which only grows, ended as it does now."""
        self._text += "".join(map(chr, ids[len(self._text) :]))
        for matched, guessed in _GUESS_LENGTHS.items():
            found = self._text.rfind(self._text[-matched:], 0, -1)
            if found >= 0:
                return list(ids[found + matched : found + matched + min(guessed, limit)])
        return []
