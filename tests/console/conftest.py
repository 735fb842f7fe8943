import pytest

from tests.console.fleet import POLICY, TRACE_URL
from tests.support.parts import program
from tests.support.servers import serving


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("console"), "--trace-url", TRACE_URL, policy=POLICY) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "install Chromium"))


@pytest.fixture
def page(browser):
    """Any script error, refusal by the content policy, or request to elsewhere fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        context.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield context.new_page()
    assert not faults
