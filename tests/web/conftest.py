import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from cgics_graph.web.server import serving
from tests.web.scene import SCORES, DiscOutliner, save_photo, scripted_setup
from tests.web.user import User

PATIENCE_MS = 60_000  # only a failing test waits this long


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # Without a chromium on PATH, it is the one that `playwright install chromium` fetches.
        installed = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
        yield playwright.chromium.launch(executable_path=next(installed, None))


@pytest.fixture
def photos():
    for name, score in SCORES.items():
        save_photo(f"photos/{name}", score)


@pytest.fixture
def serve():
    """Starts a server, with scripted models unless told otherwise, and gives its address."""
    with ExitStack() as stack:
        yield lambda setup=None, outliner=DiscOutliner: stack.enter_context(
            serving(setup or scripted_setup(), make_outliner=outliner)
        )


@pytest.fixture
def visit(browser, serve):
    """Opens an address in a new tab. No script may fail, and nothing may be asked of another server."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(PATIENCE_MS)
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))

    def open_tab(address):
        page = context.new_page()
        page.goto(address)
        return User(page)

    yield open_tab
    context.close()
    assert faults == []
