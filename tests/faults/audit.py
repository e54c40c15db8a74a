"""Checks that Postgres holds exactly the acknowledged writes, and that Redis is consistent with Postgres."""

from collections import Counter

import numpy as np

from lineartag.application.status.backlogs import read_backlogs
from lineartag.models.interactions import aggregate_feedback
from lineartag.ranking.retrieval.user_vectors import UserParameters
from lineartag.storage.models.snapshots import load_model
from lineartag.storage.models.training_data import read_training_data
from lineartag.storage.models.versions import get_served_version
from lineartag.storage.users.edits import UNDO_DEPTH
from lineartag.storage.users.queries import read_user_states
from lineartag.training.pipeline import fold_in_users
from support import wait_until

TOLERANCE = 1e-5


def check_postgres(cluster, traffic):
    users = list(traffic.user_states)
    feedback = cluster.query_rows(
        """
        select users.id, items.id, kind, value from feedback
        join users on users.key = user_key join items on items.key = item_key where users.id = any(%s) and not deleted
        """,
        users,
    )
    ratings = {(user, item): value for user, item, kind, value in feedback if kind == "rating"}
    views = Counter((user, item) for user, item, kind, _ in feedback if kind == "view")
    query = """
        select id, (select count(*) from edit_history where user_key = users.key), (
            select json_object_agg(name, weight) from profile_edits join tags on tags.key = tag_key
            where user_key = users.key
        ) from users where id = any(%s)
    """
    edits = {user: (count, weights or {}) for user, count, weights in cluster.query_rows(query, users)}
    for user, state in traffic.user_states.items():
        expected = state.ratings | dict.fromkeys(state.deleted)
        assert {item: ratings.get((user, item)) for item in expected} == expected, user
        expected_edits = state.weights | dict.fromkeys(state.blocked)
        assert edits[user] == (min(state.edit_count, UNDO_DEPTH), expected_edits), user
    assert views == {(user, item): n for user, state in traffic.user_states.items() for item, n in state.views.items()}
    assert cluster.query_rows("select id from users where id = any(%s)", list(traffic.erased)) == []
    query = """
        select id, hidden, array(select name from item_tags join tags on tags.key = tag_key where item_key = items.key)
        from items where id = any(%s)
    """
    pages = {page: (hidden, tags) for page, hidden, tags in cluster.query_rows(query, list(traffic.pages))}
    assert {page for page, (hidden, _) in pages.items() if hidden} == traffic.hidden
    assert [page for page, tag in traffic.pages.items() if tag not in pages[page][1]] == []


def wait_until_drained(store):
    def is_drained():
        with store.database.snapshot() as snapshot:
            queues = read_backlogs(store, snapshot)
            served = get_served_version(snapshot).number
        serving = store.cache.read_active_version()
        is_published = (serving.version, serving.next_version) == (served, None)
        return is_published and not any(queue.length for queue in queues.values())

    # Twice, as work may pass from a queue that is read late to one that is read early.
    wait_until(lambda: is_drained() and is_drained())


def check_redis(store, users=None, erased=()):
    """Return the largest difference between a stored profile and one that is recomputed in a batch of `users`."""
    with store.database.snapshot() as snapshot:
        keys = users and [key for (key,) in snapshot.execute("select key from users where id = any(%s)", [users])]
        version = get_served_version(snapshot)
        data = read_training_data(snapshot, keys)
        states = read_user_states(snapshot, [user.key for user in data.users])
    relevance = data.compute_relevance_at(version.details.get("catalogue_revision", 0))
    interactions = aggregate_feedback(data.feedback, store.settings.policy)
    profiles = fold_in_users(load_model(store, version.number), interactions, relevance, len(data.users))
    views = store.cache.read_user_views([user.id for user in data.users], version.number)[1]
    max_difference = 0.0
    for row, (user, view) in enumerate(zip(data.users, views, strict=True)):
        state = states[user]
        assert view.state.revision == state.revision, user
        assert view.state.overrides == state.overrides, user
        assert not view.is_profile_stale, user
        assert sorted(view.state.seen) == sorted(state.seen), user
        if len(state.seen):
            stored = _flatten_parameters(view.profile.to_parameters(), relevance.shape)
            expected = _flatten_parameters(UserParameters.from_profiles(profiles, row), relevance.shape)
            max_difference = max(max_difference, float(np.abs(stored - expected).max()))
            assert max_difference <= TOLERANCE, user
    for view in store.cache.read_user_views(list(erased), version.number)[1]:
        assert (view.state, view.profile.feedback_revision) == (None, 0)
    return max_difference


def _flatten_parameters(learned, shape):
    items, tags = shape
    sparse = learned.weights.to_matrix(tags), learned.history.to_matrix(items)
    return np.concatenate([[learned.bias], learned.factors, *(entry.toarray()[0] for entry in sparse)])
