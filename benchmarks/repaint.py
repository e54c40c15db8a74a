"""Times the user's page in Chromium, from the key press that makes an edit to the frame that shows the new list.

./run python benchmarks/repaint.py, with a trained site running from LINEARTAG_HOME. Each edit is undone, and timed too.
"""

import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from lineartag.client import Client
from lineartag.runtime.ports import get_web_url
from lineartag.stack.control import find_running_stack

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from web.browser import launch_chromium

USERS = 20
# As a person pauses between edits. The last one's animation, or a slider's stored edit, is over by then.
PAUSE_MILLISECONDS = 600

# The clock starts at the key event's own time. A task queued from an animation frame runs once that frame is painted.
TIMER_SCRIPT = """() => {
  let pressed;
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  window.repainted = new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
    });
    observer.observe(document.querySelector(".list .remote"), { childList: true });
  });
}"""


def time_key(page: Page, key: str) -> float:
    page.wait_for_timeout(PAUSE_MILLISECONDS)
    page.evaluate(TIMER_SCRIPT)
    page.keyboard.press(key)
    milliseconds = page.evaluate("window.repainted")
    assert page.locator(".pick").count() == 10, page.locator("main").inner_text()
    return float(milliseconds)


def time_edits(page: Page, tag: str) -> dict[str, list[float]]:
    page.get_by_label("Add a tag").fill(tag)
    times = {"Add a tag": [time_key(page, "Enter")]}
    page.locator(".grip").nth(3).focus()
    times["Move a tag"] = [time_key(page, "ArrowUp")]
    page.locator(".weight").nth(1).focus()
    times["Reweight a tag (its preview)"] = [time_key(page, "Home")]
    page.wait_for_timeout(PAUSE_MILLISECONDS)
    page.locator(".tag-name").first.click()
    page.get_by_role("button", name="Block", exact=True).focus()
    times["Block a tag"] = [time_key(page, "Enter")]
    return times | {"Undo": [time_key(page, "Control+z") for _ in range(4)]}


def main() -> None:
    if not (stack := find_running_stack()):
        sys.exit("Start a site first, with `lineartag up`")
    rng = random.Random(0)
    times = defaultdict(list)
    with Client() as client, launch_chromium() as browser:
        users = [user.id for user in client.list_users()]
        tags = [tag.name for tag in client.list_tags()]
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        for user in rng.sample(users, USERS):
            page.goto("about:blank")
            page.goto(f"{get_web_url(stack.settings)}/#/recommended?token={client.create_token(user).token}")
            for edit, milliseconds in time_edits(page, rng.choice(tags)).items():
                times[edit] += milliseconds
    print("| Edit | Median | 95th percentile | Slowest |\n|---|---|---|---|")
    for edit, milliseconds in times.items():
        print(
            f"| {edit} | "
            + " | ".join(f"{quantile:.0f} ms" for quantile in np.quantile(milliseconds, [0.5, 0.95, 1]))
            + " |"
        )


if __name__ == "__main__":
    main()
