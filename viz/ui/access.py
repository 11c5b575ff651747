"""Who may ask for what. Every request passes through here, Gradio's own included."""

import hashlib
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost", "::1")
OWNER = "owner"
MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUESTS_EACH, RATE_SECONDS = 1000, 10  # room for dragging a slider in the inspector

_COOKIE = "tokenhue-visitor"
_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow
# The page has no use for Gradio's queue, uploads or file server, so they stay shut.
_GRADIO_ROUTES = ("/gradio_api/startup-events", "/gradio_api/info", "/gradio_api/app_id")
_CONTENT_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"


@dataclass
class Gate:
    """With `shared` off there is one owner, on loopback. With it on, each visitor is a login or a browser."""

    app: ASGIApp
    shared: bool
    has_logins: bool
    _requests: Counter[str] = field(default_factory=Counter)  # by visitor, in this period
    _period_end: float = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)
        secret = request.cookies.get(_COOKIE) or secrets.token_urlsafe(24)
        request.state.visitor = await self._visitor(request, secret)
        if refusal := self._refusal(request):
            return await JSONResponse({"error": refusal[1]}, refusal[0])(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _CONTENT_POLICY
                headers["Referrer-Policy"] = "same-origin"
                if self.shared and not self.has_logins and _COOKIE not in request.cookies:
                    cookie = f"{_COOKIE}={secret}; Max-Age={_COOKIE_SECONDS}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        return await self.app(scope, receive, send_with_headers)

    async def _visitor(self, request: Request, secret: str) -> str | None:
        if self.has_logins:
            name = await request.app.get_current_user(request)
            return name and f"login:{name}"
        return f"browser:{hashlib.sha256(secret.encode()).hexdigest()}" if self.shared else OWNER

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, path = request.headers, request.scope["path"]
        hosts = {headers.get("host", "")}
        if self.shared:
            hosts.add(headers.get("x-forwarded-host", ""))  # a proxy, or the tunnel of --share
        elif _host_name(headers.get("host", "")) not in LOOPBACK:
            return 403, "Tokenhue answers only at localhost. To serve others, start it with --host."
        if "origin" in headers and headers["origin"].partition("://")[2] not in hosts - {""}:
            return 403, "Requests from other sites are refused."
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return 413, f"A request must state its length, which is at most {MAX_REQUEST_BYTES // 2**20} MB."
        if path.startswith("/gradio_api/") and not path.startswith(_GRADIO_ROUTES):
            return 404, "Not found."
        if not path.startswith("/tokenhue/api/"):
            return None
        if not request.state.visitor:
            return 401, "Sign in first: reload the page."
        if (
            self.shared
            and not path.endswith("/control/stop")
            and self._count(request.state.visitor) > MAX_REQUESTS_EACH
        ):
            return 429, f"The limit is {MAX_REQUESTS_EACH:,} requests in {RATE_SECONDS} seconds. Wait, and try again."
        return None

    def _count(self, visitor: str) -> int:
        if time.monotonic() >= self._period_end:
            self._requests, self._period_end = Counter(), time.monotonic() + RATE_SECONDS
        self._requests[visitor] += 1
        return self._requests[visitor]


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
