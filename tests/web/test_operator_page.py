"""The operator's page, in Chromium."""

import re

from playwright.sync_api import expect

from lineartag.client import Item, ItemTag
from support import wait_until
from web.browser import make_article, serve_pages


def locate_row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_health_shows_the_counts_and_a_queue_that_backs_up(page, stack, user_id):
    with stack.paused("trainer-profiles"):
        stack.client.rate(user_id, "alien", 4)
        page.goto("/operator")
        expect(locate_row(page, "Feedback to learn")).to_contain_text(re.compile(r"\d+ (ms|second)"))
    ratings = next(entry.count for entry in stack.client.get_status().counts if entry.name == "ratings")
    expect(page.locator(".tiles")).to_contain_text(f"Ratings{ratings:,}")
    expect(page.get_by_text("Everything is running")).to_be_visible()


def test_retraining_adds_a_version_to_the_charts_and_rolling_back_serves_the_old_one(page, stack):
    old = stack.client.get_status().model_version
    page.goto("/operator#/models")
    page.get_by_role("button", name="Retrain").click()
    page.get_by_role("dialog").get_by_role("button", name="Retrain").click()
    expect(locate_row(page, "Served")).to_contain_text(f"v{old + 1}")
    ndcg = stack.client.list_model_versions()[-1].quality.ndcg
    expect(page.get_by_role("img", name="List quality").locator(".own text").last).to_have_text(f"{ndcg:.3f}")
    page.get_by_label(f"Roll back version {old}").click()
    page.get_by_role("button", name=f"Serve version {old}").click()
    expect(locate_row(page, "Served")).to_contain_text(f"v{old}")
    assert wait_until(lambda: stack.client.recommend("demo").model_version == old)


def test_user_is_looked_up_and_an_item_hidden_from_their_list(page, stack, user_id):
    best = stack.client.recommend(user_id).recommendations[0].item
    page.goto("/operator#/users")
    page.get_by_role("searchbox").fill(user_id)
    page.get_by_role("link", name=user_id, exact=True).click()
    expect(page.get_by_role("list", name="Likes", exact=True)).to_contain_text("space")
    expect(locate_row(page, "Titanic")).to_contain_text("Rated 1")
    page.get_by_role("link", name=best.title).click()
    page.get_by_role("button", name="Hide from lists").click()
    expect(page.get_by_text("Hidden: it is in no list")).to_be_visible()
    assert best.id not in stack.recommend_ids(user_id)

    page.get_by_role("link", name="Items", exact=True).click()
    page.get_by_role("searchbox").fill(best.id)
    expect(page.locator("tbody tr").first).to_contain_text(f"{best.title} Hidden")
    page.locator("tbody a").first.click()
    page.get_by_role("button", name="Show in lists").click()
    expect(page.get_by_role("button", name="Hide from lists")).to_be_focused()
    page.get_by_role("textbox", name="User").press_sequentially(f"{user_id}\n")
    expect(page.get_by_text("Number 1 in the list")).to_be_visible()


def test_tags_are_renamed_and_merged_and_errors_stay_in_the_form(page, stack):
    stack.client.write_items([Item(id="mill", tags=[ItemTag(name="windmils"), ItemTag(name="wind power")])])
    page.goto("/operator#/tags")
    page.get_by_label("Rename windmils").click()
    page.get_by_label("New name").fill("space")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("space")
    page.get_by_label("New name").fill("windmills")
    page.keyboard.press("Enter")
    page.get_by_label("Merge wind power").click()
    page.get_by_label("Merge into").fill("windm")
    page.get_by_role("option", name="windmills").click()
    page.get_by_role("dialog").get_by_role("button", name="Merge").click()
    expect(locate_row(page, "windmills")).to_contain_text(re.compile("also .*wind power"))
    assert [tag.name for tag in stack.client.get_item("mill").tags] == ["windmills"]

    page.get_by_role("link", name="Dictionary").click()
    page.get_by_role("button", name="Add a tag").click()
    page.get_by_label("Name", exact=True).press_sequentially("submarine\n")
    page.get_by_label("Exclude submarine").click()
    expect(locate_row(page, "submarine")).to_contain_text("Excluded")


def test_feed_brings_pages_and_a_failed_one_shows_its_reason(page):
    pages = {"/orbit": make_article("Low Orbit")}
    with serve_pages(pages) as site:
        entries = "".join(f"<item><link>{site.url}{path}</link></item>" for path in ("/orbit", "/lost"))
        pages["/feed.xml"] = f'<rss version="2.0"><channel><title>Space news</title>{entries}</channel></rss>'
        page.goto("/operator#/feeds")
        page.get_by_label("The feed’s address").fill(f"{site.url}/feed.xml")
        page.keyboard.press("Enter")
        locate_row(page, "Space news").get_by_role("link", name="2", exact=True).click()
        page.get_by_role("button", name="Failed 1").click()
        expect(page.locator("tbody tr")).to_have_text([re.compile("/lost.*404")])
        page.get_by_role("link", name="Feeds").click()
        page.get_by_role("button", name="Unsubscribe").click()
        page.get_by_role("dialog").get_by_role("button", name="Unsubscribe").click()
        expect(page.get_by_text("No feeds yet")).to_be_visible()


def test_uncertain_tag_is_confirmed_and_the_verdict_withdrawn(page, stack):
    page.goto("/operator#/review")
    first = page.locator(".review").first
    item = first.locator("h2 a").get_attribute("href").partition("=")[2]
    tag = first.locator(".chip").inner_text()
    first.get_by_role("button", name="Confirm").click()
    expect(page.get_by_text(f"Confirmed {tag}")).to_be_visible()
    assert {entry.name: entry.relevance for entry in stack.client.get_item(item).tags}[tag] == 1
    page.get_by_role("button", name="Reviewed").click()
    page.get_by_label(f"Withdraw {tag}").click()
    expect(page.get_by_text("No verdicts yet")).to_be_visible()


def test_topic_is_found_and_named_into_a_tag(page):
    page.goto("/operator#/topics")
    page.get_by_label("How many").fill("4")
    page.get_by_role("button", name="Find topics").click()
    expect(page.locator(".topic")).to_have_count(4)
    page.get_by_placeholder("Name this topic").first.press_sequentially("big themes\n")
    expect(page.locator(".topic").first).to_contain_text("big themesNamed")
    page.get_by_role("link", name="Dictionary").click()
    expect(locate_row(page, "big themes")).to_contain_text("Topic")
