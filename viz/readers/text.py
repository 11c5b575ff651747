"""What a user gave to be read, as text."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

lazy import chardet

from viz.core.errors import InputError
from viz.disk import explaining_os_error

MAX_TEXT_BYTES = 10 * 2**20  # about three times War and Peace

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Each further candidate makes the guess for a short file worse.
_LEGACY = {
    "cp1250": "Windows-1250",
    "cp1251": "Windows-1251",
    "cp1252": "Windows-1252",
    "koi8-r": "KOI8-R",
    "cp932": "Shift JIS",
    "gb18030": "GB18030",
    "cp949": "EUC-KR",
    "big5hkscs": "Big5",
}
_BEYOND_ASCII = re.compile(r"[ -~]{0,12}[^\0-\x7f].{0,12}")
_FENCED = re.compile(r"(\s*)```\w*(\n.*)\n```\s*", re.DOTALL)


def unfenced(text: str) -> str:
    """A table or JSON, without the Markdown fence in which it was copied. Its lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def check_size(size: int, name: str, limit: int = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise InputError(f"{name} is larger than the limit of {limit // 2**20:,} MB. Split it into parts.")


@dataclass(frozen=True)
class Source:
    """A file's bytes, or text that was pasted."""

    content: bytes | str = field(repr=False)
    name: str  # for messages
    limit: int = MAX_TEXT_BYTES
    encoding: str | None = None  # detected, unless it is given

    def __post_init__(self) -> None:
        data = self.content.encode(errors="replace") if isinstance(self.content, str) else self.content
        check_size(len(data), self.name, self.limit)

    @staticmethod
    def from_path(
        path: str | PathLike[str], *, name: str | None = None, limit: int = MAX_TEXT_BYTES, encoding: str | None = None
    ) -> Source:
        name = name or str(path)
        with explaining_os_error(name, "read"), Path(path).open("rb") as file:
            check_size(os.fstat(file.fileno()).st_size, name, limit)
            return Source(file.read(limit + 1), name, limit, encoding)

    @cached_property
    def text(self) -> str:
        """A file's text has no BOM, has Unix line ends, and lacks the last line's. Pasted text stays as it is."""
        if isinstance(self.content, str):
            return self.content
        try:
            text = self.content.decode(self._encoding).removeprefix("\ufeff")
        except LookupError:
            raise InputError(f"There is no encoding called “{self.encoding}”. Try a name such as cp1251.") from None
        except ValueError:
            kind = self.encoding or "an encoding that could be recognised"
            raise InputError(f"{self.name} isn't text in {kind}. Save it as UTF-8, or give its --encoding.") from None
        if "\0" in text:
            raise InputError(f"{self.name} isn't text: it holds a NUL character. Save it as plain text, in UTF-8.")
        if not text.strip():
            raise InputError(f"{self.name} is empty.")
        return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """A guessed encoding may be wrong, which a few words of the text show at a glance."""
        if self.encoding or self._encoding not in _LEGACY or not (sample := _BEYOND_ASCII.search(self.text)):
            return ()
        return (
            f"{self.short_name} isn't Unicode, and was read as {_LEGACY[self._encoding]}: “{sample[0]}”. "
            "If that looks wrong, save it as UTF-8, or give --encoding.",
        )

    @property
    def short_name(self) -> str:
        """For notes, which travel with exports: it has no folders."""
        return Path(self.name).name.encode(errors="replace").decode()

    @cached_property
    def _encoding(self) -> str:
        if self.encoding or isinstance(self.content, str):
            return self.encoding or "utf-8"
        found = chardet.detect(
            self.content, max_bytes=len(self.content) + 1, include_encodings=[*_UNICODE, *_LEGACY], compat_names=False
        )
        return found["encoding"] or "utf-8"


def lines_of(path: str | PathLike[str], limit: int = MAX_TEXT_BYTES) -> Iterator[bytes]:
    """One at a time, so the limit is each line's, not the file's."""
    with explaining_os_error(path, "read"), Path(path).open("rb") as file:
        while line := file.readline(limit + 1):
            check_size(len(line), f"A line of {path}", limit)
            yield line
