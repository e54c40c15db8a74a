"""Suggests tags for a draft, and reads the tagger's status, topics and review queue."""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from lineartag.errors import prefix_error_field
from lineartag.records import check_tag
from lineartag.storage.backends.postgres import Database
from lineartag.storage.catalogue.tags import require_tag_keys
from lineartag.storage.jobs.job_queue import is_tagger_job_running
from lineartag.storage.models.versions import ModelPurpose, ModelVersion, list_versions
from lineartag.storage.pages import topics
from lineartag.storage.pages.contents import count_pending_pages
from lineartag.storage.pages.page_tags import NamedTag, ReviewCursor, TagForReview, read_uncertain_tags
from lineartag.storage.pages.tagger_state import TaggerState, read_tagger_state
from lineartag.storage.store import Store
from lineartag.tagging import Document

if TYPE_CHECKING:
    from lineartag.storage.pages.tagger_loader import TaggerLoader


class TaggerStatus(NamedTuple):
    is_training: bool  # Training is running or due.
    pending_page_count: int
    failure: str
    versions: list[ModelVersion]


def read_tagger_status(store: Store) -> TaggerStatus:
    with store.database.snapshot() as snapshot:
        state = read_tagger_state(snapshot)
        return TaggerStatus(
            is_training=state.is_training_due or (is_tagger_job_running(snapshot) and not state.requested_topic_count),
            pending_page_count=count_pending_pages(snapshot, state.version),
            failure=state.failure,
            versions=list_versions(snapshot, ModelPurpose.TAGGER),
        )


def list_topics(store: Store) -> tuple[list[topics.ListedTopic], TaggerState]:
    """Return the topics, and the tagger's state, which says whether a topic search is pending or has failed."""
    with store.database.snapshot() as snapshot:
        return topics.list_topics(snapshot), read_tagger_state(snapshot)


def list_uncertain_tags(store: Store, tag: str, after: ReviewCursor | None, limit: int) -> list[TagForReview]:
    """Return up to `limit` predictions that follow `after`, the least certain first. An empty `tag` matches any."""
    with store.database.snapshot() as snapshot:
        with prefix_error_field("tag"):
            tag_key = require_tag_keys(snapshot, [check_tag(tag)])[tag] if tag else None
        return read_uncertain_tags(snapshot, tag_key, after, limit)


def suggest_tags(store: Store, document: Document) -> tuple[list[NamedTag], int]:
    """Return the tags for `document`, which is not stored, and the version of the tagger that predicted them."""
    current = _get_tagger_loader(store.database).load_current()
    (tags,) = current.tagger.suggest_tags([document])
    return [NamedTag(current.tagger.phrases[tag.key][0], tag) for tag in tags], current.state.version


@cache
def _get_tagger_loader(database: Database) -> "TaggerLoader":
    from lineartag.storage.pages.tagger_loader import TaggerLoader  # A slow import that most workers never need.

    return TaggerLoader(database)
