"""Servers with OpenAI's API."""

from viz.backends.model import CheckedPrompt
from viz.backends.remote.model import Body, RemoteModel, Request, plain_messages
from viz.core.prompt import Prefix
from viz.core.settings import OPENAI, SGLANG, Settings
from viz.core.trace import Probabilities

_LEGACY_ALTERNATIVES = 5


class OpenAICompatible(RemoteModel):
    """Only what OpenAI's API has is sent: a strict server refuses any other field."""

    server = OPENAI
    probabilities: Probabilities = "unknown"

    def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        api = self._connection.api
        if isinstance(prompt, list):
            body = {"messages": plain_messages(prompt), "logprobs": True, "top_logprobs": alternatives}
            return Request(f"{api}chat/completions", body, [])
        return Request(f"{api}completions", {"prompt": prompt, "logprobs": min(alternatives, _LEGACY_ALTERNATIVES)}, [])

    def _sampling(self, settings: Settings) -> Body:
        fields = super()._sampling(settings)
        if self._connection.is_openai:
            fields["max_completion_tokens"] = fields.pop("max_tokens")
        return fields


class SGLang(OpenAICompatible):
    server = SGLANG
    probabilities = "tempered"
