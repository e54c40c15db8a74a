import itertools
import warnings

import pytest
from playwright.sync_api import expect

from lineartag.client import Feedback
from support import TIMEOUT_SECONDS, Stack
from web.browser import CHROMIUM, NO_CHROMIUM, launch_chromium, serve_pages

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
user_numbers = itertools.count()


@pytest.fixture(scope="package")
def frontend():
    """Another origin, which the settings allow."""
    with serve_pages({"/": "<title>A frontend</title>"}) as site:
        yield site


@pytest.fixture(scope="package")
def stack(frontend, new_servers, tmp_path_factory):
    """The sample, on a site that these tests may change."""
    settings = {"private_hosts": "127.0.0.1", "web_origins": frontend.url}
    with Stack(tmp_path_factory.mktemp("films"), **settings, **new_servers()).running("--demo") as stack:
        stack.key = stack.owner_key
        yield stack


@pytest.fixture
def user_id(stack):
    """A new user who likes space and dislikes romance."""
    stack.wait_for_tagger()  # Or the lists would change during the test.
    user = f"user-of-test-{next(user_numbers)}"
    rating = {"alien": 5, "aliens": 5, "star-wars": 5, "2001-a-space-odyssey": 4, "titanic": 1, "casablanca": 1}
    stack.client.write_feedback(Feedback(user_id=user, item_id=item, value=value) for item, value in rating.items())
    stack.wait_for_weights(user)
    return user


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        warnings.warn(NO_CHROMIUM, stacklevel=1)  # pytest lists warnings unasked, but not the reasons for skips.
        pytest.skip(NO_CHROMIUM)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(anonymous_page, stack):
    """Signed in as the owner."""
    anonymous_page.context.add_init_script(
        f"if (origin === '{stack.web_url}') localStorage['lineartag.secret'] = '{stack.key}'"
    )
    return anonymous_page


@pytest.fixture
def anonymous_page(browser, stack):
    """Fails the test on any uncaught error, and on anything that the Content-Security-Policy had to stop."""
    violations = []
    with browser.new_context(base_url=stack.web_url, viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.emulate_media(reduced_motion="reduce")
        page.on("pageerror", violations.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and violations.append(line.text))
        yield page
    assert violations == []
