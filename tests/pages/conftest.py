import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.servers import TOKEN, serving

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture
def server(location):
    with serving(location) as running:
        yield running


@pytest.fixture
def shop(server):
    """A server whose book has learned from the example log."""
    server.book.import_logs(Path(__file__).parents[2] / "examples" / "shop-runs.jsonl")
    server.book.reflect()
    return server


@pytest.fixture(scope="module")
def browser():
    """One for a module, since Playwright's event loop would be in the way of other modules' async tests."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture
def sign_in(browser):
    """Gives a signed-in tab. A test fails if it ran a script, broke the content policy, or asked another host."""
    with browser.new_context(ignore_https_errors=True) as context:
        complaints = []

        def sign_in(server, token=TOKEN):
            tab = context.new_page()
            tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
            tab.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
            tab.on("request", lambda sent: sent.url.startswith((server.url, "file:")) or complaints.append(sent.url))
            tab.goto(f"{server.url}/lessons")
            tab.get_by_label("Token").fill(token)
            tab.get_by_role("button", name="Sign in").click()
            tab.wait_for_url(f"{server.url}/lessons")
            return tab

        yield sign_in
        assert complaints == []
