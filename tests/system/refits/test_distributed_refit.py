"""A refit that runs in this process, and shares its subtasks with a job worker that has another data directory."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from lineartag.application.jobs import runner
from lineartag.application.jobs.refit import run_refit
from lineartag.application.profiles import publishing
from lineartag.client import Feedback, Item, ItemTag
from lineartag.models.subtasks import run_locally
from lineartag.storage.jobs.job_queue import JobKind
from lineartag.storage.models.versions import ModelPurpose, load_arrays
from lineartag_trainer import broker
from support import wait_until

from .helpers import query_value, run_in_process, start_attempt


@pytest.fixture
def store(site, site_store):
    site.client.write_items(
        Item(id=f"distributed-{item}", tags=[ItemTag(name=f"tag-{item % 3}")]) for item in range(30)
    )
    site.client.write_feedback(
        Feedback(user_id=f"distributed-{user}", item_id=f"distributed-{item}", value=1 + (item + user) % 5)
        for user in range(12)
        for item in range(user, user + 15)
    )
    return site_store


def count_rows(store, source):
    return query_value(store, f"select count(*) from {source}")


def refit_with(site, store, execute):
    """Return the model's arrays and a user's served scores. `execute(executor, group, runner)` wraps the executor."""

    def handle_job(store, lease, executor, **arguments):
        return run_refit(store, lease, partial(execute, executor), **arguments)

    def get_new_list():
        response = site.client.recommend("distributed-0")
        return response.model_version == version and response

    with broker.create_app(store, results=False) as app, patch.dict(runner.JOB_HANDLERS, {JobKind.REFIT: handle_job}):
        job = start_attempt(store, JobKind.REFIT, model="pooled", force=True)
        queue = broker.get_job_queue(store)
        job = run_in_process(store, job, lambda group_id: app.send_task(broker.RUN_SUBTASKS, [group_id], queue=queue))
    version = job.result["version"]
    response = wait_until(get_new_list)
    assert not response.learning
    scores = {entry.item.id: entry.score for entry in response.recommendations}
    return dict(load_arrays(store.database, ModelPurpose.RECOMMENDER, version)), scores


def execute_locally(executor, group, run_subtask):
    return run_locally(group, run_subtask)


def test_another_worker_can_run_every_subtask_with_the_same_result(site, store):
    def execute_remotely(executor, group, run_subtask):
        results = executor(group, lambda index: pytest.fail("A subtask ran in the job's own worker"))
        wait_until(lambda: not count_rows(store, "work_pieces where not is_done"))
        kinds.append(group.kind)
        return results

    kinds = []
    result = refit_with(site, store, execute_remotely)
    fit_kinds = ["pooled.explicit_mf", "pooled.implicit_als", "pooled.ease"]
    assert kinds == [*fit_kinds, *fit_kinds, publishing.PROFILES_SUBTASK_KIND]
    np.testing.assert_equal(result, refit_with(site, store, execute_locally))
    assert count_rows(store, "work_pieces") == count_rows(store, "work_chunks") == 0


def test_the_subtask_of_a_killed_worker_runs_in_the_jobs_worker(site, store):
    def kill_claiming_worker(executor, group, run_subtask):
        if group.kind != "pooled.explicit_mf" or local_indices:
            return run_locally(group, run_subtask)
        with store.database.transaction() as transaction:
            with site.paused("trainer-jobs"):
                results = executor(group, lambda index: local_indices.append(index) or run_subtask(index))
                transaction.execute("lock table work_chunks")  # The other worker blocks on reading its inputs.
            wait_until(lambda: count_rows(store, "work_pieces where lease_end > now()"))
            site.kill("trainer-jobs")
        return results

    local_indices = []
    result = refit_with(site, store, kill_claiming_worker)
    assert local_indices == [0]
    np.testing.assert_equal(result, refit_with(site, store, execute_locally))
