"""How one service's version of OpenAI's API departs from the others'."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from viz.backends.remote.connection import Body, RefusedError

_LONG_NAME = "max_completion_tokens"


@dataclass(frozen=True)
class Dialect:
    """A first guess, corrected by the service's refusals: they name the field that they are about."""

    unknown_fields: frozenset[str] = frozenset()
    wants_max_completion_tokens: bool = False

    def fit(self, body: Body, optional: Collection[str]) -> Body:
        """Only `optional` fields are left out. Any other is sent even to be refused, so that the user hears of it."""
        fitted = {name: value for name, value in body.items() if not (name in optional and name in self.unknown_fields)}
        if self.wants_max_completion_tokens and "messages" in body and "max_tokens" in body:
            fitted[_LONG_NAME] = fitted.pop("max_tokens")
        return fitted

    def corrected(self, refusal: RefusedError, optional: Collection[str]) -> Dialect:
        named = set(re.findall(r"\w+", refusal.said)) if refusal.status in (400, 422) else set()
        if _LONG_NAME in named:  # either it is asked for, or it is what isn't known
            return replace(self, wants_max_completion_tokens=not self.wants_max_completion_tokens)
        return replace(self, unknown_fields=self.unknown_fields | named.intersection(optional))
