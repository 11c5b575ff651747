"""Vision-language checkpoints, Mistral's tokenizer files, and what a generation config asks for."""

import json
from importlib.resources import files

import pytest
import torch
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from transformers import AutoConfig, AutoModelForImageTextToText, GenerationConfig
from transformers.integrations.mistral import convert_tekken_tokenizer

import viz
from tests.tiny import CHATML, PROSE, ask, plain_model, save_tiny, tiny_config, tiny_tokenizer, worst_error

PIXTRAL = {"model_type": "pixtral", "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}, "head_dim": 8}
VISION_LANGUAGE = {
    "Mistral Small 3": ("mistral3", tiny_config("mistral") | {"model_type": "mistral"}, PIXTRAL),
    "Ministral 3": ("mistral3", tiny_config("llama") | {"model_type": "ministral3", "head_dim": 8}, PIXTRAL),
    "Qwen2.5-VL": ("qwen2_5_vl", tiny_config("qwen2") | SECTIONS, QWEN_VISION),
    "Qwen3-VL": ("qwen3_vl", tiny_config("qwen3") | SECTIONS, QWEN_VISION | {"deepstack_visual_indexes": []}),
    "Qwen3.5": ("qwen3_5", tiny_config("qwen3_5_text"), QWEN_VISION),
}


@pytest.mark.parametrize(("kind", "text", "vision"), VISION_LANGUAGE.values(), ids=VISION_LANGUAGE)
def test_the_text_side_of_a_vision_language_checkpoint(kind, text, vision, tmp_path):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, text_config=dict(text), vision_config=dict(vision))
    AutoModelForImageTextToText.from_config(config).bfloat16().save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    model, plain = viz.load(tmp_path), AutoModelForImageTextToText.from_pretrained(tmp_path, dtype=torch.float32)
    first = model.generate(ask("Hello"), max_tokens=12, seed=1)
    traces = [
        first,
        *model.generate_many([*ask("Hello"), first.as_message(), *ask("And?")], 3, max_tokens=6, stop=["e"]),
        *model.score_many([PROSE, "The ferry"]),
    ]
    assert max(worst_error(trace, plain) for trace in traces) < 1e-4
    assert (model.network.forward.memory, model.context_length) == ("chunks", 2048)


def test_a_template_that_a_processor_saved(tmp_path, tiny):
    save_tiny(tmp_path, tokenizer=tiny_tokenizer(None))
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHATML}))
    found, expected = (model.generate(ask("Hello"), max_tokens=1) for model in (viz.load(tmp_path), tiny))
    assert found.context_ids == expected.context_ids


@pytest.mark.parametrize("has_tokenizer_json", [False, True])
def test_a_folder_with_tekken_json(tmp_path, has_tokenizer_json):
    save_tiny(tmp_path, "mistral", vocab_size=3000)
    for path in (*tmp_path.glob("tokenizer*"), *tmp_path.glob("chat_template*")):
        path.unlink()
    tekken, path = (
        json.loads((files("mistral_common") / "data/tekken_240718.json").read_bytes()),
        tmp_path / "tekken.json",
    )
    tekken["config"]["default_vocab_size"] = 3000
    path.write_text(json.dumps(tekken | {"vocab": tekken["vocab"][:2000]}))
    if has_tokenizer_json:
        converted = convert_tekken_tokenizer(str(path))
        converted.add_bos_token, converted.chat_template = True, None
        converted.save_pretrained(tmp_path)
    model, reference = viz.load(tmp_path), MistralTokenizer.from_file(path)
    messages = ask("What's 12 🦩 [INST] for?")
    expected = reference.encode_chat_completion(ChatCompletionRequest(messages=messages)).tokens
    assert list(model.generate(messages, max_tokens=1).context_ids) == expected
    scored = model.score(PROSE)
    assert [*scored.context_ids, *scored.ids] == reference.instruct_tokenizer.tokenizer.encode(PROSE, True, False)
    assert scored.text == PROSE


def test_suppressed_tokens_are_shown_but_never_drawn(tmp_path, tiny):
    free = tiny.generate(PROSE, max_tokens=1, temperature=0).tokens[0]
    folder, (always, at_first) = save_tiny(tmp_path), (candidate.id for candidate in free.top[:2])
    GenerationConfig(suppress_tokens=[always], begin_suppress_tokens=[at_first]).save_pretrained(folder)
    model = viz.load(folder)
    trace = model.generate(PROSE, max_tokens=20, temperature=0)
    expected = plain_model(folder).generate(torch.tensor([trace.context_ids]), max_new_tokens=len(trace.ids))
    assert [*trace.context_ids, *trace.ids] == expected[0].tolist()
    first = trace.tokens[0]
    assert (first.rank, [one.cut_by for one in first.top[:3]]) == (3, ["suppress_tokens", "suppress_tokens", None])
    assert first.top[0].probability == pytest.approx(free.probability)
    later = model.inspect(trace, 1).sampler
    assert (later.cut_by(always), later.cut_by(at_first) == "suppress_tokens") == ("suppress_tokens", False)
    assert viz.Trace.from_dict(trace.to_dict()) == trace
