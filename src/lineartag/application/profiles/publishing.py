"""Learning profiles and writing them to Redis: for the users with new feedback, or for all to publish a version."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial

import numpy as np

from lineartag.application.leases import JobLease, Write
from lineartag.application.profiles.learning import fold_in_stored_profiles, read_fitted_revision
from lineartag.errors import LinearTagError, UnavailableError
from lineartag.models.base import Model, ProgressCallback
from lineartag.models.interactions import aggregate_feedback
from lineartag.models.subtasks import Arrays, Executor, SubtaskRunner, TaskGroup, run_locally
from lineartag.numerics.parallel import map_in_threads
from lineartag.runtime.logs import format_count, log
from lineartag.storage.backends.postgres import AdvisoryLock, Connection, iter_chunks, translate_postgres_errors
from lineartag.storage.cache.serving_cache import INTERRUPTED_MESSAGE
from lineartag.storage.catalogue.queries import read_catalogue_revision
from lineartag.storage.jobs.fencing import tag_session
from lineartag.storage.messaging.dead_letters import add_dead_letters, read_poison_keys, run_isolating_failures
from lineartag.storage.messaging.transaction import Topic
from lineartag.storage.models.snapshots import load_model
from lineartag.storage.models.training_data import read_training_data
from lineartag.storage.models.versions import ModelPurpose, get_latest_version, get_served_version, set_served_version
from lineartag.storage.pages.contents import enqueue_pending_pages
from lineartag.storage.store import Store
from lineartag.storage.users.queries import list_user_keys, read_feedback_revisions, read_user_states

PROFILES_SUBTASK_KIND = "profiles"
USERS_PER_BATCH = 1_000
USERS_PER_SUBTASK = 4 * USERS_PER_BATCH
# If more users fail, the new version is the cause, and it is not published.
MAX_FAILED_USERS = 100
# Learning this many profiles costs little more than checking whether they are stale.
MAX_UNCHECKED_USERS = 20


def refresh_profiles(store: Store, user_keys: Sequence[int]) -> None:
    """Learn the users' profiles for the active version, and for one that is being published, so that it misses none."""
    active = store.cache.read_active_version()
    if active.version is not None and active.next_version is None and len(user_keys) > MAX_UNCHECKED_USERS:
        user_keys = _find_stale_users(store, active.version, user_keys)
    versions = {version for version in (active.version, active.next_version) if version is not None}
    if user_keys and versions:
        log.info("Learned %s", format_count(_learn_profiles(store, sorted(versions), user_keys), "profile"))


def publish_version(
    store: Store,
    version: int,
    progress: ProgressCallback,
    executor: Executor = run_locally,
    *,
    lease: JobLease | None = None,
    on_commit: Write | None = None,
) -> None:
    """Learn every profile for the stored `version`, and serve it.

    Args:
        progress: Receives the number of users done, and their total.
        lease: The lease of the job that publishes. Its loss terminates the connection that holds the lock.
        on_commit: Runs in the transaction that changes the served version. If it raises, nothing is published.
    """
    _load_version(store, version)  # A version that cannot be loaded must never be named in Redis.
    with (
        store.database.hold_lock(AdvisoryLock.PUBLISHING) as connection,
        tag_session(connection, lease.job.lease) if lease else nullcontext(),
    ):
        _publish_under_lock(store, connection, version, progress=progress, executor=executor, on_commit=on_commit)


def rebuild_cache(store: Store) -> None:
    """Fill an emptied or restarted Redis from Postgres, or finish an interrupted publication."""
    with store.database.hold_lock(AdvisoryLock.PUBLISHING) as connection:
        version = get_served_version(connection).number
        if store.cache.read_active_version().version != version:
            _load_version(store, version)
            _publish_under_lock(store, connection, version)


def create_profile_runner(store: Store, group: TaskGroup) -> SubtaskRunner:
    """Return the runner of another worker's publication. If a subtask fails, that worker isolates the failing user."""
    inputs = group.inputs["users"]
    user_keys = inputs["keys"].tolist()

    def run_subtask(index: int) -> Arrays:
        map_in_threads(partial(_learn_profiles, store, [int(inputs["version"])]), _get_batches(user_keys, index))
        return {}

    return run_subtask


def _publish_under_lock(
    store: Store,
    connection: Connection,
    version: int,
    *,
    progress: ProgressCallback = lambda done, total: None,
    executor: Executor = run_locally,
    on_commit: Write | None = None,
) -> None:
    """Publish `version` through the `connection` that holds the publishing lock, so as to fail if that lock is lost."""
    start_time = time.monotonic()
    cache = store.cache
    # First, so that the activation fails if Redis is emptied at any later moment.
    token = cache.begin_publishing(version)
    previous_version = cache.read_active_version().version
    is_rebuild = previous_version is None
    if is_rebuild:
        cache.clear()
        token = cache.begin_publishing(version)

    user_keys = list_user_keys(connection)
    poison_keys = read_poison_keys(connection, Topic.FEEDBACK)
    failures: dict[int, str] = {}

    def write_users(keys: Sequence[int]) -> None:
        if is_rebuild:
            with translate_postgres_errors():
                cache.put_states(read_user_states(connection, keys))
        _learn_profiles(store, [version], [key for key in keys if key not in poison_keys])

    def run_subtask(index: int) -> Arrays:
        batches = _get_batches(user_keys, index)
        for batch_failures in map_in_threads(partial(run_isolating_failures, handler=write_users), batches):
            failures.update(batch_failures)
        return {}

    if is_rebuild or poison_keys:  # Other workers neither write states nor skip users.
        executor = run_locally
    subtask_keys = list(iter_chunks(user_keys, USERS_PER_SUBTASK))
    inputs = {"users": {"version": np.array(version), "keys": np.array(user_keys)}}
    results = executor(TaskGroup(PROFILES_SUBTASK_KIND, inputs, len(subtask_keys)), run_subtask)
    for index, keys in enumerate(subtask_keys):
        progress(index * USERS_PER_SUBTASK, len(user_keys))
        if cache.read_active_version().next_version != version:
            raise UnavailableError(INTERRUPTED_MESSAGE)  # Fail early, because the rebuild waits for the lock.
        next(results)
        if previous_version is not None:
            if len(failures) > MAX_FAILED_USERS:
                raise LinearTagError(f"Profiles cannot be learned for version {version}: {failures.popitem()[1]}")
            _delete_other_profiles(store, connection, keys, [previous_version, version])
    add_dead_letters(connection, Topic.FEEDBACK, failures)
    store.sync_catalogue(connection)
    with connection.transaction():
        set_served_version(connection, version)
        if on_commit:
            on_commit(connection)
    if is_rebuild:
        with store.write() as transaction:  # The page stream was lost too.
            enqueue_pending_pages(transaction, get_latest_version(transaction.connection, ModelPurpose.TAGGER).number)
    cache.activate_version(version, token)
    action = "Filled Redis with" if is_rebuild else "Published"
    profile_count = format_count(len(user_keys), "profile")
    log.info("%s version %d: %s in %.1f s", action, version, profile_count, time.monotonic() - start_time)


def _get_batches(user_keys: Sequence[int], subtask_index: int) -> list[Sequence[int]]:
    start = subtask_index * USERS_PER_SUBTASK
    return list(iter_chunks(user_keys[start : start + USERS_PER_SUBTASK], USERS_PER_BATCH))


def _delete_other_profiles(store: Store, connection: Connection, user_keys: Sequence[int], versions: list[int]) -> None:
    """Keep only the profiles of `versions`. `connection` holds the publishing lock."""
    store.cache.retain_profiles(read_feedback_revisions(connection, user_keys), versions)
    try:
        with translate_postgres_errors():
            connection.execute("select")
    except UnavailableError:  # The lock was lost, so the profiles of a newer publication may have been deleted.
        store.relearn_stream.add_keys(user_keys)
        raise


def _find_stale_users(store: Store, version: int, user_keys: Sequence[int]) -> list[int]:
    """Return the users whose profile is out of date. In a backlog, a user's first entry covers all the later ones."""
    with store.database.snapshot() as snapshot:
        revisions = read_feedback_revisions(snapshot, user_keys)
        catalogue_revision = read_catalogue_revision(snapshot)
    _, views = store.cache.read_user_views([user.id for user in revisions], version)
    return [
        user.key
        for (user, revision), (_, profile) in zip(revisions.items(), views, strict=True)
        if (profile.feedback_revision, profile.catalogue_revision) != (revision, catalogue_revision)
    ]


def _learn_profiles(store: Store, versions: Sequence[int], user_keys: Sequence[int]) -> int:
    """Learn and cache the users' profiles for each of `versions`. Return the number of those users that still exist."""
    with store.database.snapshot() as snapshot:
        data = read_training_data(snapshot, user_keys)
    interactions = aggregate_feedback(data.feedback, store.settings.policy)
    # First, so that a caller who has waited for a profile finds its likes in the live signals.
    revisions = {user.key: revision for user, revision in zip(data.users, data.feedback_revisions, strict=True)}
    store.cache.recent_likes.put_likes(interactions.select_likes(store.settings.scale), revisions)
    for version in versions:
        store.cache.put_profiles(version, fold_in_stored_profiles(data, interactions, *_load_version(store, version)))
    return len(data.users)


@lru_cache(maxsize=2)
def _load_version(store: Store, version: int) -> tuple[Model, int]:
    """Return the model of `version`, and the revision of the catalogue that it was fitted to."""
    fitted_revision = store.database.run_query(read_fitted_revision, version)
    return load_model(store, version), fitted_revision
