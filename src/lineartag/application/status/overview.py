"""The state of a deployment, for `lineartag status` and the operator's page."""

import time
from contextlib import suppress

import msgspec

from lineartag.application.status.backlogs import Backlog, read_backlogs
from lineartag.application.status.diagnosis import find_problems
from lineartag.errors import UnavailableError
from lineartag.storage.admin.heartbeats import count_by_service, read_processes
from lineartag.storage.backends.postgres import Connection, fetch_value
from lineartag.storage.models import versions
from lineartag.storage.store import Store

# The operator's page polls every few seconds, so large counts are cached for a multiple of the time that they took.
MIN_ROWS_TO_CACHE_COUNTS = 2_000_000
COUNT_CACHE_FACTOR = 20
_cached_counts: dict[str, tuple[float, dict[str, int]]] = {}


class Overview(msgspec.Struct):
    """A field that an outage made unreadable keeps its default, and `problems` has the cause."""

    problems: list[str] = []
    processes: dict[str, int] = {}
    counts: dict[str, int] = {}
    backlogs: dict[str, Backlog] = {}
    model: versions.ModelVersion = versions.UNTRAINED
    tagger: versions.ModelVersion = versions.UNTRAINED


def read_overview(store: Store) -> Overview:
    overview = Overview(problems=find_problems(store))
    with suppress(UnavailableError):
        overview.processes = count_by_service(read_processes(store.redis))
        with store.database.snapshot() as snapshot:
            overview.model = versions.get_served_version(snapshot)
            overview.tagger = versions.get_latest_version(snapshot, versions.ModelPurpose.TAGGER)
            overview.backlogs = read_backlogs(store, snapshot)
            overview.counts = _get_cached_counts(snapshot, store.database.site_id)
    return overview


def _get_cached_counts(snapshot: Connection, site_id: str) -> dict[str, int]:
    start_time = time.monotonic()
    expiry_time, counts = _cached_counts.get(site_id, (start_time, {}))
    if expiry_time <= start_time:
        counts = _count_rows(snapshot)
        if sum(counts.values()) > MIN_ROWS_TO_CACHE_COUNTS:
            _cached_counts[site_id] = start_time + COUNT_CACHE_FACTOR * (time.monotonic() - start_time), counts
    return counts


def _count_rows(snapshot: Connection) -> dict[str, int]:
    # A merged user, a deleted item and a merged or deleted tag keep an empty row.
    tables = {
        "users": "users where alias_of is null",
        "items": "items where id is not null",
        "tags": "tags where meaning = key",
        "pages": "pages",
    }
    counts = {name: fetch_value(snapshot, f"select count(*) from {table}") for name, table in tables.items()}
    query = "select count(*) filter (where kind = 'rating'), count(*) from feedback where not deleted"
    ((rating_count, feedback_count),) = snapshot.execute(query)
    return counts | {"ratings": rating_count, "other feedback": feedback_count - rating_count}
