"""Uploads and downloads on their way through Gradio: whose each is, and when it is deleted."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from gradio.utils import get_upload_folder

from viz.disk import write_text
from viz.ui.limits import MAX_FILE_BYTES_IN_ALL, MAX_FILES_EACH
from viz.ui.visitors import Visitor


class Files:
    def __init__(self) -> None:
        self._sizes: dict[tuple[str, str], int] = {}  # by visitor and path, oldest first
        self._lock = threading.Lock()

    @cached_property
    def folder(self) -> Path:
        """Inside Gradio's cache, which other users of the machine can read, as they can't this."""
        Path(get_upload_folder()).mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="tokenhue-", dir=get_upload_folder())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def holds(self, visitor: Visitor, path: str) -> bool:
        return (visitor.name, path) in self._sizes

    def grant(self, visitor: Visitor, path: str) -> None:
        with self._lock:
            self._sizes.pop((visitor.name, path), None)
            self._sizes[visitor.name, path] = Path(path).stat().st_size
            for place in [place for place in self._sizes if place[0] == visitor.name][:-MAX_FILES_EACH]:
                self._drop(place)
            while len(self._sizes) > 1 and sum(self._sizes.values()) > MAX_FILE_BYTES_IN_ALL:
                self._drop(next(iter(self._sizes)))

    def write(self, visitor: Visitor, name: str, parts: Iterable[str]) -> str:
        path = Path(tempfile.mkdtemp(dir=self.folder), name)
        write_text(path, parts)
        self.grant(visitor, str(path))
        return str(path)

    def _drop(self, place: tuple[str, str]) -> None:
        del self._sizes[place]
        if all(path != place[1] for _, path in self._sizes):  # equal uploads are one file
            Path(place[1]).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
