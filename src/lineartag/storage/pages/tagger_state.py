"""The tagger's state, and the work that it implies."""

import msgspec
from msgspec import field

from lineartag.storage.backends.postgres import Connection, fetch_value

# Training is urgent once the changes since the last one exceed these shares of its tagged pages, or of all its pages.
URGENT_LABEL_SHARE = 0.1
URGENT_PAGE_SHARE = 0.25
MIN_URGENT_PAGES = 20  # However small the deployment is.
COOLDOWN_FACTOR = 20  # Smaller changes wait for this multiple of the last training's duration.
FAILURE_COOLDOWN_SECONDS = 60


class TrainingRecord(msgspec.Struct, frozen=True):
    """A version's stored details: the size of its training data, and the state's counters when it was read."""

    tagged_page_count: int = field(default=0, name="tagged_pages")
    untagged_page_count: int = field(default=0, name="untagged_pages")
    tag_count: int = field(default=0, name="tags")
    seconds: float = 0.0
    page_count: int = field(default=0, name="pages")
    label_change_count: int = field(default=0, name="lessons")
    page_change_count: int = field(default=0, name="page_changes")
    request_count: int = field(default=0, name="requests")


class TaggerState(msgspec.Struct, frozen=True):
    """The `tagger` row, the deployment's change counters, and the latest version. A `name` is the column's."""

    version: int
    record: TrainingRecord
    version_age_seconds: float
    label_change_count: int = field(name="lessons")  # Changes that a training would learn from.
    page_change_count: int = field(name="page_changes")
    usage_change_count: int  # Changes to applied tags and to interests.
    tag_revision: int
    dictionary_generation: int = field(name="edition")
    applied_dictionary_token: list[int] = field(name="curated")
    backfill_cursor: int | None = field(name="sweep_from")
    request_count: int = field(name="training_requests")
    failure: str  # The error message of the last training, or empty.
    failure_age_seconds: float
    requested_topic_count: int | None = field(name="topics_wanted")
    topics_failure: str

    @property
    def dictionary_token(self) -> list[int]:
        """The dictionary's inputs. The version stands for the pages, which can make a phrase too common."""
        return [self.usage_change_count, self.tag_revision, self.version]

    @property
    def is_dictionary_stale(self) -> bool:
        return self.applied_dictionary_token != self.dictionary_token

    @property
    def is_training_urgent(self) -> bool:
        """Whether the served version is outdated, and about to be replaced."""
        return self._is_outdated and not self.failure

    @property
    def is_awaiting_first_version(self) -> bool:
        return self.is_training_urgent and not self.version

    @property
    def is_training_due(self) -> bool:
        if self.failure and self.failure_age_seconds < FAILURE_COOLDOWN_SECONDS:
            return False
        is_idle = self.backfill_cursor is None and self.version_age_seconds > COOLDOWN_FACTOR * self.record.seconds
        return self._is_outdated or (is_idle and self.label_change_count > self.record.label_change_count)

    @property
    def _is_outdated(self) -> bool:
        record = self.record
        page_threshold = max(URGENT_PAGE_SHARE * record.page_count, MIN_URGENT_PAGES) if self.version else 0
        return (
            self.request_count > record.request_count
            or self.label_change_count - record.label_change_count > URGENT_LABEL_SHARE * record.tagged_page_count
            or self.page_change_count - record.page_change_count > page_threshold
        )


def read_tagger_state(connection: Connection) -> TaggerState:
    query = """
        select to_json(state) from (
            select tagger.*, lessons, page_changes,
                label_changes + (select count from interest_changes) as usage_change_count,
                (select coalesce(max(revision), 0) from tags) as tag_revision,
                coalesce(extract(epoch from now() - failure_time), 0) as failure_age_seconds,
                coalesce(version, 0) as version, coalesce(details, '{}') as record,
                coalesce(extract(epoch from now() - create_time), 0) as version_age_seconds
            from site, tagger left join (
                select * from model_versions where purpose = 'tagger' order by version desc limit 1
            ) as latest on true
        ) as state
    """
    return msgspec.convert(fetch_value(connection, query), TaggerState)


def request_training(connection: Connection) -> None:
    connection.execute("update tagger set training_requests = training_requests + 1, failure = ''")


def finish_training(connection: Connection, failure: str = "") -> None:
    """Record the outcome of a training. The backfill starts even after a `failure`, because pages wait for either."""
    connection.execute("update tagger set failure = %s, failure_time = now()", [failure])
    start_backfill(connection)


def start_backfill(connection: Connection) -> None:
    connection.execute("update tagger set sweep_from = coalesce(sweep_from, 0)")
