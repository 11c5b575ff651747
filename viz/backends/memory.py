"""Gives back the memory of models that are no longer used."""

import ctypes
import gc
import sys
from contextlib import suppress

lazy from viz.backends.local.placement import empty_device_caches


def free_dropped_models() -> None:
    """Call it once the last reference to a model has gone, so that the next model finds that memory free."""
    gc.collect()
    if "viz.backends.local.placement" in sys.modules:  # else no local model was loaded, and torch is slow to import
        empty_device_caches()
    with suppress(OSError):  # glibc would keep the freed weights' memory, scattered among its threads' heaps
        ctypes.CDLL("libc.so.6").malloc_trim(0)
