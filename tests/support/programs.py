"""The installed command."""

import sys
from pathlib import Path

TOKENHUE = Path(sys.executable).with_name("tokenhue")
