"""`tokenhue serve`"""

import os
import socket
import time
from contextlib import suppress
from typing import Annotated

from typer import Option

import viz
from viz.cli.options import DEFAULT_MODEL, Device, Dtype, ExtraBody, Revision, Server, parse_extra_body
from viz.cli.stopping import stoppable


def serve(
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="A hub id, a folder or a GGUF file. Repeat it for several.", show_default=DEFAULT_MODEL
        ),
    ] = None,
    server: Server = None,
    host: Annotated[
        str, Option(envvar="GRADIO_SERVER_NAME", help="The address to listen on. Any but loopback turns --shared on.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=1, max=65535, envvar="GRADIO_SERVER_PORT", show_default="the first free one from 7860")
    ] = None,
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
    extra_body: ExtraBody = None,
) -> None:
    """Start the web app."""
    # After the abrupt exit below, Python's resource tracker removes numba's and tqdm's locks. It need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    logins = [(name, password) for name, _, password in (login.partition(":") for login in auth or ())]
    if not all(name and password for name, password in logins):
        raise viz.InputError("--auth takes NAME:PASSWORD.")
    _check_address(host, port or 0)
    options = {"device": device, "dtype": dtype, "extra_body": parse_extra_body(extra_body)}
    demo = viz.build_app(model, shared=shared or None, server=server, revision=revision, **options)
    os.environ.pop("GRADIO_DEBUG", None)  # it makes Gradio keep this thread, which has replies to save at the end
    _, url, public_url = demo.launch(
        server_name=f"[{host}]" if ":" in host else host,
        server_port=port,
        share=share,
        auth=logins or None,
        quiet=True,
        prevent_thread_lock=True,
    )
    with stoppable():
        with suppress(KeyboardInterrupt):
            print(f"Tokenhue is running at {' and '.join(filter(None, [url, public_url]))}", flush=True)
            while True:
                time.sleep(3600)  # on Windows, Ctrl+C can end a sleep but not a wait for an event
        try:
            demo.services.close()
        finally:
            os._exit(0)  # an orderly exit aborts if another thread is still loading a model


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise viz.InputError(
            f"Can't listen on {host}, port {port}: {reason.lower()}. Try another --port or --host."
        ) from None
