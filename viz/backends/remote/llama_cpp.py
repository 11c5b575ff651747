"""llama.cpp's llama-server."""

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from viz.backends.prompt import Message
from viz.backends.remote.by_ids import ByIds
from viz.backends.remote.compatible import llama_cpp_sampling
from viz.backends.remote.model import Body, plain_messages
from viz.sampling import Settings


class _Tokens(TypedDict):
    tokens: list[int]


class _Prompt(TypedDict):
    prompt: str


class _Content(TypedDict):
    content: str


class LlamaCpp(ByIds):
    server = "llama.cpp"
    lacks = frozenset(("logits", "score", "strict_top_p"))

    def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        return self._ask("tokenize", {"content": text, "add_special": is_whole}, _Tokens)["tokens"]

    def _encode_chat(self, messages: list[Message]) -> list[int]:
        prompt = self._ask("apply-template", {"messages": plain_messages(messages)}, _Prompt)["prompt"]
        return self._encode(prompt, is_whole=True)

    def _decode(self, ids: list[int]) -> str:
        return self._ask("detokenize", {"tokens": ids}, _Content)["content"]

    def _completion(self, ids: list[int], alternatives: int) -> tuple[str, Body]:
        return "completion", {"prompt": ids, "n_probs": alternatives, "post_sampling_probs": False}

    def _sampling(self, settings: Settings) -> Body:
        order = ["penalties", "temperature", "top_k", "top_p", "min_p"]  # its own puts temperature last
        return llama_cpp_sampling(settings) | {"n_predict": settings.max_tokens, "samplers": order, "mirostat": 0}
