import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["background-networking", "component-update", "sync", "quic"]


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the console's tests need chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        arguments = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


@pytest.fixture
def visit(browser, serve):
    """Opens a view. Any script error, breach of the content policy or request to elsewhere fails the test."""
    complaints = []

    def visit(client, view="images", also=None, **options):
        origin = str(client.base_url).rstrip("/")

        def on_message(message):
            # Chromium logs each refusal by the API, which the tests ask for and check on the page.
            refusal = "Failed to load resource" in message.text and message.location["url"].startswith(f"{origin}/v1/")
            if message.type in ("error", "warning") and not refusal:
                complaints.append(message.text)

        def on_request(request):
            if not request.url.removeprefix("blob:").startswith((f"{origin}/", f"{also}/")):
                complaints.append(request.url)

        page = contexts.enter_context(browser.new_context(**options)).new_page()
        page.on("console", on_message)
        page.on("request", on_request)
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(f"{origin}/#view={view}")
        return page

    with ExitStack() as contexts:
        yield visit
    assert complaints == []
