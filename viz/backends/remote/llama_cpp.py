"""llama.cpp's llama-server."""

import secrets

from viz.backends.remote.by_ids import ByIds, Text, Tokens
from viz.backends.remote.model import WHOLE_CONTEXT, Body, plain_messages
from viz.core.prompt import Message
from viz.core.settings import LLAMA_CPP, SETTINGS, Settings


class LlamaCpp(ByIds):
    server = LLAMA_CPP
    abilities = ("branch", "ids")
    keeps_control_tokens_as_text = True

    def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        return self._ask("tokenize", {"content": text, "add_special": is_whole}, Tokens).tokens

    def _encode_literally(self, text: str) -> list[int]:
        return self._ask("tokenize", {"content": text, "parse_special": False}, Tokens).tokens

    def _has_control_token(self, text: str) -> bool:
        return bool({"<", "["} & set(text)) and self._encode_literally(text) != self._encode(text, is_whole=False)

    def _encode_chat(self, messages: list[Message]) -> list[int]:
        """A message that holds a control token passes through the template as a mark, and is tokenised apart."""
        turns, mark = plain_messages(messages), secrets.token_hex(8)
        if self._has_control_token("\n".join(message.content for message in messages)):
            for place, turn in enumerate(turns):
                if self._has_control_token(turn["content"]):
                    turn["content"] = f"{mark}{place}{mark}"
        first, *rest = self._ask("apply-template", {"messages": turns}, Text).text.split(mark)
        ids = self._encode(first, is_whole=True)
        for number, text in zip(rest[::2], rest[1::2], strict=True):
            ids += self._encode_literally(messages[int(number)].content) + self._encode_continuation(text)
        return ids

    def _decode(self, ids: list[int]) -> str:
        return self._ask("detokenize", {"tokens": ids}, Text).text

    def _completion(self, ids: list[int], alternatives: int) -> tuple[str, Body]:
        return "completion", {"prompt": ids, "n_probs": alternatives, "post_sampling_probs": False}

    def _sampling(self, settings: Settings) -> Body:
        """The order of the stages is sent too, as llama.cpp's own puts temperature last."""
        stages = dict.fromkeys(setting.llama_cpp_sampler for setting in SETTINGS.values() if setting.llama_cpp_sampler)
        return super()._sampling(settings) | {"samplers": list(stages), "repeat_last_n": WHOLE_CONTEXT, "mirostat": 0}
