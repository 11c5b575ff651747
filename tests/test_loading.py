import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import peft
import pytest
import torch
from transformers import AutoModelForSequenceClassification

import viz
from tests.tiny import PROSE, config_only, plain_model, save_tiny, tiny_tokenizer, worst_error
from viz import InputError, ModelError
from viz.backends.local import loading


@pytest.mark.parametrize("kind", ["bert", "t5", "vit"])
def test_a_model_that_is_not_causal(tmp_path, kind):
    with pytest.raises(ModelError, match="isn't a causal language model"):
        viz.load(config_only(tmp_path, kind))


def test_a_classifier_is_not_given_a_random_head(tmp_path, tiny_folder):
    AutoModelForSequenceClassification.from_pretrained(tiny_folder).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"lacks weights.*lm_head"):
        viz.load(tmp_path)


def test_remote_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(ModelError, match="code from its own repository"):
        viz.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("config.json", Path.unlink, "no config.json"),
        ("model.safetensors", Path.unlink, "no weights"),
        ("tokenizer*", Path.unlink, "tokenizer"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:5000]), "can't be loaded"),
    ],
)
def test_a_damaged_folder(tmp_path, pattern, damage, message):
    save_tiny(tmp_path)
    for path in tmp_path.glob(pattern):
        damage(path)
    with pytest.raises(ModelError, match=message):
        viz.load(tmp_path)


def test_hub_failures(tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            status, code = {"gated": (403, "GatedRepo"), "unknown": (404, "RepoNotFound")}[self.path.split("/")[4]]
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        def log_message(self, *args):
            pass

    def messages(port, *names):
        script = "import sys, viz\nfor n in sys.argv[1:]:\n try: viz.load(n)\n except viz.ModelError as e: print(e)"
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script, *names], env=environment, text=True).splitlines()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        gated, unknown, path = messages(hub.server_port, "own/gated", "own/unknown", "./no/such/folder")
        hub.shutdown()
    assert "is gated" in gated
    assert "There is no model “own/unknown”" in unknown
    assert "There is no model “./no/such/folder”" in path
    assert "can't be reached" in messages(hub.server_port, "own/offline")[0]


@pytest.mark.parametrize(("option", "message"), [({"device": "abacus"}, "abacus"), ({"dtype": "int3"}, "int3")])
def test_bad_options(tiny_folder, option, message):
    with pytest.raises(InputError, match=message):
        viz.load(tiny_folder, **option)


def test_sixteen_bit_arithmetic_is_named_and_has_a_float32_head(tiny_folder):
    trace = viz.load(tiny_folder, dtype="bfloat16").generate(PROSE, max_tokens=8, seed=1)
    logits = torch.tensor([token.logit for token in trace.tokens])
    assert trace.to_dict()["arithmetic"] == "bfloat16, float32 head"
    assert not torch.equal(logits, logits.bfloat16().float())
    assert 1e-4 < worst_error(trace, plain_model(tiny_folder)) < 0.2


def test_a_config_that_misstates_the_type_rounds_nothing(tmp_path):
    folder = save_tiny(tmp_path, dtype=torch.float32)
    path = tmp_path / "config.json"
    path.write_text(path.read_text().replace("float32", "bfloat16"))
    assert worst_error(viz.load(folder).score(PROSE), plain_model(folder)) < 1e-4


def test_a_lora_adapter(tmp_path, tiny_folder, monkeypatch):
    tuned = peft.get_peft_model(plain_model(tiny_folder), peft.LoraConfig(init_lora_weights=False)).eval()
    tuned.save_pretrained(tmp_path)
    trace = viz.load(tmp_path).generate(PROSE, max_tokens=10, seed=1)
    assert worst_error(trace, tuned) < 1e-4 < worst_error(trace, plain_model(tiny_folder))
    monkeypatch.setattr(loading, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"\[lora\]"):
        viz.load(tmp_path)


def test_a_quantised_checkpoint(tmp_path):
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    original = save_tiny(tmp_path / "original", hidden_size=64, intermediate_size=128)
    eight_bit = BitsAndBytesConfig(load_in_8bit=True)
    quantised = AutoModelForCausalLM.from_pretrained(original, quantization_config=eight_bit, device_map="cpu")
    quantised.save_pretrained(tmp_path / "quantised")
    tiny_tokenizer().save_pretrained(tmp_path / "quantised")
    trace = viz.load(tmp_path / "quantised", device="cpu").score("The harbour was quiet")
    assert trace.arithmetic == "bfloat16, float32 head, bitsandbytes weights"
    assert worst_error(trace, quantised) < 0.05


def test_a_missing_quantisation_package_is_named_before_the_download(tmp_path):
    save_tiny(tmp_path, quantization_config={"quant_method": "hqq", "quant_config": {}})
    (tmp_path / "model.safetensors").unlink()  # as before a download
    with pytest.raises(ModelError, match=r"(?i)isn't installed.*hqq") as error:
        viz.load(tmp_path)
    assert "bitsandbytes" not in str(error.value)


def test_a_folder_has_a_revision_that_follows_its_weights(tmp_path):
    assert viz.load(save_tiny(tmp_path)).revision != viz.load(save_tiny(tmp_path, seed=1)).revision


@pytest.mark.parametrize("dtype", ["auto", "bfloat16"])
def test_attention_code_that_a_config_names_is_not_fetched(tmp_path, dtype):
    folder = save_tiny(tmp_path)
    expected = viz.load(folder, dtype=dtype).score(PROSE).summary
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attn_implementation": "nobody/attention"}))
    assert viz.load(folder, dtype=dtype).score(PROSE).summary == expected


def test_loading_a_model_does_not_disturb_another_that_is_running(tiny_folder, tmp_path):
    model, types = viz.load(save_tiny(tmp_path, "phi")), set()
    logits = model.network.forward.logits
    model.network.forward.logits = lambda rows: types.add(torch.get_default_dtype()) or logits(rows)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(lambda: [viz.load(tiny_folder) for _ in range(5)])
        while not loading.done():
            model.score("The harbour")
    assert (types, len(loading.result())) == ({torch.float32}, 5)
