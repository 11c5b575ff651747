import io
import random
import shutil
from functools import cache
from importlib.resources import files
from types import SimpleNamespace

import pytest
from hypothesis import settings
from transformers import LlamaTokenizer

import viz
from tests.serving import serving, tiny_loader
from tests.support.client import Client
from tests.tiny import SMALL, make_copier, save_tiny
from viz.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENHUE_HOME", str(tmp_path / "home"))


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    """Replies that are given no seed still differ from each other, but not from run to run."""
    monkeypatch.setattr("viz.backends.model.secrets", SimpleNamespace(randbelow=random.Random(0).randrange))


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return viz.load(tiny_folder)


@pytest.fixture(scope="session")
def copier(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("copier"), edit=make_copier)


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `tokenhue` in this process."""

    def run(*arguments, stdin=""):
        capsys.readouterr()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as end:
            main(list(map(str, arguments)))
        return SimpleNamespace(code=end.value.code or 0, **dict(zip(("out", "err"), capsys.readouterr(), strict=True)))

    return run


@pytest.fixture(scope="session")
def real():
    """Loads each real model once."""
    return cache(lambda name: viz.load(name, device="cpu"))


@pytest.fixture(scope="session")
def smol(real):
    return real(SMALL)


@pytest.fixture(scope="session")
def sentencepiece_tokenizer(tmp_path_factory):
    """Mistral's and Zephyr's tokenizer."""
    folder = tmp_path_factory.mktemp("sentencepiece")
    shutil.copy(files("mistral_common") / "data" / "tokenizer.model.v1", folder / "tokenizer.model")
    return LlamaTokenizer.from_pretrained(folder, add_bos_token=True)


@pytest.fixture(scope="session")
def sentencepiece(tmp_path_factory, sentencepiece_tokenizer):
    folder = tmp_path_factory.mktemp("mistral")
    return viz.load(save_tiny(folder, tokenizer=sentencepiece_tokenizer, vocab_size=32000, eos_token_id=2))


@pytest.fixture(scope="session")
def running(tmp_path_factory, tiny_folder):
    with serving(tmp_path_factory.mktemp("home"), tiny_loader(tiny_folder)) as running:
        yield running


@pytest.fixture
def client(running):
    with Client(running.url) as client:
        yield client
