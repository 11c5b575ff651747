"""Servers that are reached through OpenAI's API alone."""

from viz.backends.remote.connection import Body, Connection, RefusedError
from viz.backends.remote.dialect import Dialect
from viz.backends.remote.model import Note, RemoteModel, Request
from viz.backends.remote.sampling import optional_fields
from viz.backends.remote.tasks import Deliver
from viz.core.prompt import CheckedPrompt, Prefix
from viz.core.settings import OPENAI, SGLANG, Settings
from viz.core.trace import Probabilities

_LEGACY_ALTERNATIVES = 5


class OpenAICompatible(RemoteModel):
    """Only what OpenAI's API has is sent: a strict server refuses any other field."""

    server = OPENAI
    probabilities: Probabilities = "unknown"

    def __init__(self, name: str, connection: Connection) -> None:
        super().__init__(name, connection)
        is_openais = connection.address.is_under("api.openai.com", "azure.com")
        self._dialect = Dialect(wants_max_completion_tokens=is_openais)

    async def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        api = self._connection.address.api
        if isinstance(prompt, list):
            body = self._chat_body(prompt) | {"logprobs": True, "top_logprobs": alternatives}
            return Request(f"{api}chat/completions", body, [])
        return Request(f"{api}completions", {"prompt": prompt, "logprobs": min(alternatives, _LEGACY_ALTERNATIVES)}, [])

    async def _stream(self, request: Request, settings: Settings, deliver: Deliver) -> None:
        body, optional = self._body(request, settings), optional_fields(settings, self.server)
        dialect, refused = self._dialect, []

        def accept(value: object) -> None:
            self._dialect = dialect
            deliver(value)

        while True:
            fitted = dialect.fit(body, optional)
            for name in sorted(optional.intersection(body).difference(fitted)):
                deliver(Note(f"The server doesn't take {name}, so it made its own choice."))
            try:
                return await self._connection.stream(request.route, fitted, accept)
            except RefusedError as refusal:
                refused.append(fitted)
                dialect = dialect.corrected(refusal, optional)
                if dialect.fit(body, optional) in refused:
                    raise


class SGLang(OpenAICompatible):
    server = SGLANG
    probabilities = "tempered"


class OpenRouter(OpenAICompatible):
    def __init__(self, name: str, connection: Connection, parameters: list[str] | None) -> None:
        """`parameters` are those that some provider of the model has: with any other, there would be no provider."""
        super().__init__(name, connection)
        if parameters:
            self._dialect = Dialect(frozenset(optional_fields(Settings(), self.server) - set(parameters)))
            if "reasoning" not in parameters:
                self.supports -= {"thinking"}

    def _body(self, request: Request, settings: Settings) -> Body:
        """Left to itself, it may choose a provider that ignores `logprobs` or a setting."""
        body = super()._body(request, settings) | {"provider": {"require_parameters": True}}
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {"enabled": effort != "none"}
        return body


class BehindGateway(OpenAICompatible):
    """vLLM or llama.cpp, where only the routes of OpenAI's API are passed on. It still takes its own settings."""

    probabilities = "raw"

    def __init__(self, name: str, connection: Connection, server: str) -> None:
        self.server = server
        super().__init__(name, connection)

    def why_not(self, ability: str) -> str:
        reason = super().why_not(ability)
        return f"{reason} Its /tokenize route is out of reach." if ability in ("score", "branch", "ids") else reason
