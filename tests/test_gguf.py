"""GGUF files, against the checkpoints that they were written from and against llama.cpp itself."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import gguf
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import viz
from tests.support.gguf_file import write_gguf
from tests.support.servers import MODEL, llama_server, program
from tests.tiny import CHATML, PLANTED, PROSE, SMALL, ask, plain_model, save_tiny, tiny_tokenizer, worst_error
from viz import ModelError
from viz.backends.local import placement
from viz.backends.local.gguf import file
from viz.backends.local.loading import find_checkpoint

LLAMA3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 512}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}
# Each has settings that transformers' own reading of the file loses.
CASES = {
    "llama": {
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3},
        "max_position_embeddings": 131_072,
        "attention_bias": True,
    },
    "qwen2": {"rope_parameters": YARN, "tie_word_embeddings": True},
    "qwen3": {},
    "qwen3_moe": {},
    "gemma2": {"query_pre_attn_scalar": 8},
    "gemma3_text": {
        "query_pre_attn_scalar": 8,
        "num_hidden_layers": 6,
        "layer_types": None,
        "rope_parameters": GEMMA3_ROPE,
    },
    "phi3": {"sliding_window": 2048},
    "lfm2": {"block_auto_adjust_ff_dim": False},
}


@pytest.fixture(scope="module")
def tiny_file(tiny_folder, tmp_path_factory):
    return write_gguf(tiny_folder, tmp_path_factory.mktemp("gguf") / "my model.gguf")


@pytest.mark.parametrize("family", CASES)
def test_a_file_gives_the_numbers_of_its_checkpoint(family, tmp_path):
    folder = save_tiny(tmp_path / "folder", family, **CASES[family])
    trace = viz.load(write_gguf(folder, tmp_path / "model.gguf")).score(PROSE)
    assert trace.arithmetic == "float32"
    assert trace.ids == tiny_tokenizer().encode(PROSE)
    assert worst_error(trace, plain_model(folder), stepwise=family == "phi3") < 1e-4


@pytest.mark.servers
@pytest.mark.parametrize("family", CASES)
def test_llama_cpp_reads_the_same_model_from_the_file(family, tmp_path):
    """So the files of the test above are laid out as real ones are."""
    folder = save_tiny(tmp_path, family, **CASES[family])
    with llama_server(weights=folder) as url:
        whole_character = {tiny_tokenizer().convert_tokens_to_ids("a"): 100}
        trace = viz.load(MODEL, server=url).generate(PROSE, max_tokens=1, temperature=0, logit_bias=whole_character)
    assert worst_error(trace, plain_model(folder)) < 0.01


@pytest.mark.servers
def test_a_file_that_llama_cpp_quantised(tmp_path, smol):
    quantize = Path(program("llama-server")).with_name("llama-quantize")
    original, path = write_gguf(SMALL, tmp_path / "original.gguf"), tmp_path / "small.gguf"
    subprocess.run([quantize, original, path, "Q4_K_M"], check=True, capture_output=True)
    model, question = viz.load(path), ask("What is the capital of France?")
    trace = model.generate(question, temperature=0)
    assert ("Paris" in trace.text, trace.finish, trace.arithmetic) == (True, "eos", "float32, Q4_K_M weights")
    assert trace.context_ids == smol.generate(question, max_tokens=1).context_ids
    assert model.shares_vocabulary(smol)
    assert model.score(PROSE).summary.perplexity == pytest.approx(smol.score(PROSE).summary.perplexity, rel=0.15)


def test_the_command_chats_as_with_the_folder(command, tiny_file, tiny):
    result = command("generate", "Hello", "--model", tiny_file, "--seed", 1, "--max-tokens", 8, "--format", "json")
    trace, expected = viz.Trace.from_dict(json.loads(result.out)), tiny.generate(ask("Hello"), seed=1, max_tokens=8)
    assert (trace.model, trace.context_ids, trace.ids) == ("my model.gguf", expected.context_ids, expected.ids)


def test_an_audit_finds_the_planted_tokens(copier, tmp_path):
    report = viz.audit_vocabulary(write_gguf(copier, tmp_path / "model.gguf"), top=8)
    assert sorted(token.id for token in report.verified) == PLANTED


def test_digits_split_as_in_the_original_tokenizer(tmp_path):
    original, text = AutoTokenizer.from_pretrained(SMALL), "if x:\n    12 +  345\t\t6 🦩"
    folder = save_tiny(tmp_path, tokenizer=original, vocab_size=len(original))
    vocabulary = find_checkpoint(str(write_gguf(folder, tmp_path / "model.gguf")), None, None).vocabulary()
    assert vocabulary.encode(text) == Tokenizer.from_file(hf_hub_download(SMALL, "tokenizer.json")).encode(text).ids


def test_the_token_that_ends_a_turn_ends_a_reply(tmp_path):
    tokenizer = tiny_tokenizer(CHATML.replace("<|im_end|>", "<end_of_turn>"))
    tokenizer.add_tokens(["<end_of_turn>"], special_tokens=True)
    model = viz.load(write_gguf(save_tiny(tmp_path, tokenizer=tokenizer), tmp_path / "model.gguf"))
    assert model.generate(ask("Hello"), prefix=[tokenizer.convert_tokens_to_ids("<end_of_turn>")]).text == ""


def test_a_file_that_would_not_fit_unpacked(tiny_file, monkeypatch):
    monkeypatch.setattr(placement, "free_memory", lambda device: 1000)
    with pytest.raises(ModelError, match=r"unpacked.*`llama-server --model '.*my model.gguf' .*`tokenhue --server "):
        viz.load(tiny_file)


def test_a_tokenizer_that_would_split_text_wrongly_is_refused(tiny_folder, tmp_path):
    with pytest.raises(ModelError, match=r"deepseek-coder.*llama-server"):
        viz.load(write_gguf(tiny_folder, tmp_path / "model.gguf", split="deepseek-coder"))


def test_rope_frequencies_that_would_be_lost_are_refused(tmp_path):
    rope = CASES["llama"]["rope_parameters"] | {"original_max_position_embeddings": 64}
    with pytest.raises(ModelError, match=r"rope frequencies.*llama-server"):
        viz.load(write_gguf(save_tiny(tmp_path, rope_parameters=rope), tmp_path / "model.gguf"))


@pytest.mark.parametrize(
    ("architecture", "numbers", "message"),
    [
        ("starcoder2", {}, "starcoder2"),
        ("llama", {"llama.expert_count": 8}, "experts"),
        ("llama", {"split.count": 3}, "llama-gguf-split"),
    ],
)
def test_a_file_that_transformers_would_misread(tmp_path, architecture, numbers, message):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", architecture)
    for key, value in numbers.items():
        writer.add_uint32(key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(ModelError, match=f"{message}.*llama-server"):
        viz.load(tmp_path / "model.gguf")


@pytest.mark.parametrize("kept", [0, 3, 200, -5000])
def test_a_file_that_was_cut_short(tiny_file, tmp_path, kept):
    (tmp_path / "model.gguf").write_bytes(tiny_file.read_bytes()[:kept])
    with pytest.raises(ModelError, match="can't be loaded"):
        viz.load(tmp_path / "model.gguf")


def test_a_missing_file_and_a_folder_of_files(tiny_file):
    for name in ("missing.gguf", tiny_file.with_name("missing.gguf")):
        with pytest.raises(ModelError, match="There is no file"):
            viz.load(name)
    with pytest.raises(ModelError, match=r"name one: .*/FILE\.gguf"):
        viz.load(tiny_file.parent)


@pytest.fixture
def hub(tiny_file, monkeypatch):
    """Stands in for a repository that holds the tiny file."""
    hub = SimpleNamespace(parameters=10**5, downloads=[])
    monkeypatch.setattr(file, "model_info", lambda *_, **__: SimpleNamespace(gguf={"total": hub.parameters}))
    monkeypatch.setattr(file, "download", lambda *request: hub.downloads.append(request[:3]) or tiny_file.parent)
    return hub


def test_a_named_file_on_the_hub(hub, tiny_file):
    model = viz.load("owner/repository/my model.gguf", revision="tag")
    assert hub.downloads == [("owner/repository", "tag", ["my model.gguf"])]
    assert model.revision == f"{tiny_file.parent.name}+my model"
    with pytest.raises(ModelError, match=r"has no file “other\.gguf”"):
        viz.load("owner/repository/other.gguf")


def test_a_file_on_the_hub_is_refused_before_its_download(hub):
    hub.parameters = 10**13
    with pytest.raises(ModelError, match=r"llama-server --hf-repo owner/repository --hf-file big/model\.gguf"):
        viz.load("owner/repository/big/model.gguf")
    assert not hub.downloads
