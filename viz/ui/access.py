"""Who may ask for what. Every request to the app passes through here, and a route that isn't listed is shut."""

import json
import re
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from gradio_client.utils import is_file_obj, traverse
from starlette._utils import get_route_path
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from viz.ui import limits
from viz.ui.visitors import OWNER, Visitor, digest
lazy from viz.ui.blocks import TokenhueBlocks

LOOPBACK = ("127.0.0.1", "localhost", "::1")
STOP = "stop"  # the name of the event that passes the rate limit

_PUBLIC = re.compile(
    r"/?|/(assets|static|svelte)/.*|/(theme\.css|favicon\.ico|login/?|logout)|/gradio_api/(startup-events|app_id)"
)
_FOR_VISITORS = re.compile(
    r"/config/?|/gradio_api/(info/?|queue/join|queue/data|cancel|reset|upload|upload_progress|heartbeat/[^/]+|file=.+)"
)
_FORWARDED = ("x-forwarded-for", "x-forwarded-host", "forwarded", "via", "x-real-ip")
# The second works inside another site's frame, where the first isn't sent. There it names another visitor.
_COOKIES = {"tokenhue-visitor": "SameSite=Lax", "tokenhue-framed": "SameSite=None; Secure; Partitioned"}
_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow


@dataclass
class Gate:
    app: ASGIApp
    blocks: TokenhueBlocks
    _requests: Counter[str] = field(default_factory=Counter)  # by account, in this period
    _period_end: float = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        request, path = Request(scope, receive), get_route_path(scope)
        try:
            self._check_source(request)
            self._check_size(request, path)
            if not _PUBLIC.fullmatch(path):
                if not _FOR_VISITORS.fullmatch(path):
                    raise HTTPException(404, "Not found.")
                receive, send = await self._admit(request, path, send)
        except HTTPException as refusal:
            # The page shows `error`, and gradio_client `detail`.
            response = JSONResponse(dict.fromkeys(("error", "detail"), refusal.detail), refusal.status_code)
            return await response(scope, receive, send)
        return await self.app(scope, receive, self._adding_headers(request, path, send))

    def _is_shared(self, request: Request) -> bool:
        return self.blocks.is_shared or _has_logins(request)

    def _check_source(self, request: Request) -> None:
        headers = request.headers
        hosts = {headers.get("host", "")}
        if self._is_shared(request):
            hosts.add(headers.get("x-forwarded-host", ""))  # a proxy, or the tunnel of --share
        elif any(name in headers for name in _FORWARDED):
            raise HTTPException(403, "This came through a proxy. To serve others, start Tokenhue with --shared.")
        elif _host_name(headers.get("host", "")) not in LOOPBACK or not _address(request).startswith(("127.", "::1")):
            raise HTTPException(403, "Tokenhue answers only at localhost. To serve others, use --host or --shared.")
        if "origin" in headers and headers["origin"].partition("://")[2] not in hosts - {""}:
            raise HTTPException(403, "Requests from other sites are refused.")

    def _check_size(self, request: Request, path: str) -> None:
        limit = limits.MAX_REQUEST_BYTES
        if path == "/gradio_api/upload":
            limit = limits.MAX_OPENED_BYTES_SHARED if self._is_shared(request) else limits.MAX_OPENED_BYTES
        envelope = 2**12  # the file's name, and the marks around it
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > limit + envelope:
            raise HTTPException(413, f"A request must state its length, and the limit is {limit // limits.MB} MB.")

    async def _visitor(self, request: Request, session: str = "") -> Visitor:
        if _has_logins(request):
            if login := await request.app.get_current_user(request):
                return Visitor(f"login:{login}", login=login)
            raise HTTPException(401, "Sign in first: reload the page.")
        if not self._is_shared(request):
            return Visitor(OWNER)
        address = _address(request)
        if cookie := _cookie(request):
            return Visitor(f"browser:{digest(cookie)}", address)
        return Visitor(f"session:{digest(address, session or secrets.token_hex(8))}", address, is_fleeting=True)

    async def _admit(self, request: Request, path: str, send: Send) -> tuple[Receive, Send]:
        """Gradio serves a session to whoever names it, and a file to whoever has its path. Here each has an owner."""
        visitor, scope, route = await self._visitor(request), request.scope, path.removeprefix("/gradio_api/")
        files = self.blocks.services.files
        if route in ("queue/join", "cancel"):
            return await self._admit_event(request), send
        if route == "queue/data":
            session = await self._own_session(request, request.query_params.get("session_hash", ""))
            if session not in self.blocks._queue.pending_messages_per_session:
                raise HTTPException(404, "There is no such session.")
            scope["query_string"] = urlencode({"session_hash": session}).encode()
        elif route.startswith("heartbeat/"):
            start, _, session = scope["path"].rpartition("/")
            scope["path"] = f"{start}/{await self._own_session(request, session)}"
        elif route.startswith("file=") and not files.holds(visitor, route.removeprefix("file=")):
            raise HTTPException(404, "There is no such file.")
        elif route == "upload":
            self._count(visitor)

            async def granting(message: Message) -> None:
                if message["type"] == "http.response.body" and message["body"].startswith(b"["):
                    for uploaded in json.loads(message["body"]):
                        files.grant(visitor, uploaded)
                await send(message)

            return request.receive, granting
        return request.receive, send

    async def _own_session(self, request: Request, session: str) -> str:
        """The name by which Gradio knows this visitor's session. Nobody else's requests can lead to it."""
        request.state.visitor = await self._visitor(request, session)
        return digest(request.state.visitor.name, session)

    async def _admit_event(self, request: Request) -> Receive:
        try:
            body = await request.json()
            body["session_hash"] = await self._own_session(request, str(body["session_hash"]))
            function = self.blocks.fns[body["fn_index"]]
        except ValueError, KeyError, TypeError, RecursionError:
            raise HTTPException(400, "This request makes no sense. Reload the page.") from None
        visitor = request.state.visitor
        if not (function.api_name or "").startswith(STOP):
            self._count(visitor)
        event = self.blocks._queue.event_ids_to_events.get(str(body.get("event_id")))
        if event and event.session_hash != body["session_hash"]:
            raise HTTPException(404, "There is no such event.")

        def check_file(file: dict[str, Any]) -> None:  # Gradio would also fetch one that is given as a URL
            if not self.blocks.services.files.holds(visitor, str(file["path"])):
                raise HTTPException(403, "That file is no longer here. Upload it again.")

        traverse(body.get("data"), check_file, is_file_obj)
        pending: list[Message] = [{"type": "http.request", "body": json.dumps(body).encode()}]

        async def receive() -> Message:
            return pending.pop() if pending else await request.receive()

        return receive

    def _count(self, visitor: Visitor) -> None:
        if time.monotonic() >= self._period_end:
            self._requests, self._period_end = Counter(), time.monotonic() + limits.RATE_SECONDS
        self._requests[visitor.account] += 1
        if not visitor.is_owner and self._requests[visitor.account] > limits.MAX_REQUESTS_EACH:
            rate = f"{limits.MAX_REQUESTS_EACH:,} requests in {limits.RATE_SECONDS} seconds"
            raise HTTPException(429, f"The limit is {rate}. Wait, and try again.")

    def _adding_headers(self, request: Request, path: str, send: Send) -> Send:
        is_open_to_all = self._is_shared(request) and not _has_logins(request)
        # In a stranger's frame, a browser with no login is a new visitor, who has nothing to be tricked out of.
        ancestors = "*" if is_open_to_all else "'self' https://huggingface.co" if self.blocks.space_id else "'self'"
        # A page behind Gradio's tunnel gets its scripts from Gradio's host.
        tunnel = " https://gradio.s3-us-west-2.amazonaws.com" if self.blocks.share else ""
        policy = f"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:{tunnel}; frame-ancestors {ancestors}"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update({"Content-Security-Policy": policy, "Referrer-Policy": "same-origin"})
                headers["X-Accel-Buffering"] = "no"  # or nginx would hold a stream back
                if path.startswith("/assets/") and message["status"] == 200:  # their names change with their content
                    headers["Cache-Control"] = "max-age=31536000, immutable"
                if is_open_to_all and path.rstrip("/") in ("", "/config") and not _cookie(request):
                    value = f"{secrets.token_urlsafe(24)}; Max-Age={_COOKIE_SECONDS}; Path=/; HttpOnly"
                    for name, attributes in _COOKIES.items():
                        headers.append("Set-Cookie", f"{name}={value}; {attributes}")
            await send(message)

        return send_with_headers


def _has_logins(request: Request) -> bool:
    return request.app.auth is not None or request.app.auth_dependency is not None


def _cookie(request: Request) -> str | None:
    return next(filter(None, map(request.cookies.get, _COOKIES)), None)


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
