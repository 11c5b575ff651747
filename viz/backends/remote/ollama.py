"""Ollama, by its own routes: those that copy OpenAI's drop top-k, min-p and the penalty."""

from pydantic import AliasPath, BaseModel, Field

from viz.backends.model import CheckedPrompt
from viz.backends.remote.connection import Body
from viz.backends.remote.model import RemoteModel, Request, plain_messages, typed_token
from viz.core.prompt import Prefix
from viz.core.settings import OLLAMA, Settings
from viz.core.trace import Token

_NO_CUTS = {"truncate": False, "shift": False}  # left to itself, Ollama silently drops what doesn't fit in the context
_BY_TEXT = "Ollama was given the start of this reply as text, which it may split into other tokens."


class _Rendered(BaseModel):
    prompt: str = Field(validation_alias=AliasPath("_debug_info", "rendered_template"))


class Ollama(RemoteModel):
    server = OLLAMA
    abilities = ("branch",)

    async def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        tokens = [part if isinstance(part, Token) else typed_token(str(part)) for part in prefix]
        start = b"".join(token.bytes for token in tokens).decode(errors="replace")
        body: Body = {"logprobs": True, "top_logprobs": alternatives} | _NO_CUTS
        if isinstance(prompt, list):
            chat: Body = {"messages": plain_messages(prompt)}
            if not start:
                return Request("api/chat", body | chat, tokens)
            # Many templates close a last assistant message and open a new one, so the prompt is put together here.
            render_only = {"_debug_render_only": True, "stream": False, "options": {"num_predict": 1}}
            text = (await self._ask("api/chat", chat | render_only | _NO_CUTS, _Rendered)).prompt + start
        else:
            text = f"{prompt}{start}"
        return Request("api/generate", body | {"prompt": text, "raw": True}, tokens, notes=(_BY_TEXT,) if start else ())

    def _sampling(self, settings: Settings) -> Body:
        return {"options": super()._sampling(settings)}
