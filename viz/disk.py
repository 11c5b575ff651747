"""Writing a file whole or not at all, and the folder that Tokenhue keeps its own in."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

from platformdirs import user_data_path

from viz.core.errors import InputError


def data_folder() -> Path:
    return Path(os.environ.get("TOKENHUE_HOME") or user_data_path("tokenhue", appauthor=False)).expanduser()


def write_text(path: str | PathLike[str], parts: Iterable[str]) -> None:
    """A failure leaves the file as it was."""
    with explaining_os_error(path, "written"), ExitStack() as cleanup:
        draft = target = Path(path)
        if target.is_file() or not target.exists():  # a device or a pipe can't be replaced
            target = target.resolve()
            draft = target.with_name(f".{os.urandom(8).hex()}.part")
            cleanup.callback(draft.unlink, missing_ok=True)
            draft.touch(target.stat().st_mode if target.exists() else 0o666)
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.writelines(parts)
        if draft != target:
            draft.replace(target)


@contextmanager
def explaining_os_error(path: str | PathLike[str], done: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} can't be {done}: {str(error.strerror).lower()}. Check the path.") from error
