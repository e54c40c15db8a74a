"""The user's page, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from support import wait_until
from web.browser import make_article, serve_pages


@pytest.fixture
def editor_page(page, user_id):
    page.goto(f"/#/recommended?user={user_id}")
    expect(locate_titles(page)).to_have_count(10)
    return page


def locate_titles(page):
    return page.locator(".pick h3")


def locate_tag_names(page, side="Likes"):
    return page.get_by_role("list", name=side, exact=True).locator(".tag-title b")


def expect_current_list(page, stack, user):
    """Expect the page to show the list that the API now returns, and return its items."""
    items = [entry.item for entry in stack.client.recommend(user).recommendations]
    expect(locate_titles(page)).to_have_text([item.title for item in items])
    return items


def has_tag(item, tag):
    return tag in {entry.name for entry in item.tags}


def drag_tag(page, tag, target, offset):
    page.get_by_label(f"Move {tag}", exact=True).hover()
    page.mouse.down()
    box = target.bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + offset, steps=3)
    page.mouse.up()


def test_new_user_rates_twenty_films_and_fills_a_wish_list(page, stack):
    page.goto("/")
    page.get_by_label("Your name").fill("Zoë & co/1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("0 of 20 rated")).to_be_visible()
    for title, rating in (("Alien (1979)", 5), ("Titanic (1997)", 1)):
        page.get_by_role("searchbox").fill(title)
        expect(page.get_by_role("list", name="Search results")).to_contain_text(title)
        page.get_by_label(f"Rate {title}").get_by_label(f"{rating} of 5").click()
    expect(page.get_by_role("list", name="Likes", exact=True)).to_contain_text("space")
    expect(page.get_by_role("list", name="Dislikes")).to_contain_text("romance")

    page.get_by_role("button", name="Suggestions").click()
    cards = page.get_by_role("list", name="Suggestions").locator(".card")
    for count in range(18):
        if count == 12:
            page.get_by_role("button", name="Show others").click()
            expect(page.locator(".rated")).to_have_count(0)
        cards.nth(count % 12).get_by_label("4 of 5").dispatch_event("click")
        expect(page.get_by_role("progressbar")).to_have_attribute("value", str(count + 3))
    assert stack.client.get_profile("Zoë & co/1").seen_count == 20

    page.get_by_role("link", name="See your list").click()
    saved = []
    for _ in range(5):
        saved.insert(0, locate_titles(page).first.inner_text())
        page.get_by_role("button", name=f"Save {saved[0]}").click()
        expect(locate_titles(page).filter(has_text=saved[0])).to_have_count(0)
        stack.wait_for_weights("Zoë & co/1")
        expect_current_list(page, stack, "Zoë & co/1")
    page.get_by_role("link", name="Wish list 5").click()
    expect(page.locator(".grid h3")).to_have_text(saved)
    page.get_by_role("button", name=f"Remove {saved[0]}").click()
    expect(page.locator(".grid h3")).to_have_text(saved[1:])
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".grid h3")).to_have_text(saved)


def test_dragging_reorders_tags_and_moves_them_between_the_sides(editor_page, stack, user_id):
    first, second, third, *_ = locate_tag_names(editor_page).all_inner_texts()
    drag_tag(editor_page, third, editor_page.get_by_label(f"Move {second}", exact=True), 2)
    expect(locate_tag_names(editor_page).nth(1)).to_have_text(third)
    weights = stack.wait_for_weights(user_id)
    assert weights[third] == pytest.approx((weights[first] + weights[second]) / 2)

    before = expect_current_list(editor_page, stack, user_id)
    drag_tag(editor_page, first, editor_page.get_by_role("list", name="Dislikes"), 2)
    expect(locate_tag_names(editor_page, "Dislikes").first).to_have_text(first)
    after = expect_current_list(editor_page, stack, user_id)
    assert sum(has_tag(item, first) for item in after) < sum(has_tag(item, first) for item in before)
    expect(editor_page.locator(".pick").get_by_text("New", exact=True)).to_have_count(
        sum(i not in before for i in after)
    )


def test_keyboard_alone_adds_reweights_moves_blocks_and_undoes(editor_page, stack, user_id):
    keys = editor_page.keyboard
    original = locate_titles(editor_page).all_inner_texts()

    def tab_to(name):
        for _ in range(80):
            if editor_page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
                return
            keys.press("Tab")
        raise AssertionError(f"Tab never reaches {name}")

    tab_to("Add a tag")
    keys.type("wester\n")
    expect(locate_tag_names(editor_page).first).to_have_text("western")
    assert sum(has_tag(item, "western") for item in expect_current_list(editor_page, stack, user_id)) >= 3
    tab_to("Weight of western")
    keys.press("End")
    wait_until(lambda: stack.wait_for_weights(user_id)["western"] == 1)
    assert sum(has_tag(item, "western") for item in expect_current_list(editor_page, stack, user_id)) >= 8

    keys.press("Shift+Tab")
    keys.press("Shift+Tab")
    for index in (1, 2):
        keys.press("ArrowDown")
        expect(locate_tag_names(editor_page).nth(index)).to_have_text("western")
    keys.press("Tab")
    keys.press("Enter")
    tab_to("Block")
    keys.press("Enter")
    expect(editor_page.get_by_label("Unblock western")).to_be_visible()
    assert not any(has_tag(item, "western") for item in expect_current_list(editor_page, stack, user_id))

    for _ in range(5):
        keys.press("Control+z")
    expect(editor_page.get_by_role("region", name="Your profile").get_by_text("Undo")).to_be_disabled()
    expect(locate_titles(editor_page)).to_have_text(original)


def test_held_slider_previews_the_list_and_stores_one_edit_when_let_go(editor_page, stack, user_id):
    slider = editor_page.get_by_label("Weight of romance")
    slider.hover()
    editor_page.mouse.down()
    editor_page.mouse.move(slider.bounding_box()["x"] + 300, slider.bounding_box()["y"], steps=8)
    expect(editor_page.locator(".pick .bars").get_by_text("romance", exact=True).first).to_be_visible()
    assert not stack.client.get_profile(user_id).can_undo
    editor_page.mouse.up()
    expect(locate_tag_names(editor_page).first).to_have_text("romance")
    assert stack.wait_for_weights(user_id)["romance"] == 1
    editor_page.get_by_role("button", name="Undo").click()
    expect(editor_page.get_by_role("button", name="Undo")).to_be_disabled()


def test_tag_shows_its_ratings_and_can_be_removed_and_restored(editor_page, stack, user_id):
    editor_page.get_by_role("button", name="space", exact=True).click()
    expect(editor_page.locator(".evidence:visible")).to_contain_text(re.compile(r"Aliens? \(19..\)5★"))
    editor_page.get_by_role("button", name="Remove").click()
    expect(editor_page.get_by_label("Restore space")).to_be_visible()
    expect(editor_page.locator(".pick .bars").get_by_text("space", exact=True)).to_have_count(0)
    editor_page.get_by_label("Restore space").click()
    expect(editor_page.get_by_label("Weight of space")).to_be_visible()


def test_edit_of_an_outdated_profile_is_refused_and_the_latest_shown(editor_page, stack, user_id):
    stack.client.block_tag(user_id, "horror")
    editor_page.get_by_label("Weight of space").press("End")
    expect(editor_page.get_by_role("alert")).to_contain_text("changed somewhere else")
    expect(editor_page.get_by_label("Unblock horror")).to_be_visible()
    assert stack.wait_for_weights(user_id)["space"] < 1
    expect_current_list(editor_page, stack, user_id)


def test_list_is_reported_as_shown_once_acted_on_and_not_while_only_edited(editor_page, stack, user_id):
    editor_page.get_by_label("Add a tag").press_sequentially("western\n")
    expect(locate_tag_names(editor_page).first).to_have_text("western")
    editor_page.reload()
    first = expect_current_list(editor_page, stack, user_id)[0]
    editor_page.get_by_label(f"Rate {first.title}").get_by_label("5 of 5").click()
    expect(editor_page.get_by_text(f"Rated {first.title} 5")).to_be_visible()
    assert not stack.client.export_user(user_id).showings

    editor_page.get_by_role("link", name="Wish list").click()
    export = wait_until(lambda: (reply := stack.client.export_user(user_id)).showings and reply)
    (rating,) = [entry for entry in export.feedback if entry.item_id == first.id]
    assert {entry.list_id for entry in export.showings} == {rating.list_id}
    assert rating.model_version == stack.client.get_status().model_version
    assert 1 < len(export.showings) < 10  # The end of the list was never scrolled to.


def test_item_shows_reasons_that_add_up_and_leads_to_similar_ones(editor_page, stack, user_id):
    locate_titles(editor_page).first.get_by_role("button").click()
    dialog = editor_page.get_by_role("dialog")
    expect(dialog).to_contain_text("Number 1 in the list")
    *reasons, score = [float(text.replace("−", "-")) for text in dialog.locator(".columns .figure").all_inner_texts()]
    assert score == pytest.approx(stack.client.recommend(user_id).recommendations[0].score, abs=1e-3)
    assert sum(reasons) == pytest.approx(score, abs=0.007)
    similar = dialog.locator(".similar button").first
    title = similar.inner_text()
    similar.click()
    expect(editor_page.get_by_role("dialog", name=title)).to_be_visible()
    editor_page.keyboard.press("Escape")
    expect(locate_titles(editor_page).first.get_by_role("button")).to_be_focused()


def test_pasted_address_gets_its_tags_or_says_why_not(page, user_id):
    page.goto(f"/#/add?user={user_id}")
    with serve_pages({"/voyage": make_article("The Last Voyage")}) as site:
        for path, outcome in (("/voyage", "Tagged"), ("/missing", "Failed")):
            page.get_by_label("The page’s address").fill(site.url + path)
            page.keyboard.press("Enter")
            expect(page.locator("li.panel").first.locator(".badge")).to_have_text(outcome)
    failed, tagged = page.locator("li.panel").all()
    expect(failed).to_contain_text("404")
    expect(tagged.get_by_role("heading")).to_have_text("The Last Voyage")
    expect(tagged.get_by_role("list", name="Tags")).to_contain_text("space")


def test_outage_says_what_to_do_and_the_page_recovers(page, user_id):
    page.route("**/lineartag.v1.*/*", lambda route: route.abort())
    page.goto(f"/#/recommended?user={user_id}")
    expect(page.get_by_role("alert")).to_contain_text("Check that lineartag up is running")
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    expect(locate_titles(page)).to_have_count(10)
