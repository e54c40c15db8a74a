"""Recognizing a new version of a file whose events have neither an id nor a time, so that they count once."""

import hashlib
import zlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lineartag.records import FeedbackKind
from lineartag.storage.messaging.staged_imports import EventSource

SAMPLE_SIZE = 256
# A file is a new version of an earlier one if it contains this fraction of that file's events.
MIN_CONTAINMENT = 0.9

_IS_ANONYMOUS = (pl.col("kind") != FeedbackKind.RATING.value) & pl.col("time").is_null() & pl.col("event_id").is_null()


class EventSourceMatcher:
    """Call `add_rows` with the rows in order, `number_events` with each group of users, then `identify_source`."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._hashes: list[NDArray[np.uint32]] = []

    def add_rows(self, rows: pl.DataFrame) -> None:
        events = rows.filter(_IS_ANONYMOUS).select("position", "user", "item", "kind")
        self._digest.update(events.write_csv(include_header=False).encode())

    def number_events(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows`, which are all of some users' rows, with the column `ordinal` filled in."""
        if not rows.select(_IS_ANONYMOUS.any()).item():
            return rows
        ordinal = _IS_ANONYMOUS.cum_sum().over("user", "item", "kind").cast(pl.Int32)
        rows = rows.with_columns(ordinal=pl.when(_IS_ANONYMOUS).then(ordinal))
        names = rows.filter(_IS_ANONYMOUS).select(pl.concat_str("user", "item", "kind", "ordinal", separator="\t"))
        self._hashes.append(np.fromiter(map(zlib.crc32, names.to_series().cast(pl.Binary)), np.uint32))
        return rows

    def identify_source(self, earlier_sources: Sequence[EventSource]) -> EventSource:
        """Return this file's source. It has the origin of the largest earlier file that this one is a version of."""
        if not self._hashes:
            return EventSource()
        hashes = np.sort(np.concatenate(self._hashes))

        def is_contained(source: EventSource) -> bool:
            sample = np.array(source.sample, np.uint32)
            indices = np.minimum(np.searchsorted(hashes, sample), len(hashes) - 1)
            return bool(np.mean(hashes[indices] == sample) >= MIN_CONTAINMENT)

        new_source = EventSource(origin=self._digest.hexdigest()[:32])
        best = max(filter(is_contained, earlier_sources), key=lambda source: source.event_count, default=new_source)
        return EventSource(origin=best.origin, sample=hashes[:SAMPLE_SIZE].tolist(), event_count=len(hashes))
