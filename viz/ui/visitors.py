"""Who is asking."""

import hashlib
from dataclasses import dataclass

OWNER = "owner"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class Visitor:
    name: str  # whose conversations and results they reach
    account: str  # what their limits are counted against
    address: str | None = None  # of someone with no login, who can make up new accounts at will
    login: str | None = None

    @property
    def is_owner(self) -> bool:
        return self.name == OWNER

    @staticmethod
    def owner() -> Visitor:
        return Visitor(OWNER, OWNER)

    @staticmethod
    def signed_in(login: str) -> Visitor:
        return Visitor(f"login:{login}", f"login:{login}", login=login)

    @staticmethod
    def browser(cookie: str, address: str) -> Visitor:
        return Visitor(f"browser:{digest(cookie)}", f"browser:{digest(cookie)}", address)

    @staticmethod
    def without_cookie(session: str, address: str) -> Visitor:
        """Lasts as long as its Gradio session. All of them at one address share one visitor's limits."""
        return Visitor(f"session:{digest(address, session)}", f"address:{address}", address)
