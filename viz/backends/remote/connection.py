"""HTTP to the one server that the operator named: its key, retries, stalls, and errors in plain words."""

import asyncio
import json
import os
import random
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from ipaddress import ip_address
from typing import Any

import httpx

from viz.core.errors import InputError, ModelError, first_line
from viz.readers.responses.chunks import error_in

RETRIES = 2
_FIRST_WAIT, _LONGEST_WAIT, _STALL_SECONDS = 0.5, 30, 120
_OPENAI = "https://api.openai.com/v1"
DONE = object()  # the mark at the end of a stream


class RefusedError(ModelError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Requests run here because a task can be cancelled at any moment, which closes its connection."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True, name="tokenhue-http").start()
    return loop


class Connection:
    """Routes start from the server's root; those of OpenAI's API, from `api`."""

    def __init__(self, address: str) -> None:
        url = _checked_url(address)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        self.api = f"{path.rpartition('/')[2]}/" if path.endswith("/v1") else "" if path else "v1/"
        self.is_openai = url.host == httpx.URL(_OPENAI).host
        self._key = _key_for(url)
        self._stall_seconds = _stall_seconds()
        self._client = httpx.AsyncClient(
            base_url=url.copy_with(path=path.removesuffix("/v1") + "/"),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=not _is_loopback(url.host),  # a proxy can't reach this computer's own servers
        )

    def ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        """The answer to a POST or, with no body, a GET."""
        values: list[Any] = []
        request = self.stream(route, body, values.append)
        try:
            request.result()
        finally:
            request.cancel()
        return values[0] if values else None

    def stream(self, route: str, body: dict[str, Any] | None, deliver: Callable[[Any], None]) -> Future[None]:
        """Calls `deliver`, from another thread, with each JSON value of the answer."""
        return asyncio.run_coroutine_threadsafe(self._request(route, body, deliver), _loop())

    async def _request(self, route: str, body: dict[str, Any] | None, deliver: Callable[[Any], None]) -> None:
        try:
            for attempt in range(RETRIES + 1):
                refusal = await self._attempt(route, body, deliver)
                if refusal is None:
                    return
                wait = _wait_before_retry(refusal, attempt)
                if wait is None or wait > _LONGEST_WAIT or attempt == RETRIES:
                    raise RefusedError(self._explain(refusal, wait), refusal.status_code)
                await asyncio.sleep(wait)
        except TimeoutError:
            raise ModelError(
                f"The server sent nothing for {self._stall_seconds:g} seconds. "
                "Try again or, if it is just slow, raise TOKENHUE_STALL_SECONDS."
            ) from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise ModelError(
                f"The server can't be reached ({self._quote(first_line(error))}). "
                "Check that it is running, and the address in --server."
            ) from None
        except httpx.HTTPError as error:
            raise ModelError(
                f"The connection to the server broke ({self._quote(first_line(error))}). Check its log, and try again."
            ) from None

    async def _attempt(
        self, route: str, body: dict[str, Any] | None, deliver: Callable[[Any], None]
    ) -> httpx.Response | None:
        """Returns the response if it is a refusal."""
        method = "GET" if body is None else "POST"
        async with (
            asyncio.timeout(self._stall_seconds) as stall,
            self._client.stream(method, route, json=body) as answer,
        ):
            if not answer.is_success:
                await answer.aread()
                return answer
            async for value in _values(answer):
                if message := error_in(value):
                    raise ModelError(
                        f"The server reported an error: {self._quote(message)}. Check its log, and try again."
                    )
                deliver(value)
                stall.reschedule(_loop().time() + self._stall_seconds)
        return None

    def _explain(self, refusal: httpx.Response, wait: float | None) -> str:
        status = refusal.status_code
        if status in (401, 403):  # the body may repeat a part of the key
            cause = "refused the key" if self._key else "needs a key"
            return f"The server {cause} (status {status}). Put a valid one in TOKENHUE_API_KEY, and start again."
        try:
            said = f": {self._quote(error_in(refusal.json()) or refusal.text)}"
        except ValueError:
            said = ""
        if wait is not None:
            mend = f"Try again in {wait:.0f} seconds." if wait > _LONGEST_WAIT else "Try again in a while."
            return f"The server {'is busy' if status in (429, 503) else 'failed'} (status {status}){said}. {mend}"
        mends = {
            404: "Check --server and --model.",
            402: "Check the account's credit.",
            429: "Check the account's quota.",
        }
        if refusal.is_redirect:
            return "The server redirects elsewhere, where the key isn't sent. Give --server the final address."
        mend = mends.get(status, "Check the settings and the length of the prompt.")
        return f"The server refused the request (status {status}){said}. {mend}"

    def _quote(self, message: str) -> str:
        hidden = message.replace(self._key, "[key]") if self._key else message
        return " ".join(hidden.encode(errors="replace").decode().split())[:300].rstrip(".")


async def _values(answer: httpx.Response) -> AsyncIterator[Any]:
    """One JSON value, JSON Lines, or server-sent events."""
    if answer.headers.get("content-type", "").startswith("application/json"):
        yield _json(await answer.aread())
        return
    async for line in _lines(answer):
        data = line.removeprefix(b"data:").strip()
        if data == b"[DONE]":
            yield DONE
        elif data and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            yield _json(data)


async def _lines(answer: httpx.Response) -> AsyncIterator[bytes]:
    """httpx's own would also split at U+2028 and the like, which a token may hold."""
    partial = b""
    async for data in answer.aiter_bytes():
        *lines, partial = (partial + data).split(b"\n")
        for line in lines:
            yield line
    yield partial


def _json(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise RefusedError(
            "The server's answer isn't JSON. Check that --server is the address of its API.", 200
        ) from None


def _wait_before_retry(refusal: httpx.Response, attempt: int) -> float | None:
    """None if waiting wouldn't help."""
    if not (refusal.status_code in (408, 429) or refusal.is_server_error) or b"insufficient_quota" in refusal.content:
        return None
    asked = refusal.headers.get("retry-after", "")
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    if date := parsedate_tz(asked):
        return max(mktime_tz(date) - time.time(), 0)
    return float(_FIRST_WAIT * 2**attempt * random.uniform(0.75, 1))


def _checked_url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError("The server's address must look like http://localhost:8080.")
    if url.userinfo or url.query:
        raise InputError("The server's address can't hold a login or a query. Put the key in TOKENHUE_API_KEY.")
    return url


def _key_for(url: httpx.URL) -> str:
    key = os.environ.get("TOKENHUE_API_KEY", "")
    meant_for = httpx.URL(os.environ.get("OPENAI_BASE_URL") or _OPENAI)
    if not key and (url.scheme, url.host, url.port) == (meant_for.scheme, meant_for.host, meant_for.port):
        key = os.environ.get("OPENAI_API_KEY", "")
    key = key.strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("The API key holds a character that no key has. Copy it again.")
    return key


def _stall_seconds() -> float:
    try:
        return float(os.environ.get("TOKENHUE_STALL_SECONDS") or _STALL_SECONDS)
    except ValueError:
        raise InputError("TOKENHUE_STALL_SECONDS must be a number.") from None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
