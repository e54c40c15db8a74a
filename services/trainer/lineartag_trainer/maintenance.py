"""The dispatcher's background loops: item activity, retention, interrupted imports and obsolete profiles."""

import time

from lineartag.application.service import run_forever
from lineartag.runtime.logs import format_count, log
from lineartag.storage.admin.retention import delete_expired_records, expire_views
from lineartag.storage.backends.postgres import AdvisoryLock, iter_chunks, try_acquire_lock
from lineartag.storage.messaging.staged_imports import find_stalled_imports
from lineartag.storage.store import Store
from lineartag.storage.users.activity import ActivityCounter, read_activity_fingerprint
from lineartag.storage.users.queries import read_feedback_revisions

MIN_ACTIVITY_INTERVAL_SECONDS = 0.5
# Counting activity may read all feedback, so the next count waits for this multiple of the last one's duration.
ACTIVITY_COOLDOWN_FACTOR = 20
RETENTION_INTERVAL_SECONDS = 3_600
IMPORT_CHECK_SECONDS = 1
# Every recommender that can load a new version has done so by then.
PREVIOUS_PROFILES_TTL_SECONDS = 60
USERS_PER_BATCH = 1_000


def run_activity_loop(store: Store) -> None:
    """Keep the counts behind popular, trending and new items up to date in Redis."""
    counter = ActivityCounter(store.settings.policy)

    def count_and_wait() -> None:
        start_time = time.monotonic()
        cached_fingerprint = store.cache.read_active_version().activity_fingerprint
        with store.database.connection() as connection:
            fingerprint = read_activity_fingerprint(connection)
            if fingerprint != cached_fingerprint:
                store.cache.put_activity(counter.compute_activity(connection), fingerprint)
        time.sleep(max(ACTIVITY_COOLDOWN_FACTOR * (time.monotonic() - start_time), MIN_ACTIVITY_INTERVAL_SECONDS))

    run_forever(count_and_wait)


def run_retention_loop(store: Store) -> None:
    def delete_expired_data() -> None:
        store.database.run_query(delete_expired_records)
        days = store.settings.view_days
        view_count = expire_views(store, days) if days else 0
        if view_count:
            log.info("Deleted %s older than %g days", format_count(view_count, "view"), days)

    run_forever(delete_expired_data, RETENTION_INTERVAL_SECONDS)


def run_import_recovery_loop(store: Store) -> None:
    """Apply the remaining batches of each staged import whose process has died."""

    def resume_imports() -> None:
        if store.database.run_query(find_stalled_imports):
            from lineartag.application.imports import finish_stalled_imports  # It loads Polars.

            finish_stalled_imports(store)

    run_forever(resume_imports, IMPORT_CHECK_SECONDS)


def run_profile_cleanup_loop(store: Store) -> None:
    """Delete the previous version's profiles once a version has been active for PREVIOUS_PROFILES_TTL_SECONDS."""

    def wait_and_delete() -> None:
        version = store.cache.read_active_version().version
        time.sleep(PREVIOUS_PROFILES_TTL_SECONDS)
        delete_previous_profiles(store, version)

    run_forever(wait_and_delete)


def delete_previous_profiles(store: Store, version: int | None) -> None:
    """If `version` is still active, delete the profiles of all other versions, which halves a user's size in Redis."""
    with store.database.transaction() as transaction:
        if version is None or not try_acquire_lock(transaction, AdvisoryLock.PUBLISHING):
            return
        active = store.cache.read_active_version()
        if active.version == version and active.previous_version is not None:
            store.cache.clear_previous_version()
            for users in iter_chunks(list(read_feedback_revisions(transaction)), USERS_PER_BATCH):
                transaction.execute("select")  # Fails if the lock was lost, as a newer version may then have profiles.
                store.cache.retain_profiles(users, [version])
