import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import lacking

WAIT = 90_000  # milliseconds; MLflow's UI is a large download


@pytest.fixture
def page():
    if not (path := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        lacking("Chromium is not on PATH; install it, as with `apt-get install chromium`")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        # MLflow's own pages ask other hosts for news and telemetry.
        page.context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.context.set_default_timeout(WAIT)
        expect.set_options(timeout=WAIT)
        yield page
        browser.close()
