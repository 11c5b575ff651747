import pytest
from playwright.sync_api import expect

from tests.browser.pages import AppPage
from tests.support.chromium import chromium

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_page(browser):
    """Opens pages, each as another visitor. None of them may throw, or ask another host for anything."""
    contexts, faults = [], []

    def open_page(**options):
        context = browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options)
        context.set_default_timeout(20_000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        local = ("http://127.0.0.1:", "http://127.0.0.2:", "data:", "blob:", "file:")
        context.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
        contexts.append(context)
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def visit(new_page, running):
    return lambda url=running.url, **options: AppPage(new_page(**options), url)


@pytest.fixture
def app(visit):
    return visit()
