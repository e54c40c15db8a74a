"""The history of refits and rollbacks, which the publishing gate and the schedule read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from lineartag.runtime.logs import format_count
from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, to_json_param

REFERENCE_DAYS = 7
RETENTION_DAYS = 30
# A warm refit keeps traces of deleted feedback and erased users, so a cold one follows within this time.
MAX_LINEAGE_SECONDS = 86_400
_LAST_PUBLICATION_ID = "(select coalesce(max(id), 0) from refits where outcome <> 'rejected')"
_INSERT_PUBLICATION = """
    insert into refits (outcome, version, details, is_baseline, is_popularity_exempt) values (%s, %s, %s, %s, %s)
"""


class Lineage(msgspec.Struct, frozen=True):
    """What a version was fitted to, and the cold refit that it descends from. It is stored in the version's details.

    Attributes:
        cold_time: When the cold refit read its data, in Unix seconds.
        cold_events: The number of interactions that it read.
        latest_time: The time of the latest event that this version was fitted to.
    """

    cold_time: float
    cold_events: int
    latest_time: float

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> "Lineage":
        return msgspec.convert(details["lineage"], cls)

    def is_expired(self, now: float) -> bool:
        return now - self.cold_time > MAX_LINEAGE_SECONDS


class Rejection(NamedTuple):
    """The refits that were rejected since the last publication.

    Attributes:
        model: The model of the latest one.
        reason: Why the latest one was rejected.
        refit_count: How many there were.
        age_seconds: The time since the first one.
    """

    model: str
    reason: str
    refit_count: int
    age_seconds: float

    def format_message(self) -> str:
        """Return a message for the operator."""
        return (
            f"Validation rejected {format_count(self.refit_count, 'refit')} since the last publication."
            f" The latest, of {self.model}, was not published, as {self.reason}."
            " Check recent imports and run `lineartag train`, or publish it with"
            f" `lineartag train --model {self.model} --force`."
        )


def record_publication(
    transaction: Connection, version: int, details: object, *, is_baseline: bool, is_popularity_exempt: bool
) -> None:
    """Record that a refit was published as `version`. The flags are those of the gate's `Decision`."""
    row = ["published", version, to_json_param(details), is_baseline, is_popularity_exempt]
    transaction.execute(_INSERT_PUBLICATION, row)
    _delete_old_rows(transaction)


def record_rejection(transaction: Connection, details: object, reason: str) -> None:
    query = "insert into refits (outcome, details, rejection_reason) values ('rejected', %s, %s)"
    transaction.execute(query, [to_json_param(details), reason])
    _delete_old_rows(transaction)


def record_rollback(transaction: Connection, version: int, details: object) -> None:
    """Record that the stored `version` was published again, which makes it the baseline."""
    row = ["republished", version, to_json_param(details), True, is_popularity_exempt(transaction, version)]
    transaction.execute(_INSERT_PUBLICATION, row)


def is_popularity_exempt(connection: Connection, version: int) -> bool:
    """Return True if `version` was forced past the comparison with popularity, or descends from one that was."""
    query = "select bool_or(is_popularity_exempt) from refits where version = %s"
    return bool(fetch_value(connection, query, [version]))


def list_published_versions(connection: Connection) -> set[int]:
    """Return the numbers of the published versions. A cancelled refit can leave one that is only stored."""
    return set(fetch_column(connection, "select version from refits where version is not null"))


def list_references(connection: Connection) -> list[dict[str, Any]]:
    """Return the details of the versions that a refit is compared with, oldest first.

    They are those since the baseline that were published within REFERENCE_DAYS of the latest publication. Each has
    the additional keys `version` and `is_popularity_exempt`.
    """
    query = f"""
        select details || jsonb_build_object('version', version, 'is_popularity_exempt', is_popularity_exempt)
        from refits
        where outcome <> 'rejected' and id >= (select coalesce(max(id), 0) from refits where is_baseline)
            and create_time >= (
                select create_time - interval '{REFERENCE_DAYS} days' from refits where id = {_LAST_PUBLICATION_ID}
            )
        order by id
    """
    return fetch_column(connection, query)


def find_rejection(connection: Connection, model: str | None = None) -> Rejection | None:
    """Return the rejections since the last publication, of `model` or of any model, or None if there are none."""
    query = f"""
        select details ->> 'model', rejection_reason, count(*) over (),
            extract(epoch from now() - min(create_time) over ())::float
        from refits where id > {_LAST_PUBLICATION_ID} and details ->> 'model' = coalesce(%s, details ->> 'model')
        order by id desc limit 1
    """
    row = connection.execute(query, [model]).fetchone()
    return Rejection(*row) if row else None


def get_last_refit_details(connection: Connection, model: str) -> dict[str, Any]:
    """Return the details of the latest refit that was published, or that was of `model` and rejected. Empty if none."""
    query = """
        select details from refits where outcome = 'published' or (outcome = 'rejected' and details ->> 'model' = %s)
        order by id desc limit 1
    """
    return fetch_value(connection, query, [model]) or {}


def _delete_old_rows(transaction: Connection) -> None:
    transaction.execute(f"""
        delete from refits where create_time < now() - interval '{RETENTION_DAYS} days' and not exists (
            select from model_versions where purpose = 'recommender' and version = refits.version
        )
    """)
