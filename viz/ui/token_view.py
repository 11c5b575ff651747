"""`viz.TokenView`, the Gradio component."""

import json
from abc import ABCMeta
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

import gradio as gr
from gradio.component_meta import ComponentMeta, updateable
from gradio.context import Context
from gradio.events import Dependency, EventListener
from markupsafe import Markup

from viz.analysis.audit.results import remarks_for
from viz.core.comparison import Comparison
from viz.core.errors import InputError
from viz.core.reply import Stream
from viz.core.trace import Trace
from viz.render import page
from viz.render.assets import STATIC, bundle, render, styles
from viz.render.body import LiveBody
from viz.render.comparison import side_by_side
from viz.render.passage import labelled_passage, open_passage, passage
from viz.render.spans import Spans
from viz.ui.patches import Announce, Log, Replace, Tokens

Value = Trace | Iterable[Trace] | Comparison | Stream | Log | str | None
Listener = Callable[..., Dependency]

_growing: WeakKeyDictionary[object, tuple[LiveBody, Log]] = WeakKeyDictionary()


class _PassesAsHTML(ComponentMeta):
    """A Chatbot finds a component by its class's name. Gradio's own metaclass would also write a .pyi file here."""

    def __new__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> Any:
        return ABCMeta.__new__(cls, "HTML", bases, attributes)


class TokenView(gr.HTML, metaclass=_PassesAsHTML):
    """Coloured tokens with their dropdown: a trace, a list of them, a comparison, or a stream's growing trace.

    `select` is raised by a click on a token, and `branch` by a click on a row of its dropdown. Their data have
    `trace` (its place in the list), `index` and `value` (the token's label); `branch` adds the `row`, which is a place
    in `token.listed`.

    `toolbar` is True, False, or the CSS selector of one to share. Other arguments are those of `gr.HTML`.
    """

    @updateable  # type: ignore[untyped-decorator]
    def __init__(self, value: Value = None, *, toolbar: bool | str = True, markdown: bool = True, **options: Any):
        self.toolbar, self.markdown = toolbar, markdown
        self._blocks = Context.root_block
        fixed: dict[str, Any] = {
            "html_template": _frame(has_toolbar=toolbar is True),
            "js_on_load": (STATIC / "component" / "boot.js").read_text(encoding="utf-8"),
            "apply_default_css": False,
            "toolbar_selector": toolbar if isinstance(toolbar, str) else None,
        }
        options.setdefault("head", head())
        super().__init__(value, **options | fixed)

    @property
    def branch(self) -> Listener:
        return self.action("branch")

    def action(self, name: str) -> Listener:
        """The event that a button with this `data-action` raises."""
        return MethodType(EventListener(event_name=name).listener, self)

    def get_config(self) -> dict[str, Any]:  # type: ignore[override]
        """The dropdown offers only what something listens for."""
        functions = self._blocks.fns.values() if self._blocks else ()
        events = {event for function in functions for block, event in function.targets if block == self._id}
        config = super().get_config()
        return config | {"props": config["props"] | {"events": sorted(events)}}

    def postprocess(self, value: Value) -> str:
        if isinstance(value, Stream):
            value = value.trace
        if isinstance(value, str):
            return _checked_log(value)
        if isinstance(value, Trace) and value.growth:
            return self._grown(value).value()
        return (value if isinstance(value, Log) else self._whole(value)).value()

    def _grown(self, trace: Trace) -> Log:
        if trace.growth not in _growing:
            body = LiveBody(Spans(remarks=remarks_for(trace.revision)), markdown=self.markdown)
            _growing[trace.growth] = body, Log(Replace(open_passage("0")))
        body, log = _growing[trace.growth]
        if update := body.update(trace.tokens, trace):
            log.add(Tokens({"0": update}))
        return log

    def _whole(self, value: Trace | Iterable[Trace] | Comparison | None) -> Log:
        if isinstance(value, Comparison):
            return Log(Replace(side_by_side(value, ("0", "1"), remarks=remarks_for)))
        if isinstance(value, Trace):
            html = passage(value, "0", markdown=self.markdown and bool(value.sampling), remarks=remarks_for)
            return Log(Replace(html), Announce({"message": value.as_message()}))
        traces = list(value or ()) if isinstance(value, Iterable | None) else [value]
        if not all(isinstance(trace, Trace) for trace in traces):
            raise InputError("A TokenView shows a trace, a list of traces, a comparison or a stream.")
        passages = (labelled_passage(trace, str(place), remarks=remarks_for) for place, trace in enumerate(traces))
        return Log(Replace(Markup().join(passages)))

    @staticmethod
    def messages(history: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """A `gr.ChatInterface`'s history as a prompt. A reply that was stopped before its end is left out."""
        messages = []
        for turn in history:
            for part in turn["content"]:
                if part["type"] == "text":
                    messages.append({"role": turn["role"], "content": part["text"]})
                elif part["type"] == "component":
                    last = json.loads(part["value"].rstrip("\n").rpartition("\n")[2])
                    if last.get("type") == "announce":
                        messages.append(last["data"]["message"])
        return messages


def _checked_log(value: str) -> str:
    """Gradio hands a view's value back to it at times. Other text must never be taken for HTML."""
    if value and not value.startswith('{"log": '):
        raise InputError("A TokenView shows traces, not text. Get one with model.score(text).")
    return value


@cache
def _frame(*, has_toolbar: bool) -> str:
    return str(render("component/frame.html", toolbar=page.toolbar() if has_toolbar else ""))


@cache
def head(script: str = "component/view.js", *more_styles: str) -> str:
    """What every view needs. The app carries it once, along with its own script and styles."""
    all_styles = page.viewer_styles() + styles("component/view.css", *more_styles)
    return str(render("component/head.html", script=bundle(script), styles=all_styles))
