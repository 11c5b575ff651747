"""Users' files, as text."""

import os
from os import PathLike
from pathlib import Path

from charset_normalizer import from_bytes

from viz.core.errors import InputError
from viz.disk import explaining_os_error

MAX_TEXT_BYTES = 10 * 2**20  # about three times War and Peace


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
    with explaining_os_error(path, "read"), Path(path).open("rb") as file:
        check_size(os.fstat(file.fileno()).st_size, str(path), limit)
        return decode(file.read(limit + 1), str(path), limit)
