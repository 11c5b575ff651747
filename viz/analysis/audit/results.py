"""Verdicts on disk, one file for each revision of a model. An audit resumes from them, and passages flag by them."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from viz.core.errors import InputError, StoreError
from viz.disk import data_folder, write_text

RESULTS_VERSION = 1


class SavedVerdicts(BaseModel):
    version: int = RESULTS_VERSION
    revision: str
    probed_reference: list[int] = []
    verdicts: dict[int, tuple[float, bool]] = {}  # max_prob, and whether it is a lower bound
    flagged: set[int] = set()

    @staticmethod
    def load(revision: str) -> SavedVerdicts:
        """A missing or damaged file only means that the work is done again."""
        path = _path(revision)
        try:
            data = json.loads(path.read_bytes())
            if data["version"] > RESULTS_VERSION:
                raise StoreError(f"{path} was written by a newer Tokenhue, so this one leaves it alone. Upgrade.")
            return SavedVerdicts.model_validate(data)
        except OSError, ValueError, KeyError, TypeError:
            return SavedVerdicts(revision=revision)

    def save(self) -> None:
        """Another audit of the same model may have saved meanwhile; its verdicts are kept too."""
        theirs = SavedVerdicts.load(self.revision)
        exact = {token_id: verdict for token_id, verdict in theirs.verdicts.items() if not verdict[1]}
        self.verdicts, self.flagged = theirs.verdicts | self.verdicts | exact, theirs.flagged | self.flagged
        path = _path(self.revision)
        try:
            data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            write_text(path, [self.model_dump_json()])
        except (OSError, InputError) as error:
            raise StoreError(f"The audit's verdicts can't be saved: {error}") from error


def remarks_for(revision: str | None) -> Mapping[int, str]:
    """By id, why each under-trained token of that model is flagged."""
    if revision is None:
        return {}
    try:
        path = _path(revision)
        return _remarks(revision, path, path.stat().st_mtime_ns)
    except OSError, StoreError:
        return {}


@lru_cache(maxsize=16)
def _remarks(revision: str, path: Path, modified: int) -> dict[int, str]:
    results = SavedVerdicts.load(revision)
    return {
        token_id: "Under-trained: the model hardly saw this token, and it can derail a reply. "
        f"Asked to repeat it, the model gave it a probability of {results.verdicts[token_id][0]:.1e} at most."
        for token_id in results.flagged & results.verdicts.keys()
    }


def _path(revision: str) -> Path:
    return data_folder() / "audits" / f"{hashlib.sha256(revision.encode()).hexdigest()[:32]}.json"
