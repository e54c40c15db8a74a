"""Detecting a deployment's problems, and describing each with its remedy."""

from collections.abc import Iterator
from contextlib import closing, suppress
from urllib.parse import urlsplit

import psycopg

from lineartag.application.status.backlogs import read_outbox_backlog
from lineartag.errors import UnavailableError
from lineartag.runtime.logs import format_count
from lineartag.storage.admin.heartbeats import SERVICE_NAMES, ServiceProcess, read_processes
from lineartag.storage.backends.disk_space import describe_full_disk
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.backends.redis import Redis
from lineartag.storage.messaging.dead_letters import count_dead_letters
from lineartag.storage.models.refits import find_rejection
from lineartag.storage.store import Store

MAX_LAG_SECONDS = 60
MAX_MEMORY_FRACTION = 0.9
_MISSING_SERVICE_EFFECTS = {
    "recommender": "no call is answered",
    "trainer": "no rating is learned and no job starts",
    "trainer-profiles": "no rating is learned",
    "trainer-jobs": "no job runs",
    "tagger": "no page is tagged",
    "crawler": "no URL or feed is fetched",
}
_DISK_FULL_MESSAGE = "The disk of Postgres is full, so writes fail: {}. Free some space, and everything resumes."
_OUTAGE_ADVICE = {
    "Postgres": "Lists are still served, and writes are refused. Start it, or check postgres_url.",
    "Redis": "Lists are refused. Start it, or check redis_url. An empty Redis is rebuilt from Postgres.",
}


def find_problems(store: Store) -> list[str]:
    """Return a message for each problem, with causes before their effects."""
    problems = list(filter(None, [describe_full_disk()]))
    unavailable_servers = set()
    for server, check in (
        ("Postgres", _check_postgres_writes),
        ("Redis", _check_redis_writes),
        ("broker", _check_broker),
        ("Redis", _check_redis_state),
        ("Postgres", _check_postgres_state),
    ):
        if server not in unavailable_servers:
            try:
                problems += check(store)
            except UnavailableError as error:
                unavailable_servers.add(server)
                problems.append(describe_outage(error))
    return problems


def describe_missing_service(service: str) -> str:
    effect = f", so {_MISSING_SERVICE_EFFECTS[service]}" if service in _MISSING_SERVICE_EFFECTS else ""
    return f"{service} is not running{effect}. Check its log for the cause."


def describe_stall(process: ServiceProcess, stall_reason: str) -> str:
    return f"{process.service} (pid {process.pid} on {process.host}) is running, but {stall_reason.rstrip('.')}."


def describe_outage(error: UnavailableError) -> str:
    message = str(error)
    if isinstance(error.__cause__, psycopg.errors.DiskFull):
        return _DISK_FULL_MESSAGE.format(error.__cause__.diag.message_primary)
    advice = _OUTAGE_ADVICE.get(message.partition(" ")[0])
    return f"{message.rstrip('.')}. {advice}" if advice else message


def _check_postgres_writes(store: Store) -> Iterator[str]:
    with store.database.transaction() as transaction:
        if fetch_value(transaction, "select current_setting('transaction_read_only')::boolean"):
            yield "Postgres is read-only, so writes are refused. It is a standby, or its provider found its disk full."
        # SQL cannot read the free space. This spills 700 kB to a temporary file, and writes no row and no WAL.
        with suppress(psycopg.errors.ConfigurationLimitExceeded), transaction.transaction():
            transaction.execute("set local work_mem = '64kB'; select count(*) from generate_series(1, 50000)")


def _check_redis_writes(store: Store) -> Iterator[str]:
    return _check_writable(store.redis, "Redis")


def _check_broker(store: Store) -> Iterator[str]:
    if urlsplit(store.settings.celery_broker_url).netloc == urlsplit(store.settings.redis_url).netloc:
        return
    with closing(Redis(store.settings.celery_broker_url, store.database.site_id)) as broker:
        try:
            yield from _check_writable(broker, "The broker")
        except UnavailableError as error:
            cause = str(error.__cause__).rstrip(".")
            yield f"The broker is unavailable: {cause}. No rating is learned and no job starts. Check broker_url."


def _check_writable(redis: Redis, server_name: str) -> Iterator[str]:
    try:
        redis.check_writable()
    except UnavailableError as error:
        reply = str(error.__cause__)
        if "maxmemory" in reply:
            yield f"{server_name} has reached its maxmemory, and refuses writes. Raise maxmemory, or free some memory."
        elif "MISCONF" in reply:
            advice = "The disk is probably full: free some space, and everything resumes."
            yield f"{server_name} cannot write to its disk (MISCONF), and refuses writes. {advice}"
        else:
            raise


def _check_redis_state(store: Store) -> Iterator[str]:
    processes = read_processes(store.redis)
    running_services = {process.service for process in processes}
    yield from (describe_missing_service(service) for service in SERVICE_NAMES if service not in running_services)
    yield from (describe_stall(process, stall_reason) for process, stall_reason in processes.items() if stall_reason)
    if store.cache.read_active_version().version is None:
        yield "Redis is being rebuilt from Postgres, and lists are unavailable until trainer-profiles has done so."
    for stream, subject, service in (
        (store.feedback_stream, "A rating", "trainer-profiles"),
        (store.page_stream, "A page", "tagger"),
    ):
        lag = stream.read_lag_seconds() if service in running_services else 0
        if lag > MAX_LAG_SECONDS:
            advice = "This is normal after a large import. Otherwise check its log, or run more instances."
            yield f"{subject} has waited {lag:.0f} s for {service}. {advice}"
    usages = [usage for usage in store.redis.read_memory_usage() if usage.max_bytes]
    for policy in {usage.eviction_policy for usage in usages} - {"noeviction"}:
        yield f"Redis may evict users, with maxmemory-policy {policy}. Set that to noeviction, and restart it."
    used_fraction = max((usage.used_bytes / usage.max_bytes for usage in usages), default=0)
    if used_fraction > MAX_MEMORY_FRACTION:
        yield f"Redis uses {used_fraction:.0%} of its maxmemory, at which it refuses writes. Raise maxmemory."


def _check_postgres_state(store: Store) -> Iterator[str]:
    with store.database.connection() as connection:
        dead_letter_count = count_dead_letters(connection)
        rejection = find_rejection(connection)
        lag = read_outbox_backlog(connection).lag_seconds
    if rejection:
        yield rejection.format_message()
    if dead_letter_count:
        advice = "`lineartag set-aside list` shows the errors, and `lineartag set-aside replay` retries them."
        yield f"Work that keeps failing is set aside: {format_count(dead_letter_count, 'message')}. {advice}"
    if lag > MAX_LAG_SECONDS:
        yield f"A stored write has waited {lag:.0f} s to reach Redis. Check the trainer's log."
