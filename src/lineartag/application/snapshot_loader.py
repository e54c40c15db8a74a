"""Keeps the catalogue and the active model version in memory, so that a list needs no Postgres query."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lineartag.application.service import RetryLoop
from lineartag.application.signal_follower import MAX_WAIT_SECONDS, SignalFollower
from lineartag.errors import UnavailableError
from lineartag.ranking.profile.effective_profile import EffectiveProfile
from lineartag.ranking.profile.overrides import UserState
from lineartag.ranking.snapshot import Snapshot
from lineartag.runtime.logs import log
from lineartag.runtime.watchdog import watch_progress
from lineartag.storage.cache.serving_cache import REBUILDING_MESSAGE, ActiveVersion, UserView
from lineartag.storage.models.snapshots import load_snapshot
from lineartag.storage.store import Store

# Indexing a large catalogue takes minutes.
STALL_TIMEOUT_SECONDS = 300
POLL_SECONDS = 0.1
# How long a call waits for a newer snapshot before it uses the stale one.
CATCH_UP_TIMEOUT_SECONDS = 1.0
# How long it waits if the stale snapshot is unusable, because its version's profiles have been deleted.
NEW_VERSION_TIMEOUT_SECONDS = 5.0


class RequestContext(NamedTuple):
    """A snapshot, and the states and profiles of a request's users for that snapshot's model version."""

    snapshot: Snapshot
    views: list[UserView]
    newly_hidden: Sequence[int] = ()  # The keys of items that were hidden after the snapshot was loaded.

    def build_profile(self, user_index: int = 0) -> EffectiveProfile:
        view = self.views[user_index]
        return self.snapshot.build_profile(view.profile.to_parameters(), view.state or UserState())


class SnapshotLoader:
    """One thread calls `run` to keep the snapshot current, and any thread may call `read_context`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._snapshot: Snapshot | None = None
        self._signal_follower = SignalFollower(store.cache)
        self._load_start_time: float | None = None
        self._refresh_requested = threading.Event()
        self._refreshed = threading.Condition()
        self._retry_loop = RetryLoop()
        self.last_stale_read_time = -math.inf  # When `read_context` last returned a catalogue known to be stale.

    def read_context(self, *users: str) -> RequestContext:
        """Return the snapshot and the views of `users`. This is one Redis round trip, unless the snapshot is stale."""
        snapshot = self._snapshot
        if snapshot is None:
            raise UnavailableError("The recommender is still loading. Try again in a moment.")
        cache = self._store.cache
        active, views = cache.read_user_views(users, snapshot.version)
        if active.is_loaded_in(snapshot):
            if self._signal_follower.is_worth_waiting(snapshot, active):
                snapshot = self._wait_for_signals(snapshot)
            return RequestContext(snapshot, views)
        expected_revision = active.catalogue_revision
        snapshot = self._wait_for_refresh(snapshot, active)
        newly_hidden = cache.read_hidden_items(snapshot.catalogue.revision)
        active, views = cache.read_user_views(users, snapshot.version)
        if not active.has_profiles_for(snapshot.version):  # Every user would be served as a new user.
            raise UnavailableError(f"The recommender has not loaded version {active.version}. Try again in a moment.")
        if snapshot.catalogue.revision < expected_revision:
            self.last_stale_read_time = time.monotonic()
        return RequestContext(snapshot, views, newly_hidden)

    @watch_progress(STALL_TIMEOUT_SECONDS)
    def run(self, report_readiness: Callable[[bool], None]) -> None:
        """Poll Redis for changes for ever. After each poll, tell `report_readiness` whether lists can be served."""
        while True:
            self._refresh_requested.clear()
            is_cache_ready = False
            with self._retry_loop.suppress_and_backoff():
                active = self._store.cache.read_active_version()
                if active.version is not None:
                    is_cache_ready = True
                    self._refresh_snapshot(active.version, active)
                elif self._snapshot:
                    raise UnavailableError(REBUILDING_MESSAGE)
            report_readiness(is_cache_ready and self._snapshot is not None)
            self._refresh_requested.wait(POLL_SECONDS)

    def _wait_for_signals(self, stale: Snapshot) -> Snapshot:
        if self._load_start_time is None and not self._retry_loop.is_failing:
            with self._refreshed:
                self._refresh_requested.set()
                self._refreshed.wait_for(lambda: self._snapshot is not stale, 2 * MAX_WAIT_SECONDS)
        return self._snapshot if self._snapshot and self._snapshot.version == stale.version else stale

    def _wait_for_refresh(self, stale: Snapshot, active: ActiveVersion) -> Snapshot:
        if not self._retry_loop.is_failing:
            self._refresh_requested.set()
            is_usable = active.has_profiles_for(stale.version)
            timeout_seconds = CATCH_UP_TIMEOUT_SECONDS if is_usable else NEW_VERSION_TIMEOUT_SECONDS
            # Counted from the start of the load in progress, so that a hung Postgres delays only the first calls.
            timeout_seconds -= time.monotonic() - (self._load_start_time or time.monotonic())
            with self._refreshed:
                self._refreshed.wait_for(lambda: active.is_loaded_in(self._snapshot or stale), timeout_seconds)
        return self._snapshot or stale

    def _refresh_snapshot(self, version: int, active: ActiveVersion) -> None:
        snapshot = previous = self._snapshot
        # After an outage Redis may be behind, so check Postgres even if the snapshot seems current.
        if snapshot is None or not active.is_loaded_in(snapshot) or self._retry_loop.is_failing:
            self._load_start_time = time.monotonic()
            snapshot = load_snapshot(self._store, version, previous)
            self._load_start_time = None
        item_count = len(snapshot.catalogue.items)
        if previous is None or previous.version != version:
            model_name = snapshot.ranker.model.name
            log.info("Serving model version %d (%s) over %s items", version, model_name, f"{item_count:,}")
        snapshot = self._signal_follower.update_snapshot(snapshot, active)
        with self._refreshed:
            self._snapshot = snapshot
            self._refreshed.notify_all()
