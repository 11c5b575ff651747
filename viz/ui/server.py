"""Puts the app together and serves it."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

import gradio as gr
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from viz.core.errors import InputError, StoreError
from viz.disk import data_folder
from viz.render.assets import STATIC, render
from viz.render.page import scale_styles
from viz.store.database import Database, NewerStoreError
from viz.store.library import Library
from viz.ui import chat, compare, control, conversations, documents, inspector, text, vocabulary
from viz.ui.access import LOOPBACK, OWNER, Gate
from viz.ui.jobs import Jobs
from viz.ui.layout import THEME, build_page
from viz.ui.models import Loader, Models
from viz.ui.routing import App

MAX_SAVED_BYTES_EACH = 500 * 2**20
_ROUTED = (chat, compare, control, conversations, documents, inspector, text, vocabulary)


@dataclass
class Running:
    url: str
    public_url: str | None
    app: App
    page: gr.Blocks


def start(
    names: Sequence[str],
    loader: Loader,
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    share: bool = False,
    shared: bool = False,
    logins: Sequence[tuple[str, str]] = (),
    is_remote: bool = False,
) -> Running:
    """Returns once the page can be opened. The first model loads in the background."""
    shared = shared or share or bool(logins) or host not in LOOPBACK
    _check_address(host, port or 0)
    models = Models(names, loader, only_named=shared)
    app = App(models, _open_library(MAX_SAVED_BYTES_EACH if shared else None), Jobs(models))
    page = build_page(models, is_remote=is_remote)
    _, url, public_url = page.launch(
        server_name=f"[{host}]" if ":" in host else host,
        server_port=port,
        share=share,
        auth=list(logins) or None,
        app_kwargs={
            "routes": [Mount("/tokenhue", _routes(app))],
            "middleware": [Middleware(Gate, shared=shared, has_logins=bool(logins))],
        },
        theme=THEME,
        head=render("app/head.html"),
        favicon_path=STATIC / "app" / "icon.svg",
        footer_links=[],
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        quiet=True,
        prevent_thread_lock=True,
    )
    models.request(names[0])
    return Running(url, public_url, app, page)


def _routes(app: App) -> Starlette:
    routes = Starlette(
        routes=[
            *(route for module in _ROUTED for route in module.routes),
            Route("/scales.css", lambda request: Response(scale_styles(), media_type="text/css")),
            Mount("/static", StaticFiles(directory=STATIC)),
        ]
    )
    routes.state.app = app
    return routes


def _open_library(quota: int | None) -> Library:
    library = Library(Database(data_folder() / "conversations.sqlite"), quota)
    try:
        library.search(OWNER, limit=1)
    except NewerStoreError:
        raise
    except StoreError:
        pass  # the page says so when it tries to save, and the chat goes on
    return library


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise InputError(
            f"Can't listen on {host}, port {port}: {reason.lower()}. Try another --port or --host."
        ) from None
