"""Reads feedback and relevances as the arrays that models are fitted to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lineartag.models.interactions import FEEDBACK_KINDS, FeedbackColumns
from lineartag.numerics.arrays import encode_pairs
from lineartag.numerics.types import TimeArray
from lineartag.storage.backends.postgres import Connection, fetch_value, iter_chunks, read_columns, to_array_param
from lineartag.storage.catalogue.queries import count_items, read_catalogue_revision
from lineartag.storage.users.queries import UserRef, find_user_key, read_feedback_revisions

ColumnArrays = list[NDArray[Any]]

KEYS_PER_READ = 5_000
# A read is one bytea value, which Postgres limits to 1 GB. This many rows are 112 MB at most.
MAX_ROWS_PER_READ = 4_000_000
_KIND_CASES = " ".join(f"when '{kind}' then {index}" for index, kind in enumerate(FEEDBACK_KINDS))
_FEEDBACK_COLUMNS = {
    "user_key": "int8",
    "item_key": "int4",
    f"case kind {_KIND_CASES} end": "int4",
    "value": "float4",
    "date_part('epoch', time)": "float8",
}


class TrainingData(NamedTuple):
    """A user's index is their position in `users`, and the index of an item or a tag is its key."""

    users: list[UserRef]
    feedback_revisions: list[int]
    catalogue_revision: int
    feedback: FeedbackColumns
    relevance: csr_array
    # The columns item, tag, revision and relevance of the entries that merges and deletions of tags overwrote.
    former_item_tags: ColumnArrays

    @property
    def revision(self) -> int:
        """With all users read, it increases with every write that could change a fit."""
        return self.catalogue_revision + sum(self.feedback_revisions)

    def compute_relevance_at(self, fitted_revision: int) -> csr_array:
        """Return `relevance` without the tag merges and deletions since a fit, which would perturb every weight."""
        items, tags, revisions, relevances = self.former_item_tags
        rows = np.flatnonzero(revisions > fitted_revision)
        if not len(rows):
            return self.relevance
        rows = rows[np.argsort(revisions[rows])]
        rows = rows[np.unique(encode_pairs(items[rows], tags[rows]), return_index=True)[1]]  # Each pair's earliest.
        coordinates = (items[rows], tags[rows])
        mask = csr_array((np.ones(len(rows), np.float32), coordinates), shape=self.relevance.shape)
        former = csr_array((relevances[rows], coordinates), shape=self.relevance.shape)
        return (self.relevance - self.relevance * mask + former).sorted_indices()


def read_training_data(snapshot: Connection, user_keys: Sequence[int] | None = None) -> TrainingData:
    """Return all data or, given `user_keys`, those users' feedback and the relevances of only their items."""
    revisions = read_feedback_revisions(snapshot, user_keys)
    feedback = _read_feedback(snapshot, [user.key for user in revisions])
    shape = (count_items(snapshot), fetch_value(snapshot, "select coalesce(max(key), -1) + 1 from tags"))
    items = range(shape[0]) if user_keys is None else np.unique(feedback.items).tolist()
    rows, tags, relevances = _read_pairs(snapshot, "item_tags", {"relevance": "float4"}, items)
    return TrainingData(
        users=list(revisions),
        feedback_revisions=list(revisions.values()),
        catalogue_revision=read_catalogue_revision(snapshot),
        feedback=feedback,
        relevance=csr_array((relevances, (rows, tags)), shape=shape),
        former_item_tags=_read_pairs(snapshot, "former_item_tags", {"revision": "int8", "relevance": "float4"}, items),
    )


def read_publish_times(snapshot: Connection) -> TimeArray:
    """Return when each item was published or else created, in Unix seconds."""
    columns = {"key": "int4", "date_part('epoch', coalesce(publish_time, create_time))": "float8"}
    keys, times = read_columns(snapshot, columns, "items", [])
    return np.asarray(times[np.argsort(keys)])


def read_user_feedback(connection: Connection, user: str) -> FeedbackColumns:
    """Return the feedback of the user with that id, with user index 0."""
    return _read_feedback(connection, [find_user_key(connection, user) or 0])


def _read_feedback(snapshot: Connection, user_keys: Sequence[int]) -> FeedbackColumns:
    """Return the feedback of the sorted `user_keys`, ordered by user, item and kind.

    Row order breaks ties between equal times, so it must not depend on the query plan.
    """
    source = "feedback where user_key = any(%s::bigint[]) and not deleted"
    keys, *columns = _read_in_batches(snapshot, _FEEDBACK_COLUMNS, source, user_keys)
    feedback = FeedbackColumns(np.searchsorted(user_keys, keys).astype(np.int32), *columns)
    del keys
    order = np.argsort(encode_pairs(feedback.users, feedback.items) * len(FEEDBACK_KINDS) + feedback.kinds, stable=True)
    for column in feedback:
        column[:] = np.take(column, order)
    return feedback


def _read_pairs(snapshot: Connection, table: str, columns: dict[str, str], item_keys: Sequence[int]) -> ColumnArrays:
    key_columns = {"item_key": "int4", "tag_key": "int4"}
    return _read_in_batches(snapshot, key_columns | columns, f"{table} where item_key = any(%s::integer[])", item_keys)


def _read_in_batches(snapshot: Connection, columns: dict[str, str], source: str, keys: Sequence[int]) -> ColumnArrays:
    """Return `read_columns` of `source`, whose one parameter is an array of keys, for any number of rows."""

    def read_batch(batch_keys: Sequence[int]) -> list[ColumnArrays]:
        row_limit = MAX_ROWS_PER_READ if len(batch_keys) > 1 else None
        limited_source = f"(select * from {source} limit %s) as batch"
        arrays = read_columns(snapshot, columns, limited_source, [to_array_param(batch_keys), row_limit])
        if len(arrays[0]) != row_limit:
            return [arrays]
        middle = len(batch_keys) // 2
        return read_batch(batch_keys[:middle]) + read_batch(batch_keys[middle:])

    key_batches = list(iter_chunks(keys, KEYS_PER_READ)) or [[]]
    batches = [batch for batch_keys in key_batches for batch in read_batch(batch_keys)]
    return [np.concatenate(column) for column in zip(*batches, strict=True)]
