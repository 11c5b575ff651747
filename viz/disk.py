"""Writing a file whole or not at all, and the folder that Tokenhue keeps its own in."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TextIO

from platformdirs import user_data_path

from viz.core.errors import InputError


def data_folder() -> Path:
    return Path(os.environ.get("TOKENHUE_HOME") or user_data_path("tokenhue", appauthor=False)).expanduser()


def write_text(path: str | PathLike[str], parts: Iterable[str]) -> None:
    """A failure leaves the file as it was."""
    with explaining_os_error(path, "written"):
        if not is_replaceable(Path(path)):
            with _open(Path(path)) as file:
                file.writelines(parts)
            return
        target = Path(path).resolve()
        with _draft_beside(target) as draft:
            with _open(draft) as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)


def _open(path: Path) -> TextIO:
    """A label may be a file's name that isn't valid Unicode."""
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def check_writable(path: Path) -> None:
    """Tries what `write_text` will do, short of changing the file."""
    with explaining_os_error(path, "written"):
        with suppress(FileNotFoundError):
            path.stat()  # the checks below take any error, such as too long a name, for a missing file
        if path.is_dir():
            raise InputError(f"{path} can't be written: it is a folder. Give a file's name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{path} can't be written: it is read-only. Give another name.")
        if is_replaceable(path):
            with _draft_beside(path.resolve()):
                pass


def is_replaceable(path: Path) -> bool:
    """A device or a pipe isn't."""
    return path.is_file() or not path.exists()


def partial_path(path: Path) -> Path:
    """A free name beside `path`, with the same ending: words.partial.csv, then words.partial-2.csv."""
    beside, number = path.with_stem(f"{path.stem}.partial"), 1
    while beside.is_symlink() or beside.exists():
        number += 1
        beside = path.with_stem(f"{path.stem}.partial-{number}")
    return beside


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        draft.touch(target.stat().st_mode if target.exists() else 0o666)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def explaining_os_error(path: str | PathLike[str], done: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} can't be {done}: {str(error.strerror).lower()}. Check the path.") from error
