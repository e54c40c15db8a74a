"""The length and the lag of each queue."""

from typing import NamedTuple

from lineartag.storage.backends.postgres import Connection
from lineartag.storage.models.versions import ModelPurpose, get_latest_version
from lineartag.storage.pages.contents import count_pending_pages
from lineartag.storage.store import Store


class Backlog(NamedTuple):
    length: int
    lag_seconds: float  # The age of the oldest entry.


def read_backlogs(store: Store, snapshot: Connection) -> dict[str, Backlog]:
    """Return the backlogs of the outbox, of profiles to learn and of pages to tag."""
    outbox = read_outbox_backlog(snapshot)
    page_count = count_page_backlog(snapshot)
    streams = store.feedback_stream, store.relearn_stream
    profile_count = sum(stream.count_backlog() for stream in streams)
    return {
        "outbox": outbox,
        "profiles": Backlog(profile_count, max(stream.read_lag_seconds() for stream in streams)),
        "pages": Backlog(page_count, store.page_stream.read_lag_seconds()),
    }


def count_page_backlog(snapshot: Connection) -> int:
    """Return the number of pages that the tagger's latest version has yet to tag."""
    return count_pending_pages(snapshot, get_latest_version(snapshot, ModelPurpose.TAGGER).number)


def read_outbox_backlog(connection: Connection) -> Backlog:
    query = "select count(*), greatest(extract(epoch from now() - min(create_time)), 0)::float from outbox"
    (row,) = connection.execute(query)
    return Backlog(*row)
