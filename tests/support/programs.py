"""The installed command, and the app in a process of its own."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOKENHUE = Path(sys.executable).with_name("tokenhue")


@contextmanager
def app_process(*arguments: object, home: str | None = None) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yields the process, and the address that it printed."""
    command = [sys.executable, str(ROOT / "app.py"), *map(str, arguments)]
    environment = os.environ | ({"TOKENHUE_HOME": home} if home else {})
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process, re.findall(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()
