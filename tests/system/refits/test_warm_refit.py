"""Refits that continue from the served version, and the cold ones that bound how long they keep erased data."""

import time
from datetime import UTC, datetime

import msgspec
import pytest

from feedback_support import store_feedback
from lineartag.records import Feedback, FeedbackKind
from lineartag.storage.models.refits import MAX_LINEAGE_SECONDS
from lineartag.storage.models.snapshots import load_model
from lineartag_trainer.dispatcher import Dispatcher
from timed_sites import simulate_series

from .helpers import query_value, run_refit


def store_views(store, feedback):
    rows = zip(feedback.users.tolist(), feedback.items.tolist(), feedback.times.tolist(), strict=True)
    views = [Feedback(f"u{u}", f"i{i}", 1, FeedbackKind.VIEW, datetime.fromtimestamp(t, UTC)) for u, i, t in rows]
    store_feedback(store, *views)


@pytest.fixture(scope="module")
def feedback():
    return simulate_series().feedback


def test_a_warm_refit_keeps_the_blend_until_the_data_or_the_config_has_changed(store, feedback):
    store_views(store, feedback.take(slice(900)))
    assert run_refit(store, warm=True)["warm"] is False
    store_views(store, feedback.take(slice(900, 950)))
    result = run_refit(store, warm=True)
    assert (result["warm"], result["version"], result["validation"]["users"]) == (True, 2, 50)
    cold, warm = (load_model(store, version).to_arrays() for version in (1, 2))
    assert (cold["covisitation_coefficients"] == warm["covisitation_coefficients"]).all()
    assert warm["choices_item_factors"].tolist() != cold["choices_item_factors"].tolist()

    assert run_refit(store, warm=True, config={"ease.neighbor_count": "7"})["warm"] is False
    store_views(store, feedback.take(slice(950, 1_200)))
    assert run_refit(store, warm=True)["warm"] is False


def test_a_cold_refit_follows_a_warm_one_within_a_day_even_if_nothing_changes(store, feedback, monkeypatch):
    def list_scheduled_jobs():
        query_value(store, "update jobs set create_time = create_time - interval '2 hours' returning 1")
        Dispatcher(store)._schedule_refit()
        return query_value(store, "select coalesce(jsonb_agg(arguments), '[]') from jobs where state = 'queued'")

    store.settings = msgspec.structs.replace(store.settings, refit_minutes=60)
    store_views(store, feedback.take(slice(900)))
    run_refit(store)
    assert run_refit(store, warm=True)["warm"] is True
    assert list_scheduled_jobs() == []
    later = time.time() + MAX_LINEAGE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert list_scheduled_jobs() == [{"warm": True}]
    query_value(store, "delete from jobs returning 1")
    assert run_refit(store, warm=True)["warm"] is False
    assert list_scheduled_jobs() == []
