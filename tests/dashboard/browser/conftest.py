from contextlib import ExitStack

import pytest

from tests.support.browsing import watched
from tests.support.dashboards import chromium, served


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a store's dashboard in a browser of its own, with its own cookies."""
    with ExitStack() as stack:
        urls = {}

        def open_page(db, path="/", **options):
            if db not in urls:
                urls[db] = stack.enter_context(served(db))
            page = stack.enter_context(watched(browser, urls[db], base_url=urls[db], **options))
            assert page.goto(path).status != 500
            return page

        yield open_page
