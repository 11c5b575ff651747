"""Ollama, by its own routes: those that copy OpenAI's drop top-k, min-p and the penalty."""

from contextlib import suppress

from pydantic import AliasPath, BaseModel, Field

from viz.backends.remote.connection import Body, RefusedError
from viz.backends.remote.model import RemoteModel, Request, typed_token
from viz.backends.remote.tasks import result_of
from viz.core.errors import InputError
from viz.core.prompt import CheckedPrompt, Message, Prefix
from viz.core.settings import OLLAMA
from viz.core.tokens import Token

_NO_CUTS = {"truncate": False, "shift": False}  # left to itself, Ollama silently drops what doesn't fit in the context
_BY_TEXT = "Ollama was given the start of this reply as text, which it may split into other tokens."


class _Rendered(BaseModel):
    prompt: str = Field(validation_alias=AliasPath("_debug_info", "rendered_template"))


class _Shown(BaseModel):
    capabilities: list[str] = []


class Ollama(RemoteModel):
    server = OLLAMA
    abilities = ("branch",)

    def has_thinking_switch(self) -> bool:
        with suppress(RefusedError, InputError):  # the first reply will say what is wrong
            return "thinking" in result_of(self._ask("api/show", {}, _Shown)).capabilities
        return False

    async def _render(self, messages: list[Message]) -> str:
        render_only = {"_debug_render_only": True, "stream": False, "options": {"num_predict": 1}}
        return (await self._ask("api/chat", self._chat_body(messages) | render_only | _NO_CUTS, _Rendered)).prompt

    async def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        tokens = [part if isinstance(part, Token) else typed_token(str(part)) for part in prefix]
        start = b"".join(token.bytes for token in tokens).decode(errors="replace")
        body: Body = {"logprobs": True, "top_logprobs": alternatives} | _NO_CUTS
        thinks = "thinking" in self.supports
        if isinstance(prompt, list) and not (start or thinks or prompt[-1].tools):
            return Request("api/chat", body | self._chat_body(prompt), tokens)
        # Its chat route keeps the tokens that mark reasoning and calls to itself, and many templates close a last
        # assistant message and open a new one. So the prompt is put together here.
        text = await self._render(prompt) if isinstance(prompt, list) else str(prompt)
        body |= {"prompt": text + start, "raw": True}
        if thinks:
            body["think"] = False  # with a raw prompt, this only keeps it from parsing the reply
        return Request("api/generate", body, tokens, notes=(_BY_TEXT,) if start else (), prompt_end=text)
