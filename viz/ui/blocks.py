"""Blocks that bring their own gate, theme and queue settings, however they are started.

`launch` and `gr.mount_gradio_app` both take these as arguments, and a caller who forgot one would serve the owner's
chats to everybody. So this reaches into Gradio's insides, and tests of both ways of starting cover it.
"""

import os
from typing import Any

import gradio as gr
from gradio.routes import App

from viz.render.assets import STATIC
from viz.ui import token_view
from viz.ui.access import LOOPBACK, Gate
from viz.ui.limits import MAX_EVENTS
from viz.ui.services import Services
from viz.ui.theme import THEME

_STYLES = ("app/shell.css", "app/panels.css", "app/chat.css", "app/tabs.css")
_SESSIONS_KEPT = 32


class TokenhueBlocks(gr.Blocks):
    theme: Any
    head: Any
    is_built = False  # Gradio makes throwaway servers while Blocks are being built

    def __init__(self, services: Services, *, shared: bool | None) -> None:
        self.services, self._shared = services, shared
        self.server_name = ""
        super().__init__(title="Tokenhue", analytics_enabled=False, fill_width=True)

    @property
    def is_shared(self) -> bool:
        """Only an app that is known to be alone on loopback has an owner."""
        if self._shared or self.auth or self.share:
            return True
        if self.custom_mount_path is not None or self.root_path:  # a proxy may make everyone look local
            return self._shared is None
        return self.server_name.strip("[]") not in LOOPBACK

    def launch(self, *arguments: Any, **options: Any) -> Any:
        _exempt_from_proxy(options.get("server_name") or os.environ.get("GRADIO_SERVER_NAME", ""))
        # Gradio's Node front end and static workers would answer requests that never pass the gate.
        options["num_workers"] = 0
        return super().launch(*arguments, **options)

    def _resolve_ssr_mode(self, *arguments: Any, **options: Any) -> bool:
        return False

    def run_startup_events(self) -> None:
        super().run_startup_events()  # type: ignore[no-untyped-call]
        self.services.models.request(self.services.models.names[0])

    def prepare(self, app: Any) -> None:
        app.add_middleware(Gate, blocks=self)
        app.uploaded_file_dir = str(self.services.files.folder)
        app.favicon_path = STATIC / "app" / "icon.svg"
        self.theme, self.footer_links, self.pwa = THEME, [], False
        self.auth_message: str = getattr(self, "auth_message", None) or "<b>Tokenhue</b> shows how sure a model was."
        self.run_history = False  # it would copy every prompt and reply into the browser's storage
        self._set_html_css_theme_variables()  # type: ignore[no-untyped-call]
        head = token_view.head("app/main.js", *_STYLES)
        self.head = head + (self.head or "").removeprefix(head)
        # Gradio keeps a copy of the config for each of 10,000 sessions. Nothing here needs one beyond its event.
        app.state_holder.capacity = _SESSIONS_KEPT
        self.max_threads = self._queue.max_thread_count = MAX_EVENTS + 32  # with room to spare for Stop
        # Polling each millisecond, and a pandas summary after each event, would take their time from the model.
        self._queue.sleep_when_free, self._queue.progress_update_sleep_when_free = 0.01, 0.1
        self._queue.ANAYLTICS_CACHE_FREQUENCY = 2**62
        self._queue.ANALYTICS_MAX_EVENTS = 1
        for function in self.fns.values():
            if function.trigger_after is not None:
                function.targets = []  # while it loads, the page would search all components for a target that is None
        self.config = self.get_config_file()


def _exempt_from_proxy(host: str) -> None:
    """Gradio checks on itself over HTTP as it starts, and would do so through HTTP_PROXY."""
    listed = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")).split(",")
    os.environ["no_proxy"] = ",".join(dict.fromkeys(filter(None, [*listed, *LOOPBACK, host.strip("[]")])))


def _configure_app(app: App, blocks: gr.Blocks, configure: Any = App.configure_app) -> None:
    configure(app, blocks)
    if isinstance(blocks, TokenhueBlocks) and blocks.is_built:
        blocks.prepare(app)


# The one call that both ways of starting make with the Blocks and the server's app in hand. Other Blocks are untouched.
App.configure_app = _configure_app  # type: ignore[method-assign,assignment]
