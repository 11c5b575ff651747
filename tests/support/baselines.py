"""The usual ways of getting the same numbers from transformers."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LogitsProcessor

from viz.backends.windows import windows


class Recorder(LogitsProcessor):
    def __init__(self) -> None:
        self.steps: list[tuple[list[int], list[float], float]] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        probabilities = scores[0].float().softmax(-1)
        top = probabilities.topk(5)
        self.steps.append((top.indices.tolist(), top.values.tolist(), torch.special.entr(probabilities).sum().item()))
        return scores


def load(name: str, **options: Any) -> Any:
    return AutoModelForCausalLM.from_pretrained(name, **options)


def generate(model: Any, ids: Sequence[int], count: int, *, greedy: bool = False) -> None:
    """Exactly `count` tokens, with the top 5 and the entropy of each step recorded."""
    inputs = torch.tensor([ids], device=model.device)
    sampling = {} if greedy else {"temperature": 0.7, "top_p": 0.9}  # and transformers' default top-k of 50
    model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        min_new_tokens=count,
        max_new_tokens=count,
        do_sample=not greedy,
        logits_processor=[Recorder()],
        pad_token_id=0,
        **sampling,
    )


def max_prob(model: Any, prompts: Iterable[list[int]], token_id: int) -> float:
    """An audit's verdict by the plain method: three greedy steps after each prompt."""
    options = {"do_sample": False, "max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    outputs = (
        model.generate(inputs := torch.tensor([ids]), attention_mask=torch.ones_like(inputs), pad_token_id=0, **options)
        for ids in prompts
    )
    return max(float(logits[0].softmax(-1)[token_id]) for output in outputs for logits in output.logits)


@torch.inference_mode()
def score(model: Any, ids: list[int]) -> None:
    for window in windows(1, len(ids), model.config.max_position_embeddings):
        inputs = torch.tensor([ids[window.start : window.end - 1]], device=model.device)
        model(inputs, use_cache=False, logits_to_keep=window.end - window.first).logits.softmax(-1).topk(5)[0].cpu()


@torch.inference_mode()
def score_padded(model: Any, texts: Sequence[list[int]], rows: int = 32) -> None:
    for start in range(0, len(texts), rows):
        batch = [torch.tensor(ids) for ids in texts[start : start + rows]]
        inputs = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)
        model(inputs, use_cache=False).logits.softmax(-1).topk(5)
