"""What all servers have in common: a request goes out for each reply, and chunks come back."""

import re
from abc import abstractmethod
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from pydantic import TypeAdapter

from viz.backends.model import CheckedPrompt, Model
from viz.backends.remote.connection import DONE, Connection
from viz.backends.remote.sampling import sampling_fields, settings_of
from viz.core.errors import InputError, ModelError, explaining_invalid
from viz.core.prompt import Message, Prefix, check_text
from viz.core.reply import Generation, Reply, Work
from viz.core.settings import Settings
from viz.core.trace import Token
from viz.readers.responses.assembly import Assembly
from viz.readers.responses.chunks import chunks_in

Body = dict[str, Any]
WHOLE_CONTEXT = 2**17  # for a penalty's reach: -1 should say this, but it turns Ollama's off
Shape = TypeVar("Shape")
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|</s>|\[/?INST\]|<(start|end)_of_turn>")
_TURN_SECONDS = 0.05  # how long a turn waits for the server, and so how long Stop takes


@dataclass
class Request:
    route: str
    body: Body
    prefix: list[Token]  # what each reply starts with
    context_ids: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    room: int | None = None  # for new tokens, in the model's context


class RemoteModel(Model):
    server: str
    abilities: tuple[str, ...] = ()  # of `ABILITIES`
    keeps_control_tokens_as_text = False

    def __init__(self, name: str, connection: Connection) -> None:
        self.name = name
        self.supports = frozenset((*self.abilities, *settings_of(self.server)))
        self.notes: tuple[str, ...] = ()  # for every reply
        self._connection = connection

    @abstractmethod
    def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request: ...

    def _sampling(self, settings: Settings) -> Body:
        return sampling_fields(settings, self.server)

    def _ask(self, route: str, body: Body, shape: type[Shape]) -> Shape:
        answer: Any = self._connection.ask(route, {"model": self.name} | body)
        with explaining_invalid(f"The server's answer at /{route} isn't what {self.server} gives"):
            return TypeAdapter(shape).validate_python(answer)

    def _start(self, prompt: CheckedPrompt, prefix: Prefix, settings: list[Settings]) -> Generation:
        if prefix and "branch" not in self.supports:
            raise self.refusal("branch")
        if "ids" not in self.supports and (
            isinstance(prompt, tuple) or not all(isinstance(p, str | Token) for p in prefix)
        ):
            raise self.refusal("ids")
        request = self._request(prompt, prefix, settings[0].alternatives)
        if request.room is not None and request.room < 1:
            raise InputError(f"This is too long for the context of {self.name}. Shorten it, or start a new chat.")
        notes = self.notes + request.notes
        found = isinstance(prompt, list) and _CONTROL_TOKEN.search(prompt[-1].content)
        if found and not self.keeps_control_tokens_as_text:
            notes += (f"The server may have read {found[0]} in the message as a control token, not as text.",)
        replies = [self._new_reply(row, context_ids=request.context_ids, notes=notes) for row in settings]
        for reply in replies:
            for token in request.prefix:
                reply.keep(token)
        return Generation(replies, self._run(request, replies))

    def _run(self, request: Request, replies: list[Reply]) -> Work:
        wanted = replies[0].settings.max_tokens
        length = min(wanted, request.room or wanted)
        if not length:
            for reply in replies:
                reply.close("length")
            return
        assemblies = [Assembly(reply, reply.settings.alternatives) for reply in replies]
        bodies = [
            {"model": self.name, "stream": True, **request.body}
            | self._sampling(replace(reply.settings, max_tokens=length))
            for reply in replies
        ]
        with closing(Exchange(self._connection, request.route, bodies)) as exchange:
            while not all(reply.finish for reply in replies):
                for place, value in exchange.arrivals():
                    _take(assemblies[place], value, is_cramped=length < wanted)
                    if replies[place].finish:
                        exchange.cancel(place)
                yield
        if any(len(assembly.reply) > len(request.prefix) and not assembly.has_entries for assembly in assemblies):
            raise ModelError(
                "The server sent text but no log-probabilities, so there is nothing to colour. "
                "Choose a model or a server that returns them (Ollama does from 0.12.11, except for cloud models)."
            )


def _take(assembly: Assembly, value: Any, *, is_cramped: bool) -> None:
    if assembly.reply.finish:
        return
    if isinstance(value, Future):
        assembly.close("error")
        value.result()
        raise ModelError("The server closed the connection before the reply had ended. Check its log, and try again.")
    if value is DONE:
        assembly.close("eos")
    for chunk in chunks_in(value):
        if chunk.finish == "error":
            assembly.add(chunk)
            raise ModelError(
                "The server cut the reply short, with an error or a content filter. Try again, or rephrase."
            )
        if chunk.finish == "length" and is_cramped:
            chunk.finish = "context"
        assembly.add(chunk)


class Exchange:
    """Requests in flight together. Each delivers its JSON values, and at last its own future."""

    def __init__(self, connection: Connection, route: str, bodies: list[Body]) -> None:
        self._arrived: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._requests = []
        for place, body in enumerate(bodies):
            deliver = partial(self._deliver, place)
            self._requests.append(connection.stream(route, body, deliver))
            self._requests[-1].add_done_callback(deliver)

    def _deliver(self, place: int, value: Any) -> None:
        self._arrived.put((place, value))

    def arrivals(self) -> Generator[tuple[int, Any], None, None]:
        """All that has come, after a short wait if nothing has."""
        try:
            yield self._arrived.get(timeout=_TURN_SECONDS)
            while True:
                yield self._arrived.get_nowait()
        except Empty:
            return

    def cancel(self, place: int) -> None:
        self._requests[place].cancel()

    def close(self) -> None:
        for request in self._requests:
            request.cancel()


def plain_messages(messages: list[Message]) -> list[Body]:
    return [{"role": message.role, "content": message.content} for message in messages]


def typed_token(text: str) -> Token:
    return Token(id=None, text=text, bytes=check_text(text).encode(), origin="forced")
