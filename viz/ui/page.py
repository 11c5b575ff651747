"""What the tabs and panels are built with: the parts that they share, and the way a handler becomes a Gradio event."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_type_hints

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component
from pydantic import BaseModel, ValidationError

from viz.core.errors import InputError
from viz.render.assets import render
from viz.ui.access import STOP
from viz.ui.job import Job, ModelNeeded, PageState, Showing, Stopped, errors_as_messages, visitor_ticket
from viz.ui.parts import view
from viz.ui.patches import Fill
from viz.ui.services import Services
from viz.ui.token_view import Listener, TokenView

Handler = Callable[..., Showing | None]


def script(function: str, *arguments: object) -> str:
    """For an event's `js`: a function of static/app/main.js, with its first arguments filled in."""
    return f"tokenhue.{function}.bind(tokenhue, ...{json.dumps(arguments)})"


def ask_first(delete: gr.Button, keep: gr.Button, usual: gr.Row, question: gr.Row) -> None:
    """Delete puts the question in the place of its row, and Keep takes it away."""
    delete.click(None, None, [usual, question], js=script("showing", [False, True]))
    keep.click(None, None, [usual, question], js=script("showing", [True, False]))


class Page:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.state = gr.Textbox("{}", visible=False, elem_id="state")
        self.progress = gr.HTML(elem_id="progress")
        # The view in the header. The page's script also raises its events for things that no component owns.
        self.status = view("status", render=False)
        self.loaded = self.status.action("loaded")  # once the remembered fields are filled in again
        self.remembered: list[Component] = []
        self.excuses: dict[Block, str] = {}
        self.needing: dict[Block, list[str]] = {}  # each is hidden while the model's server has none of these
        self.sidebars: dict[gr.Sidebar, gr.Column] = {}

    @contextmanager
    def sidebar(self, name: str, width: int, position: Any = "right") -> Iterator[None]:
        """Its content is hidden until it first opens, so that the page needn't build it while it loads."""
        with (
            gr.Sidebar(elem_id=name, open=False, width=width, position=position, elem_classes="drawer") as sidebar,
            gr.Column(visible=False, elem_classes="drawer-content") as content,
        ):
            self.sidebars[sidebar] = content
            yield

    def remember[Remembered: Component](self, component: Remembered) -> Remembered:
        """Its value outlasts a reload of the tab."""
        self.remembered.append(component)
        return component

    @contextmanager
    def task(self, ability: str) -> Iterator[None]:
        """A tab's form or, while the model's server can't do this, a note that says why."""
        self.why_not(ability)
        with gr.Column(elem_classes="task") as form:
            self.needing[form] = [ability]
            yield

    def why_not(self, ability: str) -> None:
        """A note that says why, while the model's server can't do this."""
        self.excuses[gr.Markdown(visible=False, elem_classes="why-not")] = ability

    def on(
        self,
        triggers: Listener | Sequence[Listener],
        handler: Handler,
        inputs: Sequence[Component] = (),
        outputs: Sequence[Block] = (),
        *,
        view: TokenView | None = None,
        aside: TokenView | None = None,
        action: str = "",
        unless_busy: bool = False,
        only_latest: bool = False,
    ) -> None:
        """`handler(job)` or, with the type of the event's data in its annotation, `handler(job, event)`.

        What it draws goes to `view`, which is busy meanwhile, and whose earlier work it stops. Or it goes to `aside`,
        beside whatever is being drawn there.
        """
        event_type = get_type_hints(handler).get("event")
        lane = view.elem_id if view else None

        def handle(job: Job, data: Any) -> Showing:
            try:
                showing = handler(job, _parsed(event_type, data)) if event_type else handler(job)
                yield from showing or ()
            except Stopped:
                pass
            except ModelNeeded as needed:
                offer = render("app/model_needed.html", model=str(needed), action=action, event=data or {})
                job.draw(Fill("notice", offer))

        def shown(job: Job, *, is_last: bool = False) -> Any:
            changed, job.outputs = job.outputs, {}
            if view and job.ticket.log:
                changed[view] = job.ticket.log
            if aside and job.ticket.log and is_last:
                changed[aside] = gr.update(aside=job.ticket.log.value())
            return changed or gr.skip()

        def respond(request: gr.Request, event: gr.EventData, state: str, *values: Any) -> Iterator[Any]:
            ticket = visitor_ticket(request, lane)
            if unless_busy and self.services.running.in_lane(ticket.lane):
                yield gr.skip()
                return
            with errors_as_messages(), self.services.running.holding(ticket):
                job = Job(self.services, ticket, _parsed(PageState, state), dict(zip(inputs, values, strict=True)))
                try:
                    for _ in handle(job, event._data):
                        yield shown(job)
                except Exception:
                    yield shown(job, is_last=True)
                    raise
                yield shown(job, is_last=True)

        target = view or aside
        dependency = gr.on(
            triggers,
            respond,
            [self.state, *inputs],
            [*([target] if target else []), *outputs],
            js=script("begin", lane),
            api_name=f"{handler.__module__.rpartition('.')[2]}.{handler.__name__.strip('_')}",
            api_visibility="private",
            preprocess=False,  # Gradio would refuse a value in its own words, by limits that it forgets at a restart
            show_progress="full",
            show_progress_on=self.progress,
            trigger_mode="always_last" if only_latest else "multiple",
            concurrency_limit=None,
        )
        if lane:
            dependency.success(None, js=script("end", lane))
            dependency.failure(None, js=script("end", lane))

    def on_action(self, view: TokenView, handler: Handler, *fields: Sequence[Any], aside: bool = False) -> None:
        """For the buttons in a view whose `data-action` is the handler's name. `fields` are inputs, then outputs."""
        action = handler.__name__.strip("_")
        place: dict[str, Any] = {"aside" if aside else "view": view}
        self.on(view.action(action), handler, *fields, action=action, **place)

    def stop_on(self, trigger: Listener, view: TokenView) -> None:
        """Gradio's own `cancels` would cut the stream before the finished reply is drawn."""

        def stop(request: gr.Request) -> None:
            for ticket in self.services.running.in_lane(visitor_ticket(request, view.elem_id).lane):
                ticket.stop.set()

        trigger(stop, api_name=f"{STOP}.{view.elem_id}", api_visibility="private", concurrency_limit=None)


def _parsed[Parsed: BaseModel](kind: type[Parsed], data: Any) -> Parsed:
    """These come from the page's script, not from the visitor's hand, so no detail would help."""
    try:
        return kind.model_validate_json(data) if isinstance(data, str) else kind.model_validate(data or {})
    except ValidationError:
        raise InputError("The page sent something that makes no sense. Reload it.") from None
