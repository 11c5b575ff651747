"""Servers that take text: any with OpenAI's API, and Ollama."""

from viz.backends.model import Ability, CheckedPrompt
from viz.backends.prompt import Prefix
from viz.backends.remote.model import Body, RemoteModel, Request, plain_messages, typed_token
from viz.sampling import Settings
from viz.trace import Probabilities, Token

SEED_RANGE = 2**31  # servers keep a seed in 32 bits, and take the highest to mean "random"
_LEGACY_ALTERNATIVES = 5


def common_sampling(settings: Settings) -> Body:
    return {
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "seed": (settings.seed or 0) % SEED_RANGE,
        "presence_penalty": 0,
        "frequency_penalty": 0,
    }


def vllm_sampling(settings: Settings) -> Body:
    """SGLang's names are the same."""
    return common_sampling(settings) | {
        "max_tokens": settings.max_tokens,
        "top_k": settings.top_k or -1,
        "min_p": settings.min_p,
        "repetition_penalty": settings.repetition_penalty,
    }


def llama_cpp_sampling(settings: Settings) -> Body:
    """Ollama's names are the same, but for the length."""
    return common_sampling(settings) | {
        "top_k": settings.top_k,
        "min_p": settings.min_p,
        "repeat_penalty": settings.repetition_penalty,
        "repeat_last_n": -1,  # the whole context, as for a local model
    }


class OpenAICompatible(RemoteModel):
    """Only what OpenAI's API has is sent: a strict server refuses any other field."""

    server = "OpenAI-compatible"
    probabilities: Probabilities = "unknown"
    lacks: frozenset[Ability] = frozenset(
        ("logits", "score", "branch", "ids", "top_k", "min_p", "repetition_penalty", "strict_top_p")
    )

    def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        api = self._connection.api
        if isinstance(prompt, list):
            body = {"messages": plain_messages(prompt), "logprobs": True, "top_logprobs": alternatives}
            return Request(f"{api}chat/completions", body, [])
        return Request(f"{api}completions", {"prompt": prompt, "logprobs": min(alternatives, _LEGACY_ALTERNATIVES)}, [])

    def _sampling(self, settings: Settings) -> Body:
        length = "max_completion_tokens" if self._connection.is_openai else "max_tokens"
        return common_sampling(settings) | {length: settings.max_tokens}


class SGLang(OpenAICompatible):
    server = "SGLang"
    probabilities = "tempered"
    lacks = frozenset(("logits", "score", "branch", "ids", "strict_top_p"))

    def _sampling(self, settings: Settings) -> Body:
        return vllm_sampling(settings)


class Ollama(RemoteModel):
    """Its own routes, as those that copy OpenAI's drop top-k, min-p and the penalty."""

    server = "Ollama"
    lacks = frozenset(("logits", "score", "ids", "strict_top_p"))

    def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        tokens = [part if isinstance(part, Token) else typed_token(str(part)) for part in prefix]
        start = b"".join(token.bytes for token in tokens).decode(errors="replace")
        # Left to itself, Ollama silently drops what doesn't fit in the context.
        body: Body = {"logprobs": True, "top_logprobs": alternatives, "truncate": False, "shift": False}
        notes = ("Ollama was given the start of this reply as text, which it may split into other tokens.",) * bool(
            start
        )
        if isinstance(prompt, list):
            opening = [{"role": "assistant", "content": start}] if start else []
            return Request("api/chat", body | {"messages": plain_messages(prompt) + opening}, tokens, notes=notes)
        return Request("api/generate", body | {"prompt": f"{prompt}{start}", "raw": True}, tokens, notes=notes)

    def _sampling(self, settings: Settings) -> Body:
        return {"options": llama_cpp_sampling(settings) | {"num_predict": settings.max_tokens}}
