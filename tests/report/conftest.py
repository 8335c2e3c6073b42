from contextlib import ExitStack
from functools import cache

import pytest
from browsers import PROGRAMS, start_browser


@pytest.fixture(scope="session")
def browser_named(tmp_path_factory):
    """Starts each browser when it is first wanted, and only once."""
    with ExitStack() as running:

        @cache
        def find(name):
            if not PROGRAMS[name]:
                pytest.skip(f"needs {'chromedriver' if name == 'chromium' else name} on the PATH")
            return running.enter_context(start_browser(name, tmp_path_factory.mktemp(name)))

        yield find


def watch(browser):
    browser.faults.clear()
    yield browser
    assert not browser.run("window.hacked")
    assert not browser.faults


@pytest.fixture
def chromium(browser_named):
    yield from watch(browser_named("chromium"))


@pytest.fixture(params=["chromium", "firefox"])
def browser(browser_named, request):
    yield from watch(browser_named(request.param))
