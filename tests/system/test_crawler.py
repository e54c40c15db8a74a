"""The crawler, through the API and the commands. Every request goes to a loopback server that the test starts."""

import gzip
import itertools
import json
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from click.testing import CliRunner

from crawling.websites import (
    Website,
    make_article,
    make_canonical_link,
    make_redirect,
    make_rss,
    make_sitemap,
    make_text,
)
from lineartag.cli import main
from lineartag.client import Item, ItemTag, Page
from lineartag.errors import InvalidInputError, NotFoundError
from lineartag.v1 import intake_pb2 as api
from lineartag.v1.resources_pb2 import TAG_SOURCE_APPLIED
from support import Stack, wait_until

STORED_STATES = (api.INTAKE_STATE_TAGGING, api.INTAKE_STATE_TAGGED, api.INTAKE_STATE_UNTAGGED)


@contextmanager
def run_second_crawler(stack):
    process = subprocess.Popen([sys.executable, "-m", "lineartag_tagger.crawler"], env=stack.environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def stack(new_servers, tmp_path_factory):
    settings = new_servers() | {"private_hosts": "127.0.0.1"}
    stack = Stack(tmp_path_factory.mktemp("crawler"), **settings)
    with run_second_crawler(stack), stack.running():
        yield stack


@pytest.fixture
def client(stack):
    return stack.client


@pytest.fixture
def new_website():
    with ExitStack() as servers:

        def create(host="127.0.0.1"):
            return servers.enter_context(closing(Website(host)))

        yield create


@pytest.fixture
def web(new_website):
    return new_website()


def run_command(stack, *arguments, status=0):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), env=stack.environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def run_json(stack, *arguments, status=0):
    return json.loads(run_command(stack, *arguments, "--json", status=status))


def wait_for_report(client, name, pending_states=(api.INTAKE_STATE_QUEUED,)):
    return wait_until(lambda: (report := client.get_page_reports([name])[0]).state not in pending_states and report)


def crawl_url(client, url):
    return wait_for_report(client, client.submit_urls([url])[0].name)


def crawl_item(client, url):
    report = crawl_url(client, url)
    assert report.state in STORED_STATES, report
    return client.get_item(report.item_id)


def poll_feed(client, url):
    """Create or poll the feed `url`, and return it with its page reports by name once none is queued."""
    url = client.create_feeds([url])[0].url
    [feed] = wait_until(
        lambda: [feed for feed in client.list_feeds() if feed.url == url and feed.state != api.FEED_STATE_QUEUED]
    )
    wait_until(lambda: api.INTAKE_STATE_QUEUED not in client.count_pages(url))
    return feed, {report.name: report for report in client.list_page_reports(feed_url=url)}


def get_applied_tags(item):
    return {tag.name for tag in item.tags if tag.source == TAG_SOURCE_APPLIED}


def execute_sql(stack, query, *parameters):
    with psycopg.connect(stack.get_url("postgres"), autocommit=True) as connection:
        return connection.execute(query, parameters).fetchall()


def test_url_becomes_a_tagged_item_and_is_retagged_on_change(stack, client, web, tmp_path):
    (tmp_path / "tags.txt").write_text("sourdough\nastronomy\n")
    run_command(stack, "import", "dictionary", tmp_path / "tags.txt")
    head = """<meta name="description" content="A loaf &amp; a half"><meta property="og:image" content="/loaf.png">
        <meta property="article:published_time" content="2021-03-04T05:06:07+01:00">"""
    url = web.add_route("/bread", make_article("Sourdough at home", "Sourdough is slow. " * 5 + make_text(1), head))
    run_command(stack, "crawl", f"{url}?utm_source=mail#top", "--wait")
    wait_until(lambda: client.get_item(url).tags)
    item = client.get_item(url)
    assert (item.title, item.summary, item.language) == ("Sourdough at home", "A loaf & a half", "en")
    assert (list(item.urls), item.image_url) == ([url], f"{web.origin}/loaf.png")
    assert item.publish_time.ToDatetime(UTC) == datetime(2021, 3, 4, 4, 6, 7, tzinfo=UTC)
    [shown] = run_json(stack, "pages", "show", url)["pages"]
    assert (shown["state"], shown["tags"]) == ("tagged", ["sourdough"])

    assert crawl_url(client, url).tags == ["sourdough"]
    web.add_route("/bread", make_article("Astronomy at home", "Astronomy is dark. " * 5 + make_text(2)))
    assert crawl_url(client, url).item_id == url
    wait_until(lambda: client.get_page_reports([url])[0].tags == ["astronomy"])
    assert web.get_statuses("/bread") == [200, 304, 200]


def test_page_is_rechecked_on_schedule(stack, client, web):
    url = web.add_route("/news", make_article("Early edition"))
    report = crawl_url(client, url)
    assert report.next_fetch_time.ToDatetime() - report.fetch_time.ToDatetime() == timedelta(days=1)
    web.add_route("/news", make_article("Late edition"))
    execute_sql(stack, "update crawls set due_time = now() where url = %s returning key", url)
    wait_until(lambda: client.get_item(url).title == "Late edition")


def test_redirects_canonical_links_and_duplicates_resolve_to_one_item(client, web, new_website):
    text = make_text("story")
    main = f"{web.origin}/story"
    variant = web.add_route("/story?view=wide", make_article("Story", text, make_canonical_link("/story")))
    short = web.add_route("/s", make_redirect("/story?view=wide", 302))
    copy = new_website().add_route("/reprint", make_article("A reprint", f"From the wires. {text}"))
    web.add_route("/story", make_article("Story", text))
    assert [crawl_url(client, url).item_id for url in (short, main, copy)] == [main] * 3
    item = client.get_item(main)
    assert (item.title, list(item.urls)) == ("Story", [main, variant, short, copy])
    assert "folded" in client.get_page_reports([copy])[0].reason


def test_page_cannot_take_over_an_item_of_another_site(client, web, new_website):
    other = new_website()
    text = make_text("genuine")
    victim = web.add_route("/page", make_article("Genuine", text))
    unseen = web.add_route("/unseen", make_article("Unseen"))
    crawl_url(client, victim)
    for path, target in (("/a", victim), ("/b", unseen)):
        url = other.add_route(path, make_article(f"Spam {path}", head=make_canonical_link(target)))
        assert list(crawl_item(client, url).urls) == [url]
    for path, route in (("/c", make_redirect(victim)), ("/d", make_article("Genuine", text))):
        assert crawl_url(client, other.add_route(path, route)).item_id == victim
        url = other.add_route(path, make_article(f"Spam {path}"))
        assert crawl_url(client, url).item_id == url
    assert crawl_url(client, other.add_route("/e", make_redirect(victim))).item_id == victim
    assert crawl_url(client, other.add_route("/e", (410, {}, ""))).state == api.INTAKE_STATE_GONE
    item = client.get_item(victim)
    assert (item.title, item.hidden, list(item.urls)) == ("Genuine", False, [victim, f"{other.origin}/e"])


def test_duplicate_gets_its_own_item_when_the_primary_page_changes(client, web, new_website):
    scraper = new_website()
    page = make_article("Scraped")
    copy = scraper.add_route("/copy", page)
    original = web.add_route("/original", page)
    assert [crawl_url(client, url).item_id for url in (copy, original)] == [copy, copy]
    crawl_url(client, scraper.add_route("/copy", make_article("Cheap pills")))
    wait_until(lambda: client.get_page_reports([original])[0].item_id == original)
    assert list(client.get_item(copy).urls) == [copy]


def test_imported_and_edited_fields_are_not_overwritten(client, web):
    head = '<meta property="article:tag" content="Theirs"><meta name="description" content="{}">'
    imported_url = (
        web.add_route("/film", make_article("Their title", head=head.format("First"))) + "?utm_medium=catalogue"
    )
    client.write_items([Item(id="film-1", title="Our title", urls=[imported_url], tags=[ItemTag(name="ours")])])
    item = crawl_item(client, imported_url)
    assert (item.id, item.title, item.summary, item.urls[0]) == ("film-1", "Our title", "First", imported_url)
    assert get_applied_tags(item) == {"ours"}
    web.add_route("/film", make_article("Their title", head=head.format("Second")))
    assert crawl_item(client, imported_url).summary == "Second"
    client.write_items([Item(id="film-1", summary="Edited")])
    web.add_route("/film", make_article("Their title", head=head.format("Third")))
    assert crawl_item(client, imported_url).summary == "Edited"


def test_gone_page_is_unhidden_on_return_unless_an_operator_hid_it(client, web):
    page = make_article("Here today")
    url = f"{web.origin}/today"

    def is_hidden_after(route):
        return client.get_item(crawl_url(client, web.add_route("/today", route)).item_id).hidden

    assert [is_hidden_after(route) for route in (page, (404, {}, ""), page, make_redirect("/"), page)] == [
        0,
        1,
        0,
        1,
        0,
    ]
    assert not is_hidden_after((403, {}, ""))
    client.write_items([Item(id=url, hidden=True)])
    assert [is_hidden_after(route) for route in ((410, {}, ""), page)] == [True, True]


def test_moved_page_keeps_its_item(client, web):
    page = make_article("On the move")
    first = crawl_url(client, web.add_route("/first", page)).item_id
    second = web.add_route("/second", page)
    assert crawl_item(client, web.add_route("/first", make_redirect(second))).urls[0] == second
    assert crawl_url(client, web.add_route("/second", (404, {}, ""))).state == api.INTAKE_STATE_GONE
    third = web.add_route("/third", page)
    item = crawl_item(client, third)
    assert (item.id, item.urls[0], item.hidden) == (first, third, False)


def test_each_failure_has_a_reason_and_no_item(stack, client, web):
    web.routes |= {f"/hop{number}": make_redirect(f"/hop{number + 1}") for number in range(12)}
    cases = {
        f"{web.origin}/hop0": "more than 10 times",
        f"{web.origin}/missing": "404 Not Found",
        web.add_route("/loop", make_redirect("/loop")): "in a circle",
        web.add_route("/ftp", make_redirect("ftp://127.0.0.1/")): "not an http or https URL",
        web.add_route("/bomb", (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 11_000_000))): "larger than",
        web.add_route("/paper", (200, {"Content-Type": "application/pdf"}, "%PDF")): "application/pdf",
        web.add_route("/feed", (200, {"Content-Type": "application/rss+xml"}, make_rss())): "add it as a feed",
        web.add_route("/check", "<title>Just a moment...</title><p>Please wait"): "check for robots",
        web.add_route("/members", "<title>Sign in | The Club</title><input type=password>"): "login",
        web.add_route("/empty", ""): "no text",
    }
    reports = run_json(stack, "crawl", *cases, "--wait", status=1)["pages"]
    for report, expected_reason in zip(reports, cases.values(), strict=True):
        assert (report["state"], report["item_id"], report["tags"]) == ("failed", "", [])
        assert expected_reason in report["reason"]
    assert set(cases) <= {report.name for report in client.list_page_reports([api.INTAKE_STATE_FAILED])}


def test_unlisted_private_addresses_receive_no_request(client, web, new_website):
    unlisted = new_website("127.0.0.2")
    hosts = [f"{host}:{unlisted.port}" for host in ("127.0.0.2", "2130706434", "0x7f.2", "[::ffff:127.0.0.2]")]
    by_name = new_website()
    urls = [f"http://{host}/{number}" for number, host in enumerate([*hosts, f"localhost:{by_name.port}"])]
    urls += [web.add_route(f"/to{number}", make_redirect(url)) for number, url in enumerate(urls)]
    urls.append(web.add_route("/refresh", f'<meta http-equiv="refresh" content="0; url={unlisted.origin}/x">'))
    redirecting_site = new_website()
    redirecting_site.add_route("/robots.txt", make_redirect(f"{unlisted.origin}/robots.txt"))
    for queued in client.submit_urls([*urls, redirecting_site.add_route("/page", make_article("Detour"))]):
        report = wait_for_report(client, queued.name)
        assert (report.state, "private_hosts" in report.reason) == (api.INTAKE_STATE_REFUSED, True), report
    assert unlisted.requests == by_name.requests == []


def test_robots_txt_applies_to_each_redirect(client, web, new_website):
    strict = new_website()
    strict.add_route(
        "/robots.txt", "User-agent: *\nAllow: /\n\nUser-agent: LinearTag\nDisallow: /private\nCrawl-delay: 0"
    )
    private = strict.add_route("/private/a", make_article("Private"))
    for url in (private, web.add_route("/way-in", make_redirect(private))):
        report = crawl_url(client, url)
        assert (report.state, "robots.txt" in report.reason) == (api.INTAKE_STATE_REFUSED, True)
    assert crawl_url(client, strict.add_route("/public", make_article("Public"))).state in STORED_STATES
    assert [request.path for request in strict.requests if request.path != "/robots.txt"] == ["/public"]


def test_crawl_delay_is_shared_between_crawlers(client, web):
    web.add_route("/robots.txt", "User-agent: *\nCrawl-delay: 0.15")
    urls = [web.add_route(f"/{number}", make_article(f"Paced {number}")) for number in range(6)]
    assert all(wait_for_report(client, report.name).state in STORED_STATES for report in client.submit_urls(urls))
    times = [request.time for request in web.requests if request.path != "/robots.txt"]
    assert len(times) == 6
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 0.15


def test_retry_after_is_respected(client, web):
    responses = iter([(503, {"Retry-After": "3"}, ""), make_article("Worth the wait")])
    url = web.add_route("/busy", lambda: next(responses))
    report = crawl_url(client, url)
    assert (report.state, report.reason) == (api.INTAKE_STATE_RETRYING, "The server answered 503 Service Unavailable.")
    assert wait_for_report(client, url, [api.INTAKE_STATE_RETRYING]).title == "Worth the wait"
    first, second = (request.time for request in web.requests if request.path == "/busy")
    assert second - first >= 3


def test_feed_is_discovered_and_its_categories_become_tags(stack, client, web):
    home = web.add_route(
        "/", make_article("Home", head='<link rel="alternate" type="application/rss+xml" href="/feed.xml">')
    )
    post = web.add_route("/post", make_article("A post"))
    locked = web.add_route("/locked", (403, {}, ""))
    entries = [
        f"<link>{post}?utm_source=rss</link><category>Gardens</category><category>Uncategorized</category>",
        f"<link>{locked}</link><title>Locked</title><description>&lt;p&gt;All there is&lt;/p&gt;</description>",
        "<guid isPermaLink='false'>7</guid><description>A note with no page</description>",
    ]
    web.add_route("/feed.xml", make_rss(*entries))
    [added] = run_json(stack, "feeds", "add", home, "--minutes", 5, "--wait")["feeds"]
    assert [added[name] for name in ("state", "title", "format", "interval")] == ["active", "The Daily", "rss", "300s"]
    feed, pages = poll_feed(client, home)
    assert (feed.source_url, feed.page_count, feed.interval.seconds) == (f"{web.origin}/feed.xml", 3, 300)
    assert {page.title for page in pages.values()} == {"A post", "Locked", "A note with no page"}
    assert (client.get_item(locked).summary, "403" in pages[locked].reason) == ("All there is", True)
    assert get_applied_tags(client.get_item(post)) == {"Gardens"}
    assert (web.get_statuses("/"), web.get_statuses("/feed.xml")) == ([200], [200, 304])

    web.add_route("/feed.xml", make_rss(entries[0].replace("Gardens", "Ponds"), *entries[1:]))
    client.poll_feeds([home])
    wait_until(lambda: get_applied_tags(client.get_item(post)) == {"Ponds"})
    assert web.get_statuses("/locked") == [403]
    assert client.delete_feeds([home, f"{home}unknown"]) == 1
    assert home not in [feed.url for feed in client.list_feeds()]
    assert client.get_page_reports([post])[0].item_id == post


def test_sitemap_index_with_gzipped_and_missing_children(client, web):
    urls = [web.add_route(f"/p{number}", make_article(f"Mapped {number}")) for number in range(3)]
    parts = [
        web.add_route("/a.xml.gz", gzip.compress(make_sitemap(*urls[:2]).encode())),
        web.add_route("/b.txt", urls[2]),
    ]
    index = f"{web.origin}/sitemap.xml"
    web.add_route(
        "/sitemap.xml", make_sitemap(*parts, index, f"{web.origin}/c.xml", root="sitemapindex", element="sitemap")
    )
    feed, pages = poll_feed(client, index)
    assert {name: page.item_id for name, page in pages.items()} == {url: url for url in urls}
    assert (feed.state, feed.reason) == (
        api.FEED_STATE_FAILING,
        f"{web.origin}/c.xml: The server answered 404 Not Found.",
    )
    web.add_route("/sitemap.xml", make_sitemap(*parts, root="sitemapindex", element="sitemap"))
    feed, _ = poll_feed(client, index)
    assert (feed.state, feed.format, web.get_statuses("/p0")) == (api.FEED_STATE_ACTIVE, "sitemap", [200])


def test_uploads_are_stored_without_a_fetch(stack, client, web, tmp_path):
    russian = "Осенью в нашем саду поспевают яблоки, и вся семья собирается, чтобы варить варенье. " * 5
    (tmp_path / "page.html").write_bytes(make_article("Яблоки в саду", russian).encode("cp1251"))
    url = f"{web.origin}/apples"
    assert "Яблоки в саду" in run_command(stack, "pages", "add", tmp_path / "page.html", "--url", url, "--wait")
    assert client.get_item(url).language == "ru"
    documents = [api.Document(text="Shopping list\nEggs"), api.Document(id="note", text="Milk", tags=["dairy"])]
    unnamed, note = (wait_for_report(client, report.name) for report in client.submit_documents(documents))
    assert (unnamed.title, note.item_id, note.tags) == ("Shopping list", "note", ["dairy"])
    assert wait_for_report(client, client.submit_documents(documents[:1])[0].name).item_id == unnamed.item_id
    [conflict] = client.submit_documents([api.Document(id="thief", url=url, text="Mine now")])
    assert "is the URL of item" in wait_for_report(client, conflict.name).reason
    assert web.requests == []


def test_written_pages_have_reports_and_lists_are_paginated(client):
    client.write_pages([Page(id=f"written-{number}", text="Words", tags=["written"]) for number in range(120)])
    assert client.get_page_reports(["written-7"])[0].state == api.INTAKE_STATE_TAGGED
    names = [report.name for report in client.list_page_reports()]
    assert len(names) == len(set(names)) == sum(client.count_pages().values())
    assert names[-120:] == [f"written-{number}" for number in reversed(range(120))]


def test_invalid_input_names_its_field_and_queues_nothing(client, web):
    with pytest.raises(InvalidInputError) as error:
        client.submit_urls([f"{web.origin}/good", "file:///etc/passwd", "not a url"])
    assert set(error.value.fields) == {"urls[1]", "urls[2]"}
    with pytest.raises(NotFoundError, match=r"names\[0\]"):
        client.get_page_reports([f"{web.origin}/good"])
    with pytest.raises(InvalidInputError, match=r"documents\[0\]: a document needs HTML or text"):
        client.submit_documents([api.Document(id="empty")])
    with pytest.raises(InvalidInputError, match=r"feeds\[0\].interval"):
        client.create_feeds([web.origin], timedelta(seconds=1))
    with pytest.raises(NotFoundError, match=r"urls\[0\]"):
        client.poll_feeds([web.origin])
