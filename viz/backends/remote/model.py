"""What all servers have in common: a request goes out for each reply, and chunks come back."""

import re
from abc import abstractmethod
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from pydantic import TypeAdapter

from viz.backends.model import Model
from viz.backends.probes import MARK, TOOL_PROBES, no_place_notes, tool_parts_in
from viz.backends.remote.connection import DONE, Body, Connection, RefusedError
from viz.backends.remote.messages import chat_body
from viz.backends.remote.replay import RemoteReplay
from viz.backends.remote.sampling import field_names, sampling_fields, settings_of
from viz.backends.remote.tasks import Deliver, Exchange, waiting_for
from viz.core.errors import InputError, ModelError, explaining_invalid, first_line
from viz.core.parts import starts_in_reasoning
from viz.core.prompt import CheckedPrompt, Message, Prefix, check_text
from viz.core.reply import Generation, Reply, Work
from viz.core.settings import Settings
from viz.core.tokens import Token
from viz.core.trace import Trace
from viz.readers.responses.assembly import Assembly
from viz.readers.responses.chunk import UNEXPLAINED, Ending
from viz.readers.responses.shapes import chunks_in

_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|</s>|\[/?INST\]|<(start|end)_of_turn>")


@dataclass
class Request:
    route: str
    body: Body
    prefix: list[Token]  # what each reply starts with
    context_ids: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    room: int | None = None  # for new tokens, in the model's context
    prompt_end: str = ""  # its last words, where they are known


@dataclass
class Note:
    """Delivered among a stream's values, for the reply's notes."""

    text: str


class RemoteModel(Model):
    server: str
    abilities: tuple[str, ...] = ()  # of `ABILITIES`
    keeps_control_tokens_as_text = False

    def __init__(self, name: str, connection: Connection) -> None:
        self.name = name
        self.supports = frozenset((*self.abilities, *settings_of(self.server)))
        self.notes = _notes_on_overrides(connection.extra_body, self.server)  # for every reply
        self._connection = connection
        self._places: dict[str, bool] = {}  # by the keys of `TOOL_PROBES`

    @abstractmethod
    async def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request: ...

    def has_thinking_switch(self) -> bool:
        """Asks the server, if it can tell."""
        return True

    async def _render(self, messages: list[Message]) -> str | None:
        """What the server's chat template makes of them; None if it won't tell."""
        return None

    async def _notes_on_tools(self, prompt: CheckedPrompt) -> tuple[str, ...]:
        parts = tool_parts_in(prompt) if isinstance(prompt, list) else []
        return no_place_notes([part for part in parts if not await self._has_place_for(part)])

    async def _has_place_for(self, part: str) -> bool:
        if part not in self._places:
            try:
                rendered = await self._render(TOOL_PROBES[part])
            except RefusedError:
                return True  # it took the real messages, so this tells nothing against them
            self._places[part] = rendered is None or MARK in rendered
        return self._places[part]

    def _chat_body(self, messages: list[Message]) -> Body:
        return chat_body(messages, self.server, self.thinking_switch)

    def _body(self, request: Request, settings: Settings) -> Body:
        return {"model": self.name, "stream": True} | request.body | sampling_fields(settings, self.server)

    async def _stream(self, request: Request, settings: Settings, deliver: Deliver) -> None:
        await self._connection.stream(request.route, self._body(request, settings), deliver)

    async def _ask[Shape](self, route: str, body: Body, shape: type[Shape]) -> Shape:
        answer = await self._connection.ask(route, {"model": self.name} | body)
        with explaining_invalid(f"The server's answer at /{route} isn't what {self.server} gives"):
            return TypeAdapter(shape).validate_python(answer)

    def _start(self, prompt: CheckedPrompt, prefix: Prefix, settings: list[Settings]) -> Generation:
        """Nothing is asked of the server until the work begins, so that Stop can interrupt all of it."""
        if prefix and "branch" not in self.supports:
            raise self.refusal("branch")
        has_ids = isinstance(prompt, tuple) or not all(isinstance(part, str | Token) for part in prefix)
        if has_ids and "ids" not in self.supports:
            raise self.refusal("ids")
        notes = self.notes
        found = isinstance(prompt, list) and _CONTROL_TOKEN.search(prompt[-1].content)
        if found and not self.keeps_control_tokens_as_text:
            notes += (f"The server may have read {found[0]} in the message as a control token, not as text.",)
        replies = [self._new_reply(row, notes=notes, **self._recorded(prompt)) for row in settings]
        kept = list(takewhile(lambda part: isinstance(part, Token) and not is_alternative_without_id(part), prefix))
        for reply in replies:
            for token in kept:
                assert isinstance(token, Token)
                reply.keep(token)
        return Generation(replies, self._run(prompt, prefix, len(kept), replies))

    def _recorded(self, prompt: CheckedPrompt) -> dict[str, Any]:
        """What a trace needs of the prompt, for the model to be put back there."""
        if isinstance(prompt, tuple):
            return {"context_ids": prompt}
        if "ids" in self.supports or "branch" not in self.supports:
            return {}
        if isinstance(prompt, str):
            return {"prompt": prompt}
        first, *rest = (message.to_dict() for message in prompt)
        return {"prompt": (first | {"tools": list(prompt[0].tools)} if prompt[0].tools else first, *rest)}

    def replay(self, trace: Trace, start: int, end: int) -> RemoteReplay:
        if "branch" not in self.supports:
            raise self.refusal("branch")
        return RemoteReplay(self, trace, start, end)

    def _run(self, prompt: CheckedPrompt, prefix: Prefix, already_kept: int, replies: list[Reply]) -> Work:
        request = yield from waiting_for(self._request(prompt, prefix, replies[0].settings.alternatives))
        if request.room is not None and request.room < 1:
            raise InputError(f"This is too long for the context of {self.name}. Shorten it, or start a new chat.")
        notes_on_tools = yield from waiting_for(self._notes_on_tools(prompt))
        for reply in replies:
            if not isinstance(prompt, tuple):
                reply.metadata = replace(reply.metadata, context_ids=request.context_ids)
            reply.add_notes(*request.notes, *notes_on_tools)
            if request.prompt_end and reply.metadata.starts_in_reasoning is None:
                is_open = starts_in_reasoning(prompt, request.prompt_end)
                reply.metadata = replace(reply.metadata, starts_in_reasoning=is_open)
            for token in request.prefix[already_kept:]:
                reply.keep(token)
        yield from self._draw(request, replies)

    def _draw(self, request: Request, replies: list[Reply]) -> Work:
        wanted = replies[0].settings.max_tokens
        length = min(wanted, request.room or wanted)
        if not length:
            for reply in replies:
                reply.close("length")
            return
        assemblies = [Assembly(reply, reply.settings.alternatives) for reply in replies]
        streams = (partial(self._stream, request, replace(reply.settings, max_tokens=length)) for reply in replies)
        with closing(Exchange(streams)) as exchange:
            while not all(reply.finish for reply in replies):
                for place, value in exchange.arrivals():
                    _take(assemblies[place], value, is_cramped=length < wanted)
                    if replies[place].finish:
                        exchange.cancel(place)
                yield
        if any(assembly.has_text and not assembly.has_entries for assembly in assemblies):
            raise ModelError(
                "The server sent text but no log-probabilities, so there is nothing to colour. "
                "Choose a model or a server that returns them. Ollama does from 0.12.11, except for cloud models; "
                """mlx-lm does with --extra-body '{"stream": false}'."""
            )


def _notes_on_overrides(extra_body: Body, server: str) -> tuple[str, ...]:
    """The recorded settings would otherwise pass for those that were used."""
    options = extra_body.get("options")  # where Ollama has them
    given = extra_body | options if isinstance(options, dict) else extra_body
    overridden = [field for field in field_names(server).values() if field in given]
    return (f"The extra body overrides the settings for {', '.join(overridden)}.",) if overridden else ()


def _take(assembly: Assembly, value: Any, *, is_cramped: bool) -> None:
    if assembly.reply.finish:
        return
    if isinstance(value, Future):
        error = value.exception() or ModelError(
            "The server closed the connection before the reply had ended. Check its log, and try again."
        )
        assembly.close(Ending("error", first_line(error)))
        raise error
    if isinstance(value, Note):
        assembly.reply.add_notes(value.text)
    if value is DONE:
        assembly.close(UNEXPLAINED)
    for chunk in chunks_in(value):
        if is_cramped and chunk.ending and chunk.ending.finish == "length":
            chunk.ending = Ending("context")
        assembly.add(chunk)
        if chunk.ending and assembly.reply.finish == "error":
            raise ModelError(f"The reply was cut short: {chunk.ending.cause} Try again, or rephrase.")


def is_alternative_without_id(token: Token) -> bool:
    """Whether it was chosen from a top list that gave only texts."""
    return token.id is None and token.origin == "forced" and token.logprob is not None


def typed_token(text: str) -> Token:
    return Token(id=None, text=text, bytes=check_text(text).encode(), origin="forced")
