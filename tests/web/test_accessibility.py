"""axe on every screen, in light and dark, and no screen wider than a phone."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

# Only the violations are returned, since transferring the whole result takes longer than the audit.
RUN_AXE = """async (options) => {
  const { violations } = await axe.run({ resultTypes: ["violations"], ...options });
  return violations.map(({ id, nodes }) => [id, nodes[0].html]);
}"""
# Each screen's address, the selector to click on it, and the selector that shows that it has loaded.
SCREENS = {
    "welcome": ("/", None, ".steps"),
    "rate": ("/#/rate?user=demo", None, ".card"),
    "list": ("/#/recommended?user=demo", ".tag-name", ".pick"),
    "item": ("/#/recommended?user=demo&", ".pick .title", ".similar"),
    "wishes": ("/#/wishes?user=demo", None, ".state-heading"),
    "add": ("/#/add?user=demo", None, "form"),
    "health": ("/operator", None, ".tiles"),
    "models": ("/operator#/models", None, ".chart"),
    "retrain": ("/operator#/models?", "button.primary", "dialog"),
    "users": ("/operator#/users", None, "table"),
    "user": ("/operator#/users?id=demo", None, "table"),
    "items": ("/operator#/items", None, "table"),
    "item details": ("/operator#/items?id=alien", None, ".page-tags"),
    "feeds": ("/operator#/feeds", None, ".panel"),
    "pages": ("/operator#/pages", None, "table"),
    "tags": ("/operator#/tags", None, "table"),
    "dictionary": ("/operator#/dictionary", None, "table"),
    "topics": ("/operator#/topics", None, ".remote"),
    "review": ("/operator#/review", None, ".review"),
    "keys": ("/operator#/keys", None, "table"),
    "new key": ("/operator#/keys?", "button.primary", "dialog"),
    "sign in": ("/operator#/?token=ended", None, ".sign-in"),
}


@pytest.mark.parametrize("operator", [False, True], ids=["user", "operator"])
def test_screens_pass_axe_and_fit_a_phone(page, operator):
    violations = []
    for name, (address, click_selector, loaded_selector) in SCREENS.items():
        if address.startswith("/operator") != operator:
            continue
        page.set_viewport_size({"width": 1280, "height": 900})
        page.goto(address)
        if click_selector:
            page.locator(click_selector).first.click()
        expect(page.locator(loaded_selector).first).to_be_visible()
        expect(page.locator(".loading, .failure")).to_have_count(0)
        if not page.evaluate("'axe' in window"):  # It stays loaded while only the fragment changes.
            page.evaluate(Axe().axe_script)
        # Dark differs in its colours alone.
        for scheme, options in (("light", {}), ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]})):
            page.emulate_media(color_scheme=scheme)
            violations += [(name, scheme, *violation) for violation in page.evaluate(RUN_AXE, options)]
        page.set_viewport_size({"width": 360, "height": 740})
        if page.evaluate("document.documentElement.scrollWidth") > 360:
            violations.append((name, "too wide"))
    assert violations == []
