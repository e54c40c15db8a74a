"""Serialises a ranked list as the `recommendations` field, which is field 1 of every list's reply.

Building a message for each reason would take longer than scoring the items. Concatenated protobuf messages parse as
their merge, so each item and each reason is serialised once, up to the value of its trailing double. A call only
interleaves these cached prefixes with its scores and contributions.
"""

from collections.abc import Callable

import numpy as np
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BytesValue
from numpy.typing import ArrayLike

from lineartag.ranking.catalogue.items import Catalogue
from lineartag.ranking.retrieval.reasons import ReasonKey, ReasonKind
from lineartag.ranking.snapshot import RankedList
from lineartag.v1 import resources_pb2 as messages
from lineartag_recommender.replies import build_item

ITEM_CACHE_SIZE = 50_000
REASON_CACHE_SIZE = 200_000
_DOUBLE_BYTES = 8
_RAW_DOUBLE_DTYPE = np.dtype("V8")
_REASON_KINDS = {kind: messages.ReasonKind.Value(f"REASON_KIND_{kind.name}") for kind in ReasonKind}
_REASONS_FIELD_TAG = messages.Recommendation(reasons=[messages.Reason()]).SerializeToString()[:1]


class _PrefixCache(dict[int, bytes]):
    """Cleared when full, so that a hit is a plain dict look-up with no recency to update."""

    def __init__(self, catalogue: Catalogue, encode: Callable[[Catalogue, int], bytes], max_size: int) -> None:
        self.catalogue = catalogue
        self._encode = encode
        self._max_size = max_size

    def __missing__(self, key: int) -> bytes:
        if len(self) >= self._max_size:
            self.clear()
        prefix = self[key] = self._encode(self.catalogue, key)
        return prefix


_caches: tuple[_PrefixCache, _PrefixCache] | None = None  # Of items and of reasons, for the latest catalogue.


def encode_list(catalogue: Catalogue, page: RankedList, other_fields: Message) -> bytes:
    """Return a serialised reply that has `page` as field 1, followed by `other_fields`."""
    item_prefixes, reason_prefixes = _get_caches(catalogue)
    starts, codes, contributions, _ = page.reasons
    parts = [b""] * (2 * len(codes))
    parts[::2] = map(reason_prefixes.__getitem__, codes)
    parts[1::2] = _encode_doubles(contributions)
    rows = zip(page.items.tolist(), _encode_doubles(page.scores), starts, starts[1:], strict=False)
    recommendations = [
        b"".join([item_prefixes[item], score, *parts[2 * start : 2 * end]]) for item, score, start, end in rows
    ]
    return b"".join([*map(encode_first_field, recommendations), other_fields.SerializeToString()])


def encode_first_field(payload: bytes) -> bytes:
    """Return `payload` as a length-delimited field with the number 1."""
    return BytesValue(value=payload).SerializeToString()


def _get_caches(catalogue: Catalogue) -> tuple[_PrefixCache, _PrefixCache]:
    global _caches
    caches = _caches  # Read once, since another thread may replace it.
    if caches is None or caches[0].catalogue is not catalogue:
        item_prefixes = _PrefixCache(catalogue, _encode_item_prefix, ITEM_CACHE_SIZE)
        caches = _caches = item_prefixes, _PrefixCache(catalogue, _encode_reason_prefix, REASON_CACHE_SIZE)
    return caches


def _encode_item_prefix(catalogue: Catalogue, key: int) -> bytes:
    """Return a serialised Recommendation up to the value of its score."""
    item = build_item(catalogue.items[key], catalogue.tags.names)
    return messages.Recommendation(item=item, score=1).SerializeToString()[:-_DOUBLE_BYTES]


def _encode_reason_prefix(catalogue: Catalogue, code: int) -> bytes:
    """Return one element of `Recommendation.reasons`, up to the value of its contribution."""
    reason = ReasonKey.from_code(code)
    label = reason.format_label(catalogue.tags.names, catalogue.get_display_name)
    message = messages.Reason(kind=_REASON_KINDS[reason.kind], label=label)
    if reason.kind is ReasonKind.TAG:
        message.tag_id = str(reason.key)
    elif reason.kind is ReasonKind.HISTORY and not catalogue.items[reason.key].hidden:
        message.item_id = catalogue.items[reason.key].id
    payload = message.SerializeToString() + messages.Reason(contribution=1).SerializeToString()
    return _REASONS_FIELD_TAG + encode_first_field(payload)[1:-_DOUBLE_BYTES]


def _encode_doubles(values: ArrayLike) -> list[bytes]:
    encoded: list[bytes] = np.asarray(values, "<f8").view(_RAW_DOUBLE_DTYPE).tolist()
    return encoded
