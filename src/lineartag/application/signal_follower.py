"""Keeps the live terms of a snapshot in step with the stream of feedback."""

import time

import numpy as np

from lineartag.models.signals import WINDOW_SIZE, ItemSignals, LikeIndex
from lineartag.ranking.snapshot import Snapshot
from lineartag.storage.cache.recent_likes import LikeWindow
from lineartag.storage.cache.serving_cache import ActiveVersion, ServingCache

# After an update, new likes wait for this multiple of its CPU time, which bounds its share of a busy worker.
COOLDOWN_FACTOR = 4
MAX_COOLDOWN_SECONDS = 1
# If an update takes no longer than this, a list waits for it, and so reflects every event that has been learned.
MAX_WAIT_SECONDS = 0.02


class SignalFollower:
    """Combines the trainer's exact counts, which can be minutes old on a large site, with the likes since then."""

    def __init__(self, cache: ServingCache) -> None:
        self._cache = cache
        self._activity_fingerprint = ""
        self._window = LikeWindow()
        self._snapshot: Snapshot | None = None
        self._update_seconds = 0.0
        self._next_update_time = 0.0

    def is_worth_waiting(self, snapshot: Snapshot, active: ActiveVersion) -> bool:
        """Return whether `snapshot` lacks likes that `update_snapshot` would add at once, and quickly."""
        return self._is_update_due(snapshot, active) and self._update_seconds <= MAX_WAIT_SECONDS

    def update_snapshot(self, snapshot: Snapshot, active: ActiveVersion) -> Snapshot:
        """Return `snapshot` with the current activity and live signals."""
        is_counted = active.activity_fingerprint == self._activity_fingerprint
        if not is_counted and (activity := self._cache.read_activity()):
            snapshot = snapshot._replace(activity=activity.resize_columns(len(snapshot.catalogue.items)))
            self._activity_fingerprint = active.activity_fingerprint
        is_changed = snapshot is not self._snapshot and snapshot.ranker.item_parameters.uses_signals
        if is_changed or self._is_update_due(snapshot, active):
            start_time = time.thread_time()
            snapshot = self._apply_likes(snapshot)
            self._update_seconds = time.thread_time() - start_time
            self._next_update_time = time.monotonic() + min(
                COOLDOWN_FACTOR * self._update_seconds, MAX_COOLDOWN_SECONDS
            )
        self._snapshot = snapshot
        return snapshot

    def _is_update_due(self, snapshot: Snapshot, active: ActiveVersion) -> bool:
        is_stale = snapshot.likes_revision != active.likes_revision and snapshot.ranker.item_parameters.uses_signals
        return is_stale and time.monotonic() >= self._next_update_time

    def _apply_likes(self, snapshot: Snapshot) -> Snapshot:
        self._window = self._cache.recent_likes.update_window(self._window, WINDOW_SIZE)
        likes = self._window.likes
        counts = snapshot.activity.decayed_likes
        publish_times = snapshot.catalogue.columns.publish_times
        uncounted = likes.take((likes.times > counts.clock) & (likes.items < len(publish_times)))
        # An event from a clock that runs ahead must not age all the others.
        counts = counts.add_events(uncounted.items, np.minimum(uncounted.times, time.time()))
        signals = ItemSignals(counts, publish_times, LikeIndex.from_likes(likes), len(likes.items))
        return snapshot._replace(ranker=snapshot.ranker.apply_signals(signals), likes_revision=self._window.revision)
