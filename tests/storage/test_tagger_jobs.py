import pytest

from lineartag.application.tagger.dictionary_update import update_dictionary
from lineartag.application.tagger.jobs import run_tagger_job
from lineartag.errors import LinearTagError
from lineartag.storage.jobs.job_queue import TAGGER_JOB_ID, JobKind, JobState, is_tagger_job_running, read_job
from lineartag.storage.pages.topics import list_topics, request_topics
from tagger_support import TaggerHarness, generate_pages


@pytest.fixture
def harness(store):
    """A deployment whose first training and a topic search are both due."""
    harness = TaggerHarness(store)
    harness.write_pages(*generate_pages())
    update_dictionary(store, supervised_tags=())
    harness.run_write(lambda transaction: request_topics(transaction.connection, 3))
    return harness


def ignore_size(page_count):
    pass


def test_training_runs_once_and_excludes_other_tagger_jobs(harness):
    def start_other_jobs(page_count):
        assert harness.run_read(is_tagger_job_running)
        run_tagger_job(harness.store, JobKind.TRAIN_TAGGER, ignore_size)
        run_tagger_job(harness.store, JobKind.FIND_TOPICS, ignore_size)

    run_tagger_job(harness.store, JobKind.TRAIN_TAGGER, start_other_jobs)
    assert harness.run_read(read_job, TAGGER_JOB_ID).state is JobState.SUCCEEDED
    assert harness.run_read(list_topics) == []
    run_tagger_job(harness.store, JobKind.TRAIN_TAGGER, ignore_size)
    assert harness.version == 1


@pytest.mark.parametrize("kind", [JobKind.TRAIN_TAGGER, JobKind.FIND_TOPICS])
def test_job_that_loses_its_lease_stores_nothing(harness, kind):
    def take_lease(page_count):
        with harness.store.database.connection() as connection:
            connection.execute("update jobs set lease_token = gen_random_uuid()")

    run_tagger_job(harness.store, kind, take_lease)
    assert harness.version == 0
    assert harness.run_read(list_topics) == []


def test_failed_job_raises_and_releases_its_lease(harness):
    def fail(page_count):
        raise MemoryError

    with pytest.raises(LinearTagError, match="MemoryError"):
        run_tagger_job(harness.store, JobKind.TRAIN_TAGGER, fail)
    assert not harness.run_read(is_tagger_job_running)
