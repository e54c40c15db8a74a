"""Reading training data in bounded batches, exporting lists, and versions in another release's format."""

import io
import json
import random
from datetime import UTC, datetime

import numpy as np
import pytest

from lineartag.application import list_export
from lineartag.application.profiles import publishing
from lineartag.errors import PreconditionError
from lineartag.models.interactions import FEEDBACK_KINDS, aggregate_feedback
from lineartag.records import Feedback, FeedbackKind, Item, ItemTag
from lineartag.storage.backends.postgres import read_columns
from lineartag.storage.catalogue.items import write_items
from lineartag.storage.jobs.job_queue import JobKind
from lineartag.storage.models import training_data
from lineartag.storage.models.refits import record_publication
from lineartag.storage.models.versions import (
    ModelPurpose,
    get_served_version,
    load_arrays,
    save_version,
    set_served_version,
)
from lineartag.storage.users.feedback import write_feedback
from lineartag_trainer.maintenance import delete_previous_profiles
from support import wait_until

from .helpers import load_ratings, run_in_process, start_attempt, wait_for_end


def load_site(store):
    rng = random.Random(5)
    tags = [f"tag-{number}" for number in range(6)]
    items = [Item(f"item-{number}", tags=tuple(map(ItemTag, rng.sample(tags, 3)))) for number in range(20)]
    ratings = [
        Feedback(f"user-{user}", item.id, rng.choice([1, 5])) for user in range(8) for item in rng.sample(items, 6)
    ]
    with store.write() as transaction:
        write_items(transaction, items)
        write_feedback(transaction, ratings)


def export_lists(store, progress=lambda done, total: None):
    file = io.StringIO()
    user_count = list_export.write_lists(store, file, 5, as_json=True, progress=progress)
    lists = [json.loads(line) for line in file.getvalue().splitlines()]
    assert len(lists) == user_count
    return lists


@pytest.mark.parametrize("max_rows", [6, 7, 25])
def test_no_read_of_training_data_exceeds_the_row_limit(store, monkeypatch, max_rows):
    def read_and_count(*arguments):
        columns = read_columns(*arguments)
        row_counts.append(len(columns[0]))
        return columns

    def read_rows():
        with store.database.snapshot() as snapshot:
            data = training_data.read_training_data(snapshot)
        return sorted(zip(*data.feedback, strict=True)), data.relevance.toarray().tolist()

    load_site(store)
    expected_rows = read_rows()
    row_counts = []
    monkeypatch.setattr(training_data, "MAX_ROWS_PER_READ", max_rows)
    monkeypatch.setattr(training_data, "read_columns", read_and_count)
    assert read_rows() == expected_rows
    assert max(row_counts) <= max_rows


def test_stored_feedback_gives_interactions_their_time_kind_and_a_deterministic_order(store):
    load_site(store)
    records = [("item-9", "save", 2020), ("item-5", "view", 2021), ("item-2", "like", 2021), ("item-5", "click", 2019)]
    with store.write() as transaction:
        for item, kind, year in records:
            time = datetime(year, 1, 1, tzinfo=UTC)
            write_feedback(transaction, [Feedback("reader", item, 1, kind=FeedbackKind(kind), time=time)])
    with store.database.snapshot() as snapshot:
        feedback = training_data.read_user_feedback(snapshot, "reader")
        item_ids = dict(snapshot.execute("select key, id from items").fetchall())
    interactions = aggregate_feedback(feedback, store.settings.policy).sort_by_time()
    rows = [
        (item_ids[item], FEEDBACK_KINDS[kind], datetime.fromtimestamp(time, UTC).year)
        for item, kind, time in zip(interactions.items, interactions.kinds, interactions.times, strict=True)
    ]
    assert rows[0] == records[0]
    assert set(rows[1:]) == set(records[1:3])
    assert interactions.items[1] < interactions.items[2]


def test_an_export_has_learned_profiles_although_the_trainer_is_behind(store):
    publishing.rebuild_cache(store)
    load_site(store)
    before_learning = export_lists(store)
    publishing.refresh_profiles(store, range(1, 9))
    assert before_learning == export_lists(store)


def test_an_export_follows_a_publication_that_deletes_its_profiles(store, monkeypatch):
    def load_and_publish(*arguments):
        snapshot = load_snapshot(*arguments)
        if snapshot.version == 0:
            run_in_process(store, start_attempt(store, JobKind.REFIT, force=True))
            delete_previous_profiles(store, 1)
        return snapshot

    load_site(store)
    publishing.rebuild_cache(store)
    load_snapshot = list_export.load_snapshot
    monkeypatch.setattr(list_export, "load_snapshot", load_and_publish)
    lists = export_lists(store)
    assert {user_list["model_version"] for user_list in lists} == {1}
    assert lists == export_lists(store)


def test_a_served_version_in_another_format_is_replaced_without_an_operator(site, site_store):
    load_ratings(site)
    version = wait_for_end(site_store, site.client.refit_model("adjusted", force=True).id).result["version"]
    arrays = load_arrays(site_store.database, ModelPurpose.RECOMMENDER, version) | {"format": np.array([0])}
    with site_store.database.transaction() as transaction:
        details = get_served_version(transaction).details
        unreadable_version = save_version(transaction, ModelPurpose.RECOMMENDER, arrays, details)
        record_publication(transaction, unreadable_version, details, is_baseline=True, is_popularity_exempt=True)
        set_served_version(transaction, unreadable_version)

    wait_until(lambda: site.client.recommend("u0").model_version == unreadable_version + 1)
    assert site.client.get_status().model == "adjusted"
    with pytest.raises(PreconditionError, match="another release's format"):
        site.client.roll_back_model(unreadable_version)
