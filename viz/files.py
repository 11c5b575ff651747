"""Users' files, as text, and the folder that Tokenhue keeps its own in."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes
from platformdirs import user_data_path

from viz.errors import InputError

MAX_TEXT_BYTES = 10 * 2**20  # about three times War and Peace


def data_folder() -> Path:
    return Path(os.environ.get("TOKENHUE_HOME") or user_data_path("tokenhue", appauthor=False)).expanduser()


def check_size(size: int, name: str, limit: int = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise InputError(f"{name} is larger than the limit of {limit // 2**20:,} MB. Split it into parts.")


def decode(data: bytes, name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """The text, with no BOM, with Unix line ends, and without the last line's. Valid UTF-8 is always read as UTF-8."""
    check_size(len(data), name, limit)
    readings = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1e9, preemptive_behaviour=False)
    reading = next((one for one in readings if "utf_8" in one.could_be_from_charset), readings.best())
    if reading is None or "\0" in (text := str(reading)):
        raise InputError(f"{name} isn't text in UTF-8, UTF-16 or Windows-1252. Save it as plain text, in UTF-8.")
    if not text.strip():
        raise InputError(f"{name} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")


def read_text(path: str | PathLike[str], limit: int = MAX_TEXT_BYTES) -> str:
    with _explaining(path, "read"), Path(path).open("rb") as file:
        check_size(os.fstat(file.fileno()).st_size, str(path), limit)
        return decode(file.read(limit + 1), str(path), limit)


def write_text(path: str | PathLike[str], parts: Iterable[str]) -> None:
    """A failure leaves the file as it was."""
    with _explaining(path, "written"), ExitStack() as cleanup:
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
def _explaining(path: str | PathLike[str], done: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} can't be {done}: {str(error.strerror).lower()}. Check the path.") from error
