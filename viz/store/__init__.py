"""What Tokenhue keeps on disk."""

import os
from pathlib import Path

from platformdirs import user_data_path


def data_folder() -> Path:
    return Path(os.environ.get("TOKENHUE_HOME") or user_data_path("tokenhue", appauthor=False)).expanduser()
