"""The serialised form of a user's learned parameters in Redis."""

from typing import Self

import msgspec
import numpy as np

from lineartag.models.base import RecentHistory
from lineartag.ranking.retrieval.user_vectors import SparseVector, UserParameters

_RECENT_DTYPES = ("<i4", "?", "<f4", "i1")
_NO_HISTORY = RecentHistory()


class StoredProfile(msgspec.Struct, frozen=True, array_like=True):
    """A user's parameters for one model version, with the revisions of the data that they were learned from."""

    feedback_revision: int
    catalogue_revision: int
    bias: float
    weights: tuple[bytes, bytes]
    factors: bytes
    history: tuple[bytes, bytes]
    recent: tuple[bytes, ...]  # The columns of `RecentHistory`, or none if it is empty.

    @classmethod
    def from_parameters(cls, user: UserParameters, feedback_revision: int, catalogue_revision: int) -> Self:
        factors = user.factors.astype("<f4").tobytes()
        columns = zip(user.recent[1:], _RECENT_DTYPES, strict=True) if len(user.recent.items) else ()
        recent = tuple(np.asarray(column, dtype).tobytes() for column, dtype in columns)
        parameters = user.bias, _pack(user.weights), factors, _pack(user.history), recent
        return cls(feedback_revision, catalogue_revision, *parameters)

    def to_parameters(self) -> UserParameters:
        factors = np.frombuffer(self.factors, "<f4")
        return UserParameters(self.bias, _unpack(*self.weights), factors, _unpack(*self.history), self._unpack_recent())

    def _unpack_recent(self) -> RecentHistory:
        if not self.recent:
            return _NO_HISTORY
        items, is_liked, scales, directions = map(np.frombuffer, self.recent, _RECENT_DTYPES)
        indptr = np.array([0, len(items)], np.int32)
        return RecentHistory(indptr, items, is_liked, scales, directions.reshape(len(items), -1))


def _pack(vector: SparseVector) -> tuple[bytes, bytes]:
    """Return the indices and the values. Indices take two bytes if all fit, which `_unpack` infers from the lengths."""
    indices = vector.indices.astype("<u2" if vector.indices.max(initial=0) < 2**16 else "<i4")
    return indices.tobytes(), vector.values.astype("<f4").tobytes()


def _unpack(index_bytes: bytes, value_bytes: bytes) -> SparseVector:
    indices = np.frombuffer(index_bytes, "<i4" if len(index_bytes) == len(value_bytes) else "<u2")
    return SparseVector(indices.astype(np.int32, copy=False), np.frombuffer(value_bytes, "<f4"))
