"""Where a server is, and the key that goes there."""

import os
import re
from ipaddress import ip_address

import httpx2

from viz.core.errors import InputError

_OPENAI = "https://api.openai.com/v1"


class Address:
    """Routes start from `root`; those of OpenAI's API, from `api` below it."""

    def __init__(self, text: str) -> None:
        url = _checked_url(text)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self.host = url.host
        self.root = url.copy_with(path=path.removesuffix("/v1") + "/", query=None)
        self.api = "v1/" if not path or path.endswith("/v1") else ""
        self.query = url.params
        deployment = re.search(r"/deployments/([^/]+)$", path)
        self.deployment = deployment[1] if deployment else None  # Azure names the model in the address
        self.key = _key_for(url)

    @property
    def headers(self) -> dict[str, str]:
        if not self.key:
            return {}
        bearer = {"Authorization": f"Bearer {self.key}"}
        return bearer | {"api-key": self.key} if self.deployment else bearer

    def is_under(self, *domains: str) -> bool:
        return any(self.host == domain or self.host.endswith(f".{domain}") for domain in domains)

    @property
    def is_this_computer(self) -> bool:
        try:
            address = ip_address(self.host)
        except ValueError:
            return self.is_under("localhost")
        return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address

    def hide(self, message: str) -> str:
        """The message without the address, or any word with a part of the key: refusals often quote its ends."""
        key = self.key
        if key:
            parts = {key[:6], key[-4:], *(key[start : start + 8] for start in range(len(key) - 7))}
            words = message.replace(key, "[key]").split()
            message = " ".join("[key]" if any(part in word for part in parts) else word for word in words)
        return re.sub(rf"\b{re.escape(self.host)}(:\d+)?\b", "[server]", message)


def _checked_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        is_valid = url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) <= 65535
    except httpx2.InvalidURL, UnicodeError:
        is_valid = False
    if not is_valid:
        raise InputError("The server's address must look like http://localhost:8080.")
    if url.userinfo or set(url.params) - {"api-version"}:
        raise InputError(
            "The server's address can't hold a login, or any query but api-version. Put the key in TOKENHUE_API_KEY."
        )
    return url


def _key_for(url: httpx2.URL) -> str:
    key = os.environ.get("TOKENHUE_API_KEY", "")
    meant_for = httpx2.URL(os.environ.get("OPENAI_BASE_URL") or _OPENAI)
    if not key and (url.scheme, url.host, url.port) == (meant_for.scheme, meant_for.host, meant_for.port):
        key = os.environ.get("OPENAI_API_KEY", "")
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("The API key holds a character that no key has. Copy it again.")
    return key
