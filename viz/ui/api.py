"""What `gradio_client` can call. The page's logins and limits apply."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr
from gradio.events import api

from viz.analysis.comparing import Comparing, sides_of
from viz.backends.model import Model
from viz.core.errors import InputError
from viz.core.prompt import Prompt
from viz.core.settings import Settings
from viz.readers.items import Item
from viz.readers.text import check_size
from viz.ui import limits
from viz.ui.job import Job, errors_as_messages, visitor_ticket
from viz.ui.services import Services

Json = dict[str, Any]
_UPDATES_A_DOUBLING = 16  # each holds the whole trace, so they thin out as it grows


def add_endpoints(services: Services) -> None:
    @contextmanager
    def job_for(request: gr.Request) -> Iterator[Job]:
        ticket = visitor_ticket(request)
        with errors_as_messages(), services.running.holding(ticket):
            yield Job(services, ticket)

    def named(job: Job, name: str | None) -> Model:
        name = name or services.models.names[0]
        return job.model(limits.check_length(name, "The model's name", limits.MAX_NAME_CHARACTERS))

    def generate(
        request: gr.Request, prompt: str | list[Any], settings: Json | None = None, model: str | None = None
    ) -> Iterator[Json]:
        """Continue a string, or answer a list of messages. Streams the trace so far."""
        with job_for(request) as job:
            if not isinstance(settings, dict | None):
                raise InputError("The settings must be a dict of generate's options.")
            options = dict(settings or {})
            prefix = options.pop("prefix", None) or ()
            tools = options.pop("tools", None)
            limits.check_length(str(tools), "The list of tools")
            limits.check_settings(Settings.checked(options))
            generation = named(job, model).start(
                _checked(prompt), prefix=[prefix] if isinstance(prefix, str) else prefix, tools=tools, **options
            )
            reply, sent = generation.replies[0], 0
            for _ in job.finish(generation, lambda: None):
                if len(reply.tokens) > sent + sent // _UPDATES_A_DOUBLING:
                    sent = len(reply.tokens)
                    yield reply.trace.to_dict()
            yield reply.trace.to_dict()

    def score(request: gr.Request, text: str, context: str | list[Any] | None = None, model: str | None = None) -> Json:
        """How likely was each token of the text? The context is a string or a list of messages, and isn't scored."""
        with job_for(request) as job:
            scoring = named(job, model).start_scoring([_text(text)], _checked(context) if context else None)
            job.complete(limits.within_limits(scoring.work, scoring))
            return scoring.traces[0].to_dict()

    def compare(
        request: gr.Request,
        text: str,
        context: str | list[Any] | None = None,
        context_b: str | list[Any] | None = None,
        model: str | None = None,
        model_b: str | None = None,
    ) -> Json:
        """One text under two models, or after two contexts."""
        with job_for(request) as job:
            a = named(job, model)
            b = named(job, model_b) if model_b and model_b != a.name else a
            if b is not a and context_b is None:
                context_b = context
            contexts = [_checked(one) if one else None for one in (context, context_b)]
            comparing = Comparing([sides_of(Item(_text(text), {}), contexts)], (a, b))
            job.complete(limits.within_limits(comparing.work, *comparing.sides))
            return comparing.result().to_dict()

    for endpoint in (generate, score, compare):
        api(endpoint, concurrency_limit=None)


def _text(text: object) -> str:
    checked = limits.check_length(text, "The text", limits.MAX_TEXT_BYTES)
    check_size(len(checked.encode(errors="replace")), "The text", limits.MAX_TEXT_BYTES)
    return checked


def _checked(prompt: Any) -> Prompt:
    if not isinstance(prompt, list):
        return limits.check_length(prompt, "The prompt")
    messages = [message for message in prompt if isinstance(message, dict)]  # or else they are ids
    if len(messages) > limits.MAX_IMPORTED_MESSAGES:
        raise InputError(f"A prompt has at most {limits.MAX_IMPORTED_MESSAGES:,} messages.")
    for message in messages:
        for name, value in message.items():
            limits.check_length("" if name == "ids" else str(value or ""), "A message")
    return prompt
