"""Servers with OpenAI's API, and the names that servers give to the sampler's settings."""

from viz.backends.model import Ability, CheckedPrompt
from viz.backends.remote.model import Body, RemoteModel, Request, plain_messages
from viz.core.prompt import Prefix
from viz.core.sampling import Settings
from viz.core.trace import Probabilities

SEED_RANGE = 2**31  # servers keep a seed in 32 bits, and take the highest to mean "random"
_LEGACY_ALTERNATIVES = 5
_WHOLE_CONTEXT = 2**17  # -1 should say this, but it turns Ollama's penalty off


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
        "repeat_last_n": _WHOLE_CONTEXT,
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
