"""The audit: verifying candidates, and classifying a large vocabulary."""

from collections.abc import Iterator

from transformers import AutoTokenizer

import viz
from benchmarks.harness import GPT2, Row, interleaved
from tests.support import baselines
from tests.support.measuring import timed
from viz.analysis.audit.classes import classify
from viz.analysis.audit.report import UNDER_TRAINED
from viz.analysis.audit.verification import Verifier, prompts_for
from viz.backends.local.model import LocalModel
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import run_to_end

_EVERY = 25  # 40 of gpt2's 999 candidates


def audit() -> Iterator[Row]:
    model, plain = viz.load(GPT2, device="cpu"), baselines.load(GPT2)
    assert isinstance(model, LocalModel)
    plain.generation_config.eos_token_id = None
    sample = [token.id for token in viz.audit_vocabulary(model, top=0).candidates[::_EVERY]]
    found: set[frozenset[int]] = set()

    def batched() -> None:
        verdicts = run_to_end(Verifier(model).verify(sample))
        found.add(frozenset(token for token in sample if verdicts[token].max_prob < UNDER_TRAINED))

    def one_at_a_time() -> None:
        highest = {token: baselines.max_prob(plain, prompts_for(model, token).values(), token) for token in sample}
        found.add(frozenset(token for token in sample if highest[token] < UNDER_TRAINED))

    ours, theirs = interleaved(lambda: timed(batched), lambda: timed(one_at_a_time), rounds=1, warm_up=False)
    agreement = "the same verdicts" if len(found) == 1 else "DIFFERENT VERDICTS"
    yield Row(f"verifying {len(sample)} of gpt2's candidates, {agreement}", ours, theirs, "s")


def classes() -> Iterator[Row]:
    vocabulary = Vocabulary(AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base"))
    yield Row("classifying xlm-roberta-base's 250,002 tokens", timed(lambda: classify(vocabulary)), None, "s")
