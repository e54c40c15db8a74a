"""The crawl queue in Postgres. The tests claim tasks and supply their outcomes, so nothing is fetched."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from crawling.websites import make_article
from lineartag.application.crawling.processing import process_outcome
from lineartag.crawling.content import FeedEntry
from lineartag.crawling.outcomes import MAX_ATTEMPTS, CrawlError, CrawlState, Response
from lineartag.errors import UnavailableError
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.crawls import crawl_queue, feeds
from lineartag.storage.crawls.crawl_queue import Priority
from lineartag.storage.crawls.page_reports import read_reports
from lineartag.storage.crawls.submissions import enqueue_entries, submit_urls
from lineartag.storage.store import Store

URL = "http://127.0.0.1/page"


@pytest.fixture
def connection(store):
    with store.database.connection() as connection:
        yield connection


def enqueue_urls(store, *urls):
    with store.write() as transaction:
        submit_urls(transaction, urls)


def expire_and_claim(connection):
    """Expire every delay and lease, and claim the tasks that are then ready."""
    connection.execute("update crawls set due_time = now() where due_time is not null")
    connection.execute("update crawl_hosts set ready_time = now()")
    crawl_queue.release_due_tasks(connection)
    return crawl_queue.claim_tasks(connection, 10, Priority.RECHECK)


def make_response(title):
    return Response(200, {"Content-Type": "text/html"}, make_article(title).encode())


def test_concurrent_claims_get_one_task_per_host_by_priority(store):
    enqueue_urls(store, *(f"http://127.0.0.{host}/{number}" for host in range(1, 9) for number in range(5)))
    enqueue_urls(store, URL)

    def claim_batch(_):
        with store.database.connection() as connection:
            return crawl_queue.claim_tasks(connection, 2, Priority.RECHECK)

    with ThreadPoolExecutor(4) as pool:
        claimed_urls = [
            task.url for tasks in [*pool.map(claim_batch, range(16)), *map(claim_batch, range(4))] for task in tasks
        ]
    assert sorted(claimed_urls) == [URL, *(f"http://127.0.0.{host}/0" for host in range(2, 9))]


def test_result_of_an_expired_lease_is_discarded(store, connection):
    enqueue_urls(store, URL)
    [expired] = expire_and_claim(connection)
    [current] = expire_and_claim(connection)
    process_outcome(store, current, make_response("Fresh"))
    process_outcome(store, expired, make_response("Stale"))
    assert read_reports(connection, [URL])[0].title == "Fresh"


def test_renewal_extends_the_leases_of_the_task_and_its_host(store, connection):
    enqueue_urls(store, URL, f"{URL}/2")
    tasks = expire_and_claim(connection)
    connection.execute("update crawls set due_time = now() where claim is not null")
    connection.execute("update crawl_hosts set ready_time = now()")
    crawl_queue.renew_leases(connection, tasks)
    crawl_queue.release_due_tasks(connection)
    assert crawl_queue.claim_tasks(connection, 10, Priority.RECHECK) == []
    assert crawl_queue.lock_task(connection, tasks[0])


def test_retries_back_off_until_max_attempts(store, connection):
    enqueue_urls(store, URL)
    delays = []
    while tasks := expire_and_claim(connection):
        process_outcome(store, tasks[0], CrawlError("Busy.", CrawlState.RETRYING))
        [report] = read_reports(connection, [URL])
        delays += [(report.next_fetch_time - report.fetch_time).total_seconds()] if report.next_fetch_time else []
    assert len(delays) == MAX_ATTEMPTS - 1
    assert all(2 * 4**number <= delay <= 2.5 * 4**number for number, delay in enumerate(delays))
    assert (report.state, report.reason) == ("failed", "Busy.")


def test_page_is_stored_while_redis_is_unavailable(store, connection):
    wrong_password = store.settings.redis_url.replace("@", "-wrong@")
    with Store(
        type(store.settings)(postgres_url=store.settings.postgres_url, redis_url=wrong_password)
    ) as disconnected:
        enqueue_urls(disconnected, URL)
        with pytest.raises(UnavailableError):
            process_outcome(disconnected, expire_and_claim(connection)[0], make_response("Kept"))
    assert read_reports(connection, [URL])[0][2:6] == ("tagging", "", URL, "Kept")
    assert fetch_value(connection, "select count(*) from outbox where topic = 'pages'")


def test_write_record_keeps_its_stored_field_names(store, connection):
    enqueue_urls(store, URL)
    process_outcome(store, expire_and_claim(connection)[0], make_response("Title"))
    record = fetch_value(connection, "select written from crawled_items")
    assert record.keys() == {"digests", "categories", "tag_keys", "trust"}


def test_deleted_item_is_recrawled_only_when_resubmitted(store, connection):
    feeds.create_feeds(connection, {"http://127.0.0.2/feed": None})
    enqueue_entries(connection, 1, [FeedEntry(URL, "Monday")])
    process_outcome(
        store, next(task for task in expire_and_claim(connection) if not task.is_feed), make_response("Unwanted")
    )
    connection.execute("delete from pages")
    enqueue_entries(connection, 1, [FeedEntry(URL, "Tuesday")])
    assert URL not in [task.url for task in expire_and_claim(connection)]
    assert read_reports(connection, [URL])[0].state == "gone"
    enqueue_urls(store, URL)
    [task] = [task for task in expire_and_claim(connection) if task.url == URL]
    assert not task.validators.source_url
