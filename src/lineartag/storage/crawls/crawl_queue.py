"""The crawl queue: claiming tasks under a lease, limiting each host to one request at a time, and recording results."""

from collections.abc import Sequence
from enum import IntEnum
from uuid import UUID

import msgspec
from psycopg.rows import dict_row

from lineartag.crawling.content import FeedEntryMetadata, Upload
from lineartag.crawling.outcomes import CrawlState, Redirect
from lineartag.crawling.urls import get_host, normalize_url
from lineartag.runtime.metrics import CRAWL_COUNTER
from lineartag.storage.backends.postgres import Connection
from lineartag.storage.messaging.leases import Lease, LeaseTable

LEASE_SECONDS = 10
MAX_RELEASED_TASKS = 1_000
IS_DELETED = "(crawls.was_stored and crawls.item_key is null)"
_TASK_LEASES = LeaseTable(name="crawls", key="key", token_column="claim", end_column="due_time", seconds=LEASE_SECONDS)
_HOST_LEASES = LeaseTable(
    name="crawl_hosts", key="host", token_column="claim", end_column="ready_time", seconds=LEASE_SECONDS
)


class Priority(IntEnum):
    RECHECK = 0
    SITEMAP = 1
    BULK = 2
    FEED = 3
    INTERACTIVE = 4  # A user is probably waiting for the result.


class Validators(msgspec.Struct, frozen=True):
    """The HTTP validators for a conditional request to `source_url`. The fields are columns of `crawls`."""

    source_url: str = ""
    etag: str = ""
    last_modified: str = ""


class CrawlTask(msgspec.Struct, frozen=True, rename={"token": "claim", "input_url": "given_url", "entry": "listing"}):
    """A claimed row of `crawls`.

    Attributes:
        token: The lease token, for both the row and its host.
        url: The normalized URL, or the name of an upload or of a feed entry without a page.
        input_url: The URL as it was submitted, which is the form that an imported item may have.
        depth: The number of sitemap indexes above this sitemap.
        host: The host of the next request. It is empty if the task needs no request.
        redirects: The redirect targets so far. Each redirect goes back through the queue.
        is_temporary: At least one of `redirects` is temporary.
        attempts: The number of attempts, including this one.
        is_abridged: The item has only the content of the feed entry.
        unchanged_seconds: The time since the page last changed.
    """

    key: int
    token: UUID
    url: str
    input_url: str
    is_feed: bool
    feed_key: int | None
    depth: int
    upload: Upload | None
    entry: FeedEntryMetadata | None
    host: str
    redirects: list[str]
    is_temporary: bool
    priority: int
    attempts: int
    state: CrawlState
    validators: Validators
    is_abridged: bool
    item_key: int | None
    unchanged_seconds: float

    @property
    def target_url(self) -> str:
        """The URL of the next request."""
        return self.redirects[-1] if self.redirects else self.url

    @property
    def redirect_chain(self) -> list[str]:
        """The page's normalized URLs, from the requested one to the final one. It is empty if there is no URL."""
        if self.upload:
            return [normalize_url(self.upload.url)] if self.upload.url else []
        return [self.url, *map(normalize_url, self.redirects)] if self.host else []

    @property
    def lease(self) -> Lease:
        return Lease(self.key, self.token)


def release_due_tasks(connection: Connection) -> None:
    """Mark as ready the tasks whose delay has passed or whose lease has expired."""
    connection.execute(f"""
        update crawls set ready = not {IS_DELETED}, due_time = null, claim = null where key = any(array(
            select key from crawls where {_TASK_LEASES.is_expired}
            order by due_time limit {MAX_RELEASED_TASKS} for update skip locked
        ))
    """)


def claim_tasks(connection: Connection, limit: int, min_priority: Priority) -> list[CrawlTask]:
    """Lease up to `limit` ready tasks by priority: any that need no request, and one for each available host."""
    query = f"""
        -- A loose index scan over the hosts, so that its cost does not depend on the number of pages of each.
        with recursive heads as (
            (select host, priority, key from crawls where ready and host > '' order by host, priority desc, key limit 1)
            union all select next.* from heads, lateral (
                select host, priority, key from crawls where ready and host > heads.host
                order by host, priority desc, key limit 1
            ) as next
        ), candidates as (
            select key, priority from heads left join crawl_hosts using (host) where (ready_time > now()) is not true
            union all (
                select key, priority from crawls where ready and host = '' order by priority desc, key limit %(limit)s
            )
        ), chosen as (
            select key, host, gen_random_uuid() as claim from crawls where ready and key = any(array(
                select key from candidates where priority >= %(priority)s order by priority desc, key limit %(limit)s
            )) for update skip locked
        ), leased as (
            insert into crawl_hosts
            select distinct on (host) host, {_HOST_LEASES.new_end}, claim from chosen where host <> '' order by host
            on conflict (host) do update set {_HOST_LEASES.build_claim("excluded.claim")}
            where {_HOST_LEASES.is_expired} returning claim
        )
        update crawls set {_TASK_LEASES.build_claim("chosen.claim")}, ready = false, attempts = attempts + 1
        from chosen where crawls.key = chosen.key and (chosen.host = '' or chosen.claim in (select * from leased))
        returning crawls.*, extract(epoch from now() - change_time)::float8 as unchanged_seconds
    """
    parameters = {"limit": limit, "priority": min_priority.value}
    rows = connection.cursor(row_factory=dict_row).execute(query, parameters, binary=True, prepare=False).fetchall()
    for row in rows:
        row |= {name: row[name] and msgspec.msgpack.decode(row[name]) for name in ("upload", "listing")}
        row["validators"] = dict(row)
    return msgspec.convert(rows, list[CrawlTask])


def renew_leases(connection: Connection, tasks: Sequence[CrawlTask]) -> None:
    """Extend the leases of `tasks` and of their hosts."""
    _TASK_LEASES.renew_unlocked(connection, [task.lease for task in tasks])
    _HOST_LEASES.renew_unlocked(connection, [Lease(task.host, task.token) for task in tasks])


def release_host(connection: Connection, task: CrawlTask, delay_seconds: float) -> None:
    """Allow the next request to the task's host after `delay_seconds`."""
    _HOST_LEASES.release(connection, Lease(task.host, task.token), delay_seconds=delay_seconds)


def lock_task(transaction: Connection, task: CrawlTask) -> bool:
    """Lock the task's row. Return False if its lease is lost, it was resubmitted, or its item was deleted."""
    return _TASK_LEASES.lock(transaction, task.lease, mode="no key update", condition=f"not {IS_DELETED}")


def lock_catalogue_and_task(transaction: Connection, task: CrawlTask) -> bool:
    """Lock the catalogue and then call `lock_task`, in the same order as an item deletion.

    Unlike `Transaction.lock_catalogue` it does not increment the revision, as most fetches change nothing.
    """
    transaction.execute("select from site for update")
    return lock_task(transaction, task)


def record_redirect(connection: Connection, task: CrawlTask, redirect: Redirect) -> None:
    """Requeue the task for the redirect's target. This does not count as an attempt."""
    is_temporary = task.is_temporary or redirect.is_temporary
    redirects = [*task.redirects, redirect.url]
    columns = {"redirects": redirects, "host": get_host(redirect.url), "is_temporary": is_temporary}
    _TASK_LEASES.release(connection, task.lease, "ready = true, attempts = attempts - 1", delay_seconds=None, **columns)


def finish_task(
    connection: Connection,
    task: CrawlTask,
    state: CrawlState,
    delay_seconds: float | None,
    *,
    has_changed: bool = False,
    **columns: object,
) -> None:
    """Record the end of an attempt and release the lease.

    Args:
        delay_seconds: The time until the next attempt, or None if there is none.
        has_changed: Reset the time of the page's last change.
        columns: Other columns of `crawls` to set.
    """
    # A feed that has moved permanently is polled at its new URL for as long as that succeeds.
    keeps_redirect = task.is_feed and state is CrawlState.DONE and not task.is_temporary
    redirects = task.redirects[-1:] if keeps_redirect else []
    defaults = {
        "state": state.value,
        "reason": "",
        "redirects": redirects,
        "host": task.host and get_host(redirects[-1] if redirects else task.url),
        "attempts": 0,
        "priority": int(Priority.FEED if task.is_feed else Priority.RECHECK),
    }
    assignments = "is_temporary = false, upload = null, fetch_time = now()"
    if has_changed:
        assignments += ", change_time = now()"
    _TASK_LEASES.release(connection, task.lease, assignments, delay_seconds=delay_seconds, **defaults | columns)
    CRAWL_COUNTER.labels(state).inc()


def requeue_other_urls(connection: Connection, task: CrawlTask, item_key: int) -> None:
    """Fetch the item's other URLs again, because the item has changed and they may no longer be duplicates of it."""
    query = """
        update crawls set ready = true, due_time = null, source_url = '' where key in (
            select key from crawls where item_key = %s and key <> %s and host <> '' and claim is null and state = 'done'
            for update skip locked
        )
    """
    connection.execute(query, [item_key, task.key])
