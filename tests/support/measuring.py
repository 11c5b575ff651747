"""Time and memory."""

import re
import time
from collections.abc import Callable
from pathlib import Path


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_memory() -> float:
    """In GB. This is Linux's figure for this program alone; getrusage would count the parent's peak too."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert peak
    return int(peak[1]) * 1024 / 1e9
