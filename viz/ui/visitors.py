"""Who is asking."""

import hashlib
from dataclasses import dataclass

OWNER = "owner"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Visitor:
    name: str  # whose conversations and results they reach
    address: str | None = None  # of someone with no login, who can make up new names at will
    login: str | None = None
    is_fleeting: bool = False  # they send no cookie, and so last only as long as their Gradio session

    @property
    def is_owner(self) -> bool:
        return self.name == OWNER

    @property
    def account(self) -> str:
        """What their limits are counted against."""
        return f"address:{self.address}" if self.is_fleeting else self.name
