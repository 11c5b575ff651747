"""HTTP to the one server that the operator named: retries, stalls, and errors in plain words."""

import asyncio
import json
import os
import random
import re
import time
from collections.abc import AsyncIterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx2

from viz.backends.remote.address import Address
from viz.backends.remote.tasks import Deliver
from viz.core.errors import InputError, ModelError, first_line
from viz.readers.json_values import error_event
from viz.readers.responses.chunk import error_in

Body = dict[str, Any]
RETRIES = 2
_FIRST_WAIT, _LONGEST_WAIT, _STALL_SECONDS = 0.5, 30, 120
_LONGEST_READ, _LONGEST_QUOTE = 5000, 300  # characters of a server's message
DONE = object()  # the mark at the end of a stream

_MENDS = {
    401: "Put a valid one in TOKENHUE_API_KEY, and start again.",
    402: "Check the account's credit.",
    403: "Check --model, and what the key in TOKENHUE_API_KEY is allowed to do.",
    404: "Check --server and --model.",
    429: "Check the account's quota.",
}
_LOGPROBS_MEND = (
    "Choose a model that gives log-probabilities. "
    """Some of OpenAI's do so only with --extra-body '{"reasoning_effort": "none"}'."""
)


class RefusedError(ModelError):
    """The server answered, but not with what was asked for. `said` is its own message."""

    def __init__(self, message: str, status: int, said: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.said = said


class Connection:
    def __init__(self, address: str, extra_body: Mapping[str, Any] | None = None) -> None:
        self.address = Address(address)
        self.extra_body = _checked_extra_body({} if extra_body is None else extra_body)
        self._stall_seconds = _stall_seconds()
        self._client = httpx2.AsyncClient(
            base_url=self.address.root,
            params=self.address.query,
            headers=self.address.headers,
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=not self.address.is_this_computer,  # a proxy can't reach this computer's own servers
        )

    async def ask(self, route: str, body: Body | None = None) -> Any:
        """The answer to a POST or, with no body, a GET."""
        values: list[Any] = []
        await self.stream(route, body, values.append)
        return values[0] if values else None

    async def stream(self, route: str, body: Body | None, deliver: Deliver) -> None:
        """Calls `deliver` with each JSON value of the answer."""
        if body is not None:
            body = _merged(body, self.extra_body)
        try:
            for attempt in range(RETRIES + 1):
                refusal = await self._attempt(route, body, deliver)
                if refusal is None:
                    return
                wait = _wait_before_retry(refusal, attempt)
                if wait is None or wait > _LONGEST_WAIT or attempt == RETRIES:
                    raise RefusedError(self._explain(refusal, wait), refusal.status_code, _message(refusal))
                await asyncio.sleep(wait)
        except TimeoutError:
            raise ModelError(
                f"The server sent nothing for {self._stall_seconds:g} seconds. "
                "Try again or, if it is just slow, raise TOKENHUE_STALL_SECONDS."
            ) from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise ModelError(
                f"The server can't be reached ({self._quote(first_line(error))}). "
                "Check that it is running, and the address in --server."
            ) from None
        except httpx2.HTTPError as error:
            raise ModelError(
                f"The connection to the server broke ({self._quote(first_line(error))}). Check its log, and try again."
            ) from None

    async def _attempt(self, route: str, body: Body | None, deliver: Deliver) -> httpx2.Response | None:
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
                if message := error_in(value) or (isinstance(value, dict) and error_in(value.get("choices"))):
                    raise RefusedError(
                        f"The server reported an error: {self._quote(message)}. Check its log, and try again.", 200
                    )
                deliver(value)
                stall.reschedule(asyncio.get_running_loop().time() + self._stall_seconds)
        return None

    def _explain(self, refusal: httpx2.Response, wait: float | None) -> str:
        if refusal.is_redirect:
            return "The server redirects elsewhere, where the key isn't sent. Give --server the final address."
        status, said = refusal.status_code, self._quote(_message(refusal))
        cause, mend = "refused the request", _MENDS.get(status, "Check the settings and the length of the prompt.")
        if wait is not None:
            cause = "is busy" if status in (429, 503) else "failed"
            mend = f"Try again in {wait:.0f} seconds." if wait > _LONGEST_WAIT else "Try again in a while."
        elif status == 401:
            cause = "refused the key" if self.address.key else "needs a key"
        elif re.search(r"\blogprobs\b", said, re.IGNORECASE) and "top_logprobs" not in said:
            mend = _LOGPROBS_MEND
        return f"The server {cause} (status {status}){': ' if said else ''}{said}. {mend}"

    def _quote(self, message: str) -> str:
        hidden = self.address.hide(message[:_LONGEST_READ].encode(errors="replace").decode())
        return " ".join(hidden.split())[:_LONGEST_QUOTE].rstrip(".")


def _message(refusal: httpx2.Response) -> str:
    """The server's own words. Of a web page, they are its title."""
    try:
        return error_in(refusal.json()) or refusal.text
    except ValueError, RecursionError:
        if not refusal.text.lstrip().startswith("<"):
            return refusal.text
        title = re.search(r"<title>([^<]*)", refusal.text, re.IGNORECASE)
        return title[1] if title else ""


async def _values(answer: httpx2.Response) -> AsyncIterator[Any]:
    """One JSON value, JSON Lines, or server-sent events."""
    if answer.headers.get("content-type", "").startswith("application/json"):
        yield _json(await answer.aread())
        return
    is_error = False
    async for line in _lines(answer):
        data = line.removeprefix(b"data:").strip()
        if line.startswith(b"event:"):
            is_error = line.removeprefix(b"event:").strip() == b"error"
        elif is_error and line.startswith(b"data:"):
            yield error_event(data.decode(errors="replace"))
        elif data == b"[DONE]":
            yield DONE
        elif data and not line.startswith((b":", b"id:", b"retry:")):
            yield _json(data)


async def _lines(answer: httpx2.Response) -> AsyncIterator[bytes]:
    """httpx2's own would also split at U+2028 and the like, which a token may hold."""
    partial = b""
    async for data in answer.aiter_bytes():
        *lines, partial = (partial + data).split(b"\n")
        for line in lines:
            yield line
    yield partial


def _json(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except ValueError, RecursionError:
        raise RefusedError(
            "The server's answer isn't JSON. Check that --server is the address of its API.", 200
        ) from None


def _wait_before_retry(refusal: httpx2.Response, attempt: int) -> float | None:
    """None if waiting wouldn't help."""
    if not (refusal.status_code in (408, 429) or refusal.is_server_error) or b"insufficient_quota" in refusal.content:
        return None
    asked = refusal.headers.get("retry-after", "")
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    if date := parsedate_tz(asked):
        return max(mktime_tz(date) - time.time(), 0)
    return float(_FIRST_WAIT * 2**attempt * random.uniform(0.75, 1))


def _checked_extra_body(extra_body: Mapping[str, Any]) -> Body:
    try:
        copy: Body = json.loads(json.dumps({**extra_body}, allow_nan=False, ensure_ascii=False).encode())
    except TypeError, ValueError:
        raise InputError('The extra body must be a JSON object, such as {"reasoning_effort": "none"}.') from None
    return copy


def _merged(body: Body, extra: Body) -> Body:
    """Objects are merged, and null takes a field out."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merged(body[name], value)
        else:
            merged[name] = value
    return merged


def _stall_seconds() -> float:
    try:
        return float(os.environ.get("TOKENHUE_STALL_SECONDS") or _STALL_SECONDS)
    except ValueError:
        raise InputError("TOKENHUE_STALL_SECONDS must be a number.") from None
