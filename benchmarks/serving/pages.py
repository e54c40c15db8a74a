"""Every screen in Chromium, from its address to its content, with nothing cached but the page's own files."""

from collections.abc import Iterator
from functools import partial

from benchmarks.serving.site import Site, format_quantiles, measure_durations, run_command
from benchmarks.table import Line
from web.browser import launch_chromium

REPEATS = 3
USER_SCREENS = ("rate", "recommended", "wishes", "add")
OPERATOR_SCREENS = ("", "models", "users", "items", "feeds", "pages", "tags", "dictionary", "topics", "review", "keys")
LOADED = "document.querySelector('main h1') && !document.querySelector('.loading')"


def measure_screens(site: Site) -> Iterator[Line]:
    link = run_command("link").strip()
    origin, user, item = link.partition("/#")[0], site.pick_user(), site.pick_item()
    addresses = [f"/#/{name}?user={user}" for name in USER_SCREENS] + [f"/operator#/{n}" for n in OPERATOR_SCREENS]
    with launch_chromium() as browser:
        page = browser.new_page(bypass_csp=True)

        def load(address: str) -> None:
            page.goto("about:blank")
            page.goto(address)
            page.wait_for_function(LOADED)
            assert not page.locator(".failure, .sign-in").count(), page.locator("body").inner_text()

        load(link)
        for address in (*addresses, f"/operator#/users?id={user}", f"/operator#/items?id={item}"):
            yield Line(
                f"The page `{address}`",
                format_quantiles(measure_durations([partial(load, origin + address)] * REPEATS)),
            )
