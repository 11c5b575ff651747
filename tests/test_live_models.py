"""A model that the user already has in memory."""

import pickle

import peft
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

import viz
from tests.tiny import PLANTED, PROSE, ask, plain_model, save_tiny, tiny_tokenizer, worst_error
from viz import InputError, ModelError


def adopt(model):
    return viz.load(model, tokenizer=tiny_tokenizer())


def train(model):
    ids = torch.tensor([tiny_tokenizer().encode(PROSE)])
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 0.01, fused=True)
    model(ids, labels=ids).loss.backward()
    optimiser.step()


def state_of(model):
    modules = [(name, type(module), module.training, sorted(vars(module))) for name, module in model.named_modules()]
    weights = [(one.dtype, one.data_ptr(), one.requires_grad, one.grad, one.tolist()) for one in model.parameters()]
    return modules, weights, model.config.to_dict(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text", "mamba", "mixtral"])
def test_it_gives_its_own_numbers_without_dropout_and_is_left_unchanged(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    theirs = plain_model(folder).train()
    theirs.get_input_embeddings().eval()
    train(theirs)  # transformers sets things up in a model's first pass
    theirs.zero_grad()
    before = state_of(theirs)
    model = adopt(theirs)
    traces = [model.score(PROSE), *model.generate_many(ask("Hello"), 2, max_tokens=6, seed=1)]
    assert state_of(theirs) == before
    train(pickle.loads(pickle.dumps(theirs)))
    assert max(worst_error(trace, theirs.eval()) for trace in traces) < 1e-4


def test_it_sees_later_training_steps(tiny_folder):
    theirs = plain_model(tiny_folder)
    model = adopt(theirs)
    before = model.generate(PROSE, max_tokens=4, seed=1)
    assert model.produced(before)
    train(theirs)
    after = model.generate(PROSE, max_tokens=4, seed=1)
    assert worst_error(after, theirs) < 1e-4 < 0.01 < worst_error(before, theirs)
    assert (model.produced(before), model.produced(after)) == (False, True)


def test_an_edit_to_one_weight_makes_another_revision(tiny_folder):
    theirs = plain_model(tiny_folder)
    model = adopt(theirs)
    revision = model.revision
    with torch.no_grad():
        theirs.lm_head.weight[7, 3] += 1
    assert model.revision != revision


def test_its_type_is_kept_named_and_followed(tiny_folder):
    theirs = AutoModelForCausalLM.from_pretrained(tiny_folder)
    model = adopt(theirs)
    trace = model.score(PROSE)
    assert (trace.arithmetic, trace.device, theirs.dtype) == ("bfloat16", "cpu", torch.bfloat16)
    theirs.float()
    trace = model.score(PROSE)
    assert (trace.arithmetic, worst_error(trace, theirs) < 1e-4) == ("float32", True)


def test_a_lora_adapter_in_training(tiny_folder):
    tuned = peft.get_peft_model(plain_model(tiny_folder), peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.5))
    model = adopt(tuned.train())
    train(tuned)
    trace = model.generate(PROSE, max_tokens=6, seed=1)
    assert worst_error(trace, tuned.eval()) < 1e-4 < worst_error(trace, plain_model(tiny_folder))


def test_a_compiled_model_stays_compiled(tiny_folder):
    theirs = plain_model(tiny_folder)
    compiled = torch.compile(theirs, backend="eager")
    before = state_of(compiled)
    assert worst_error(adopt(compiled).score(PROSE), theirs) < 1e-4
    assert state_of(compiled) == before


def test_it_can_be_audited(copier):
    report = viz.audit_vocabulary(adopt(plain_model(copier)), top=8)
    assert sorted(token.id for token in report.verified) == PLANTED


@pytest.mark.parametrize("kind", [AutoModel, AutoModelForSequenceClassification])
def test_a_model_with_no_language_head(tiny_folder, kind):
    with pytest.raises(ModelError, match="isn't a causal language model"):
        adopt(kind.from_pretrained(tiny_folder))


def test_bad_arguments(tiny_folder):
    theirs, tokenizer = plain_model(tiny_folder), tiny_tokenizer()
    prompted = peft.get_peft_model(theirs, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for given, options, message in [
        (theirs, {}, "needs its tokenizer"),
        (theirs, {"tokenizer": "gpt2"}, "from transformers, not str"),
        (theirs, {"tokenizer": tokenizer, "dtype": "float16"}, "where and as it is"),
        (tiny_folder, {"tokenizer": tokenizer}, "brings its own"),
        (torch.nn.Linear(2, 2), {"tokenizer": tokenizer}, "from_logits"),
        (prompted, {"tokenizer": tokenizer}, "virtual tokens"),
    ]:
        with pytest.raises(InputError, match=message):
            viz.load(given, **options)
