"""`viz.build_app`: the whole app as Gradio Blocks."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

import gradio as gr

from viz.backends import load
from viz.backends.model import Model, Progress
from viz.core.errors import InputError, StoreError
from viz.core.model_names import DEFAULT_MODEL
from viz.disk import data_folder
from viz.render.assets import render
from viz.render.page import toolbar
from viz.store.database import Database, NewerStoreError
from viz.store.library import Library
from viz.ui import api, limits
from viz.ui.blocks import TokenhueBlocks
from viz.ui.models import Models
from viz.ui.page import Page, script
from viz.ui.panels import Panels
from viz.ui.parts import plain_html
from viz.ui.services import Services
from viz.ui.tabs.chat import ChatTab
from viz.ui.tabs.compare import CompareTab
from viz.ui.tabs.text import TextTab
from viz.ui.tabs.vocabulary import VocabularyTab
from viz.ui.visitors import OWNER
from viz.ui.why import add_questions
lazy from viz.backends.remote.discovery import model_names

TABS = {"Chat": ChatTab, "Text": TextTab, "Compare": CompareTab, "Vocabulary": VocabularyTab}
SUGGESTED_MODELS = (
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "Qwen/Qwen3-0.6B",
    "openai-community/gpt2",
)

Named = str | PathLike[str] | Model


def build_app(
    model: Named | Sequence[Named] | None = None,
    *,
    shared: bool | None = None,
    server: str | None = None,
    revision: str | None = None,
    **options: Any,
) -> TokenhueBlocks:
    """The app, for `launch()` or `gr.mount_gradio_app`. The first model starts to load when the app is served.

    `model` is a hub id, a folder or a loaded model, or a list of them to offer. `revision` is the first one's. Other
    options are those of `viz.load`. Unless it is launched on loopback the app is `shared`: each visitor has their own
    conversations, and only these models.
    """
    given = [model] if isinstance(model, str | PathLike | Model) else list(model or _default_models(server))
    loaded = {one.name: one for one in given if isinstance(one, Model)}
    names = [one.name if isinstance(one, Model) else fspath(one) for one in given]

    def loader(name: str, progress: Progress, dtype: str | None = None) -> Model:
        pinned = revision if name == names[0] else None
        if dtype and name in loaded:  # the files of that name may hold other weights
            raise InputError(f"{name} was given to the app already loaded, so its arithmetic can't be changed.")
        if dtype:
            return load(name, dtype=dtype, device=options.get("device", "auto"), revision=pinned, progress=progress)
        return loaded.get(name) or load(name, server=server, revision=pinned, progress=progress, **options)

    services = Services(Models(names, loader, () if server else SUGGESTED_MODELS, server), _open_library())
    blocks = TokenhueBlocks(services, shared=shared)
    with blocks:
        _lay_out(Page(services), blocks)
        api.add_endpoints(services)
    blocks.is_built = True
    return blocks


def _lay_out(page: Page, blocks: gr.Blocks) -> None:
    with gr.Row(elem_id="top"):
        plain_html("logo", render("app/logo.html"))
        page.status.render()  # type: ignore[no-untyped-call]
        new_chat = gr.Button("New chat", elem_id="new-chat")
        for name in ("Chats", "Settings"):
            gr.Button(name, elem_id=f"{name.lower()}-button").click(None, js=script("togglePanel", name.lower()))
    panels = Panels(page, new_chat)
    plain_html("toolbar", render("app/toolbar.html", toolbar=toolbar(in_app=True)))
    with gr.Tabs(elem_id="tabs") as tabs:
        for title, build in TABS.items():
            with gr.Tab(title, id=title.lower(), elem_id=title.lower()) as tab:
                build(page, panels)
            tab.select(None, js=script("tabShown", title.lower()))
    page.status.action("show_tab")(None, None, tabs, js=script("wantedTab"))
    add_questions(page)
    panels.connect()
    _remember_fields(page, blocks)


def _remember_fields(page: Page, blocks: gr.Blocks) -> None:
    def names(fields: list[Any]) -> list[str]:
        return [field.elem_id for field in fields]

    fields: list[Any] = page.remembered
    boxes = [field for field in fields if isinstance(field, gr.Textbox)]
    others = [field for field in fields if field not in boxes]
    # An event takes longer for each of its inputs, so a box has its own, which is raised by every key.
    for group in [others, *([box] for box in boxes)]:
        gr.on([field.change for field in group], None, group, js=script("remember", names(group)))
    recalled = blocks.load(None, fields, fields, js=script("recall", names(fields), page.services.models.names))
    recalled.then(None, js=script("loaded"))


def _default_models(server: str | None) -> list[str]:
    if server is None:
        return [DEFAULT_MODEL]
    return model_names(server)


def _open_library() -> Library:
    library = Library(Database(data_folder() / "conversations.sqlite"), limits.MAX_SAVED_BYTES_EACH)
    try:
        library.search(OWNER, limit=1)
    except NewerStoreError:
        raise
    except StoreError:
        pass  # the page says so when it tries to save, and the chat goes on
    return library
