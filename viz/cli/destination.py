"""The file or stream that a command writes to. It is checked before the work, so that none is wasted."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from viz.cli.messages import PROGRESS_LINE, complain, tell
from viz.cli.options import STANDARD_INPUT
from viz.cli.stopping import saving
from viz.core.errors import InputError, TokenhueError
from viz.disk import check_writable, explaining_os_error, is_replaceable, partial_path, write_text
from viz.exports import FORMATS


@dataclass(frozen=True)
class Destination:
    form: str
    path: Path | None  # None for standard output

    @staticmethod
    def checked(
        form: str | None, path: Path | None, inputs: Iterable[str | None] = (), formats: Mapping[str, str] = FORMATS
    ) -> Destination:
        if not path:
            return Destination(form or "terminal", None)
        check_writable(path)
        if path.is_file() and any(_is_same_file(path, name) for name in (*inputs, STANDARD_INPUT) if name):
            raise InputError(f"{path} is also an input, and would be overwritten. Give --output another name.")
        return Destination(form or formats.get(path.suffix.lower(), "terminal"), path)

    def write(self, parts: Iterable[str]) -> None:
        """Data is UTF-8 whatever the locale; text for people is in the terminal's encoding."""
        if self.path:
            with saving():
                write_text(self.path, parts)
            return
        encoding = sys.stdout.encoding if self.form == "terminal" else "utf-8"
        sys.stdout.buffer.writelines(part.encode(encoding, "replace") for part in parts)
        sys.stdout.buffer.flush()

    def write_live(self, parts: Iterable[str]) -> None:
        """Each part as it comes, straight into the file."""
        if self.path:
            with explaining_os_error(self.path, "written"), self.path.open("wb") as file:
                for part in parts:
                    file.write(part.encode())
                    file.flush()
            return
        for part in parts:
            PROGRESS_LINE.wipe()
            self.write([part])

    def write_partial(self, parts: Iterable[str], extent: str) -> None:
        """Beside the file that was asked for, never in its place. A failure here doesn't hide why the work ended."""
        try:
            if self.path and is_replaceable(self.path):
                beside = partial_path(self.path)
                Destination(self.form, beside).write(parts)
                tell(f"Partial: {extent}. It is in {beside}, and {self.path} wasn't touched.")
            else:
                self.write(parts)
                tell(f"Partial: {extent}.")
        except (TokenhueError, OSError) as error:
            complain(f"What was done couldn't be kept: {error}")


def _is_same_file(path: Path, name: str) -> bool:
    with suppress(OSError):  # a missing input is reported when it is read
        return os.path.samestat(path.stat(), os.fstat(0) if name == STANDARD_INPUT else Path(name).stat())
    return False
