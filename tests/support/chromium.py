"""Starts Chromium, for the benchmarks and the tests."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

# The shell comes first: a whole browser also builds its own interface for each window, which is slow.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium() -> Iterator[Browser]:
    """The one on PATH or, with none there, Playwright's own."""
    path = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser
