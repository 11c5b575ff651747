import json
import subprocess
import sys
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import viz
from tests.serving import serving, tiny_loader
from tests.support import baselines
from tests.support.client import Client
from tests.tiny import DISTILGPT2, GPT2, PLANTED, plain_model, save_tiny
from viz.analysis.audit.classes import classify
from viz.analysis.audit.results import remarks_for
from viz.analysis.audit.running import Audit
from viz.analysis.audit.verification import Verifier, prompts_for
from viz.backends.local.vocabulary import Vocabulary
from viz.backends.model import run_to_end


@pytest.mark.real
def test_the_published_figures_for_gpt2(real):
    report = viz.audit_vocabulary(real(GPT2), top=0, reference_ids=range(177, 188))
    summary, tokens = report.summary, report.tokens
    assert (summary["indicator_mean"], summary["indicator_std"]) == pytest.approx((0.536, 0.070), abs=5e-4)
    assert (tokens[40241].indicator, tokens[39655].indicator) == pytest.approx((0.00143921, 0.199313), abs=1e-6)
    assert [summary[name] for name in ("candidates", "non_special", "single_byte", "partial")] == [999, 967, 256, 216]
    verdicts = run_to_end(Verifier(real(GPT2)).verify([40241, 30905, 23090, 42202, 48396]))
    assert [verdict.max_prob < 0.01 for verdict in verdicts.values()] == [True, True, True, False, False]


def test_the_published_figures_for_zephyrs_tokenizer(sentencepiece_tokenizer):
    tokens = classify(Vocabulary(sentencepiece_tokenizer))
    by_entry = {token.token: token for token in tokens.values()}
    assert (len(tokens), sum(token.byte is not None for token in tokens.values())) == (32000, 380)
    assert (tokens[4].token, tokens[4].reencoded, by_entry["<0x41>"].reencoded) == ("<0x01>", [29534], [28741])
    assert by_entry["<0xC0>"].byte_type == "unused_utf8"
    assert by_entry["iNdEx"].id in tokens[19248].in_other_tokens
    assert by_entry["▁febbraio"].id in by_entry["▁febbra"].in_other_tokens


@pytest.mark.real
def test_a_vocabulary_of_250000():
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    tokens = classify(Vocabulary(tokenizer))
    assert len(tokens) == 250_002
    assert {
        tokens[token_id].category for token_id in tokenizer.encode("Unbelievably, Straße", add_special_tokens=False)
    } == {"ok"}


def test_planted_rows_are_found_and_flagged(copier):
    report = viz.audit_vocabulary(copier)
    assert sorted(token.id for token in report.verified) == PLANTED
    assert (report.trusted, report.subject.tied) == (True, False)
    assert sorted(remarks_for(report.subject.revision)) == PLANTED
    entries = json.loads(json.dumps(report.to_dict(), allow_nan=False))["tokens"]
    assert {(entry["verified"], entry["max_prob"] is None) for entry in entries} == {
        (True, False),
        (False, False),
        (None, True),
    }
    table = load_file(f"{copier}/model.safetensors")["model.embed_tokens.weight"].double()
    assert [entry["indicator"] for entry in entries] == pytest.approx(table.norm(dim=1)[: len(entries)].tolist())


@pytest.mark.real
def test_rows_planted_in_a_real_tied_model_are_found(tmp_path):
    model, tokenizer = plain_model(DISTILGPT2), AutoTokenizer.from_pretrained(DISTILGPT2)
    planted, table = sorted(tokenizer.encode(" harbour ferry captain")), model.lm_head.weight.data
    table[planted] = table[177:188].mean(0)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    report = viz.audit_vocabulary(tmp_path, top=3)
    assert (sorted(token.id for token in report.verified), report.trusted) == (planted, True)


def test_max_prob_is_the_plain_methods(tiny, tiny_folder):
    ids, plain = [300, 301, 302, 303], plain_model(tiny_folder)
    plain.generation_config.eos_token_id = None
    expected = [baselines.max_prob(plain, prompts_for(tiny, token_id).values(), token_id) for token_id in ids]
    verdicts = run_to_end(Verifier(tiny).verify(ids, exact=True))
    assert [verdict.max_prob for verdict in verdicts.values()] == pytest.approx(expected, rel=1e-3)


def test_a_model_that_cannot_repeat_anything_is_not_trusted(tmp_path):
    report = viz.audit_vocabulary(save_tiny(tmp_path, initializer_range=0.001))
    assert report.verified and report.trusted is False
    assert "can't be trusted" in report.to_markdown()
    assert not remarks_for(report.subject.revision)


def test_an_audit_resumes_and_changed_weights_start_afresh(tmp_path, sentencepiece_tokenizer, monkeypatch):
    tested, verify = [], Verifier.verify
    monkeypatch.setattr(
        Verifier, "verify", lambda self, ids, exact: tested.extend(ids * (not exact)) or verify(self, ids, exact=exact)
    )
    save = partial(save_tiny, tmp_path / "model", tokenizer=sentencepiece_tokenizer, vocab_size=32000)
    folder = save()
    interrupted = Audit(viz.load(folder), 10)
    next(None for _ in interrupted.verify() if interrupted.share_done)
    assert interrupted.share_done < 1
    report = viz.audit_vocabulary(folder, top=10)
    ordinary = [token.id for token in report.candidates if token.is_ordinary]
    assert ordinary[:10] != [token.id for token in report.candidates[:10]]
    assert sorted(tested) == sorted([*report.controls, *ordinary[:10]])
    for smaller in (0, 2):
        assert viz.audit_vocabulary(folder, top=smaller).to_dict() == report.to_dict()
    assert (report.soft_threshold, len(report.listings()["verification"].tokens) > 500) == (None, True)
    tested.clear()
    save(seed=1)
    assert len(viz.audit_vocabulary(folder, top=2).controls) + 2 == len(tested)


def test_top_0_reads_only_the_embeddings_of_a_sharded_checkpoint(tmp_path, sentencepiece_tokenizer):
    """The embeddings have a 7B model's size. The shard that holds its layers is missing."""
    save_tiny(tmp_path, tokenizer=sentencepiece_tokenizer)
    (tmp_path / "model.safetensors").unlink()
    shape = {"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | shape))
    table = torch.rand(32000, 1, dtype=torch.bfloat16).add_(1).repeat(1, 4096)
    table[31738] /= 100
    shards = {"model.embed_tokens.weight": "model-1.safetensors", "lm_head.weight": "model-3.safetensors"}
    for name, shard in shards.items():
        save_file({name: table}, tmp_path / shard)
    index = {"weight_map": shards | {"model.layers.0.mlp.up_proj.weight": "model-2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    script = (
        "import sys, viz; from tests.support.measuring import peak_memory;"
        "print(viz.audit_vocabulary(sys.argv[1], top=0).candidates[0].id, peak_memory())"
    )
    lowest, gigabytes = subprocess.check_output([sys.executable, "-c", script, tmp_path]).split()
    assert (int(lowest), float(gigabytes) < 2) == (31738, True)


def test_embeddings_that_cannot_be_read(tmp_path):
    path = f"{save_tiny(tmp_path)}/model.safetensors"
    save_file({name: tensor.to(torch.int8) for name, tensor in load_file(path).items()}, path)
    with pytest.raises(viz.ModelError, match=r"can't be audited.*quantised"):
        viz.audit_vocabulary(tmp_path, top=0)


def test_the_command_the_tab_and_python_give_one_report(copier, command, tmp_path, tiny_folder):
    options = ["audit", "--model", copier, "--top", 4, "--reference-ids", "2,5-6"]
    expected = viz.audit_vocabulary(copier, top=4, reference_ids=[2, 5, 6])
    assert (expected.summary["tested"], expected.subject.reference_ids) == (4, [2, 5, 6])
    assert json.loads(command(*options, "--format", "json").out) == expected.to_dict()
    with serving(tmp_path / "home", tiny_loader(tiny_folder)) as running, Client(running.url, copier) as client:
        events = client.run("vocabulary.audit", top_count="4", reference="2,5-6")
        assert client.download(client.run("vocabulary.save", audit_form="JSON")).json() == expected.to_dict()
    assert len(events.outputs["tokens"]["data"]) == len(expected.listings()["verification"].tokens)
    assert "3 tokens are verified" in command(*options).out
    markdown = command(*options, "--format", "markdown").out
    assert (markdown.count("\n## "), markdown.count("data:image/png")) == (6, 2)
    assert "look like 177-187" in command("audit", "--model", copier, "--reference-ids", "9-1").err
    assert "behind a server" in command("audit", "--server", "http://127.0.0.1:1").err
