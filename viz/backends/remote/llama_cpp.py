"""llama.cpp's llama-server."""

import secrets

from viz.backends.remote.by_ids import ByIds, Text, Tokens
from viz.backends.remote.connection import Body
from viz.core.parts import MARK_TOKENS
from viz.core.prompt import Message
from viz.core.settings import LLAMA_CPP


class LlamaCpp(ByIds):
    server = LLAMA_CPP
    abilities = ("branch", "ids")
    keeps_control_tokens_as_text = True

    async def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        return (await self._ask("tokenize", {"content": text, "add_special": is_whole}, Tokens)).tokens

    async def _encode_literally(self, text: str) -> list[int]:
        return (await self._ask("tokenize", {"content": text, "parse_special": False}, Tokens)).tokens

    async def _has_control_token(self, text: str) -> bool:
        if "<" not in text and "[" not in text:
            return False
        return await self._encode_literally(text) != await self._encode(text, is_whole=False)

    async def _encode_chat(self, messages: list[Message]) -> list[int]:
        """A message that holds a control token passes through the template as a mark, and is tokenised apart."""
        body, mark = self._chat_body(messages), secrets.token_hex(8)
        if await self._has_control_token("\n".join(message.content for message in messages)):
            for place, turn in enumerate(body["messages"]):
                if await self._has_control_token(turn["content"]):
                    turn["content"] = f"{mark}{place}{mark}"
        first, *rest = (await self._ask("apply-template", body, Text)).text.split(mark)
        ids = await self._encode(first, is_whole=True)
        for number, text in zip(rest[::2], rest[1::2], strict=True):
            ids += await self._encode_literally(messages[int(number)].content) + await self._encode_continuation(text)
        return ids

    def _completion(self, ids: list[int], alternatives: int) -> tuple[str, Body]:
        """It gives a control token no text, unless that is among the `preserved_tokens`."""
        probabilities = {"n_probs": alternatives, "post_sampling_probs": False}
        return "completion", {"prompt": ids, "preserved_tokens": MARK_TOKENS} | probabilities
