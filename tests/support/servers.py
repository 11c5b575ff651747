"""Starts a real llama-server or Ollama on loopback, with the small chat model. `make test-servers` installs them."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support.gguf_file import write_gguf
from viz.backends.local.checkpoint import Checkpoint

MODEL = "smollm2"
_WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
_INSTALLED = Path(__file__).parents[2] / ".servers"
_START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def program(name: str) -> str | None:
    return shutil.which(name, path=_INSTALLED / name / "bin") or shutil.which(name)


@contextmanager
def _running(name: str, arguments: list[str], ready: str, environment: dict[str, str]) -> Iterator[None]:
    path = program(name)
    if not path:
        raise FileNotFoundError(f"{name} isn't installed. Run: make test-servers")
    with tempfile.TemporaryFile() as log:
        server = psutil.Popen([path, *arguments], env=os.environ | environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(ready):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{name} didn't start:\n{log.read()[-2000:].decode(errors='replace')}")
                time.sleep(0.1)
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in (*server.children(recursive=True), server):
                    process.kill()
            server.wait()


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def llama_server(*options: str, weights: str = _WEIGHTS, quantised: str = "") -> Iterator[str]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        path, url = write_gguf(weights, Path(folder, "model.gguf")), f"http://127.0.0.1:{port}"
        if quantised:
            original, path = path, path.with_stem(quantised)
            quantise = Path(program("llama-server") or "").with_name("llama-quantize")
            subprocess.run([quantise, original, path, quantised], check=True, capture_output=True)
        arguments = ["-m", str(path), "--alias", MODEL, "--host", "127.0.0.1", "--port", str(port), "-c", "2048"]
        with _running("llama-server", [*arguments, *options, "--offline"], f"{url}/health", {}):
            yield url


@contextmanager
def ollama() -> Iterator[str]:
    host = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as folder:
        environment = {"OLLAMA_HOST": host, "OLLAMA_MODELS": f"{folder}/models", "OLLAMA_NO_CLOUD": "1", "HOME": folder}
        checkpoint = Checkpoint.find(_WEIGHTS)
        checkpoint.fetch_weights(None)
        source = shutil.copytree(checkpoint.folder, Path(folder, "source"))
        (source / "Modelfile").write_text("FROM .")
        with _running("ollama", ["serve"], f"http://{host}/api/version", environment):
            create = [program("ollama") or "", "create", MODEL]
            subprocess.run(create, cwd=source, env=os.environ | environment, check=True, capture_output=True)
            yield f"http://{host}"
