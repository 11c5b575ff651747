"""`tokenhue serve`"""

import os
import signal
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Option

import viz
from viz.cli.options import DEFAULT_MODEL, Device, Dtype, Revision, Server

if TYPE_CHECKING:
    from viz.backends.model import Model, Progress


def serve(
    model: Annotated[
        list[str] | None, Option(help="A hub id or a folder. Repeat it to offer several.", show_default=DEFAULT_MODEL)
    ] = None,
    server: Server = None,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback turns --shared on.")] = "127.0.0.1",
    port: Annotated[int | None, Option(min=1, max=65535, show_default="the first free one from 7860")] = None,
    shared: Annotated[
        bool, Option("--shared", help="Give each visitor their own conversations, and only the named models.")
    ] = False,
    share: Annotated[bool, Option("--share", help="Open a public link through Gradio. Turns --shared on.")] = False,
    auth: Annotated[
        list[str] | None,
        Option(metavar="NAME:PASSWORD", envvar="TOKENHUE_AUTH", help="Require a login. Repeat it for each person."),
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    revision: Revision = None,
) -> None:
    """Start the web app."""
    names = model or _default_names(server)
    logins = [(name, password) for name, _, password in (login.partition(":") for login in auth or ())]
    if not all(name and password for name, password in logins):
        raise viz.InputError("--auth takes NAME:PASSWORD.")

    def load(name: str, progress: "Progress") -> "Model":
        pinned = revision if name == names[0] else None
        return viz.load(name, server=server, device=device, dtype=dtype, revision=pinned, progress=progress)

    from viz.ui.server import start

    running = start(
        names, load, host=host, port=port, share=share, shared=shared, logins=logins, is_remote=bool(server)
    )
    print(f"Tokenhue is running at {' and '.join(filter(None, [running.url, running.public_url]))}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
    running.app.jobs.stop_all()
    running.app.library.flush()
    os._exit(0)  # an orderly exit aborts if another thread is still loading a model


def _default_names(server: str | None) -> list[str]:
    if server is None:
        return [DEFAULT_MODEL]
    from viz.backends.remote.discovery import model_names

    return model_names(server)
