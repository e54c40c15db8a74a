"""Exports every user's recommendations to a file. They are the lists that the recommender would serve."""

import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

import msgspec

from lineartag.application.profiles.learning import fold_in_stored_profiles, read_fitted_revision
from lineartag.application.signal_follower import SignalFollower
from lineartag.application.snapshot_loader import RequestContext
from lineartag.errors import UnavailableError
from lineartag.files.writing import write_csv
from lineartag.models.base import ProgressCallback
from lineartag.models.interactions import aggregate_feedback
from lineartag.ranking.snapshot import ListOptions, RankedList, Snapshot
from lineartag.storage.backends.postgres import fetch_column, iter_chunks
from lineartag.storage.cache.serving_cache import REBUILDING_MESSAGE, UserView
from lineartag.storage.models.snapshots import load_model, load_snapshot
from lineartag.storage.models.training_data import read_training_data
from lineartag.storage.store import Store
from lineartag.storage.users.queries import list_user_ids, read_user_states

USERS_PER_READ = 500
CSV_COLUMNS = ("user", "rank", "item", "title", "score", "reasons")


def write_lists(store: Store, file: IO[str], count: int, *, as_json: bool, progress: ProgressCallback) -> int:
    """Write `count` recommendations for each user, and return the number of users.

    The output is JSON Lines with one line for each user if `as_json`, and otherwise CSV with one row for each item.
    """
    users = store.database.run_query(list_user_ids)
    user_count = 0

    def generate_lists() -> Iterator[dict[str, Any]]:
        nonlocal user_count
        snapshot = None
        follower = SignalFollower(store.cache)
        for chunk_index, chunk in enumerate(iter_chunks(users, USERS_PER_READ)):
            progress(chunk_index * USERS_PER_READ, len(users))
            snapshot, views = _read_views(store, chunk, snapshot)
            snapshot = follower.update_snapshot(snapshot, store.cache.read_active_version())
            for user, view in _complete_views(store, snapshot.version, dict(zip(chunk, views, strict=True))).items():
                profile = RequestContext(snapshot, [view]).build_profile()
                page = snapshot.rank_items(snapshot.score_items(profile), profile, ListOptions(), count, time.time())
                user_count += 1
                yield {"user": user, "model_version": snapshot.version, "items": list(_describe_items(snapshot, page))}

    if as_json:
        file.writelines(msgspec.json.encode(user_list).decode() + "\n" for user_list in generate_lists())
    else:
        rows = (
            (user_list["user"], rank, item["id"], item["title"], item["score"], _format_reasons(item["reasons"]))
            for user_list in generate_lists()
            for rank, item in enumerate(user_list["items"], 1)
        )
        write_csv(file, CSV_COLUMNS, rows)
    return user_count


def _read_views(store: Store, users: Sequence[str], snapshot: Snapshot | None) -> tuple[Snapshot, list[UserView]]:
    """Return a current snapshot, and the views of `users` for its version. A long export outlasts a refit."""
    active = store.cache.read_active_version()
    while True:
        if active.version is None:
            raise UnavailableError(REBUILDING_MESSAGE)
        if not (snapshot and active.is_loaded_in(snapshot)):
            snapshot = load_snapshot(store, active.version, snapshot)
        active, views = store.cache.read_user_views(users, snapshot.version)
        if active.has_profiles_for(snapshot.version):  # They can be deleted while the snapshot loads.
            return snapshot, views


def _complete_views(store: Store, version: int, views: dict[str, UserView]) -> dict[str, UserView]:
    """Return `views` with the profiles that the trainer has not computed yet, and without users who were erased."""
    pending_users = [user for user, view in views.items() if view.state is None or view.is_profile_stale]
    if not pending_users:
        return views
    with store.database.snapshot() as snapshot:
        keys = fetch_column(snapshot, "select key from users where id = any(%s)", [pending_users])
        data = read_training_data(snapshot, keys)
        states = read_user_states(snapshot, keys)
        fitted_revision = read_fitted_revision(snapshot, version)
    interactions = aggregate_feedback(data.feedback, store.settings.policy)
    profiles = fold_in_stored_profiles(data, interactions, load_model(store, version), fitted_revision)
    learned_views = {user.id: UserView(states[user], profile) for user, profile in profiles.items()}
    erased_users = set(pending_users) - learned_views.keys()
    return {user: view for user, view in (views | learned_views).items() if user not in erased_users}


def _describe_items(snapshot: Snapshot, page: RankedList) -> Iterator[dict[str, Any]]:
    catalogue = snapshot.catalogue
    names = catalogue.tags.names
    for index, item_key in enumerate(page.items.tolist()):
        item = catalogue.items[item_key]
        reasons = [
            {"kind": key.kind, "label": key.format_label(names, catalogue.get_display_name), "contribution": value}
            for key, value in page.reasons.get_item_reasons(index)
        ]
        tags = [names[tag.key] for tag in item.tags]
        yield {"id": item.id, "title": item.title, "score": page.scores[index], "tags": tags, "reasons": reasons}


def _format_reasons(reasons: list[dict[str, Any]]) -> str:
    return "; ".join(f"{reason['label']} {reason['contribution']:+.3f}" for reason in reasons)
