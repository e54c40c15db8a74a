"""Jobs that move data, from a Celery client that knows only the tasks' names."""

import json
import threading

import pytest
from celery import Celery

from crawling.websites import Website, make_article, make_text
from support import wait_until


@pytest.fixture(scope="module")
def send_task(site):
    url = site.run("url", "broker").stdout.strip()
    with Celery(broker=url, backend=url, set_as_current=False) as app:
        yield lambda task, **arguments: app.send_task(f"lineartag.{task}", kwargs=arguments, queue="lineartag")


def test_ratings_are_imported_and_lists_are_exported(site, send_task):
    (site.home / "ratings.csv").write_text("user,item,rating\nann,007,5\nbob,7,4\n")
    result = send_task("import", path="ratings.csv", what="ratings").get(60)
    assert (result["feedback"], result["new_items"]) == ({"rating": 2}, 2)
    result = send_task("export_lists", path="lists.jsonl", count=100).get(60)
    rows = map(json.loads, (site.home / "lists.jsonl").read_text().splitlines())
    item_ids = {row["user"]: {item["id"] for item in row["items"]} for row in rows}
    assert result["users"] == len(item_ids) == len(list(site.client.list_users()))
    assert item_ids["ann"] & {"7", "007"} == {"7"}
    assert item_ids["bob"] & {"7", "007"} == {"007"}


def test_a_crawl_reports_each_page_and_blocks_no_other_job(site, send_task):
    (site.home / "tags.txt").write_text("origami\n")
    website = Website()
    released = threading.Event()
    slow_url = website.add_route(
        "/crane", lambda: released.wait(28) and make_article("Origami cranes", f"Origami. {make_text(1)}")
    )
    # A host's pages are fetched in the order of their URLs.
    job = send_task("crawl", urls=[f"{website.origin}/absent", slow_url])
    wait_until(lambda: job.info == {"stage": "crawling", "done": 1, "total": 2})
    assert send_task("import", path="tags.txt", what="dictionary").get(60)["tags"] == 1
    released.set()
    result = job.get(60)
    website.close()
    assert result["counts"] == {"failed": 1, "tagged": 1}
    assert "404" in result["pages"][0]["reason"]
    expected = {
        "url": slow_url,
        "state": "tagged",
        "reason": "",
        "item": slow_url,
        "tags": ["origami"],
    }
    assert result["pages"][1] == expected
    assert website.get_statuses("/absent") == [404]


def test_retagging_counts_the_pages_that_get_tags(site, send_task):
    rows = ["id,text,tags,site", "whole,Folding paper,origami,", "partial,Folding more,paper,blog", "bare,Cranes,,"]
    (site.home / "pages.csv").write_text("\n".join(rows))
    assert send_task("import", path="pages.csv", what="pages").get(60)["for_tagger"] == 2
    assert send_task("retag", items=["whole", "partial", "bare"]).get(60) == {"pages": 2}
    assert site.client.get_tagger().awaiting_page_count == 0
    assert site.client.get_page_tags("partial").publisher == "blog"


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("import", {"path": "none.csv", "what": "ratings"}, "no file 'none.csv'"),
        ("import", {"path": ".", "what": "stars"}, "one of ratings, items"),
        ("export_lists", {"path": "stack.json"}, "must end in .csv or .jsonl"),
        ("crawl", {"urls": ["mailto:ann"]}, "not an http or https URL"),
        ("retag", {"items": ["nothing"]}, "Unknown page: 'nothing'"),
    ],
)
def test_an_invalid_job_fails_with_a_message(send_task, task, arguments, message):
    with pytest.raises(Exception, match=message):
        send_task(task, **arguments).get(60)
