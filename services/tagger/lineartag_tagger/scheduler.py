"""Updates the dictionary and starts the tagger's jobs, in a thread of its own so that tagging continues."""

import subprocess
import sys
import time

from lineartag.application.service import run_forever
from lineartag.application.tagger.dictionary_update import update_dictionary
from lineartag.runtime.logs import log
from lineartag.storage.jobs.job_queue import JobKind, is_tagger_job_running
from lineartag.storage.pages.tagger_loader import CurrentTagger, TaggerLoader
from lineartag.storage.pages.tagger_state import finish_training, request_training
from lineartag.storage.pages.topics import DEFAULT_TOPIC_COUNT, finish_topic_search
from lineartag.storage.store import Store

POLL_SECONDS = 0.2
COOLDOWN_FACTOR = 4  # After a dictionary update, wait for this multiple of its duration.


class TrainingScheduler:
    def __init__(self, store: Store, loader: TaggerLoader) -> None:
        self._store = store
        self._loader = loader
        self._process: subprocess.Popen[bytes] | None = None
        self._topic_count: int | None = None  # What `_process` searches for, or None if it trains.
        self._next_update_time = 0.0

    def run(self) -> None:
        run_forever(self._run_due_work, POLL_SECONDS)

    def _run_due_work(self) -> None:
        self._reap_process()
        current = self._loader.load_current()
        if current.state.is_dictionary_stale:
            start_time = time.monotonic()
            if start_time < self._next_update_time:
                return  # A training would miss the newest tags.
            update_dictionary(self._store, current.tagger.supervised_tags)
            self._next_update_time = time.monotonic() + COOLDOWN_FACTOR * (time.monotonic() - start_time)
            current = self._loader.load_current()
        if not self._process:
            self._start_due_job(current)

    def _start_due_job(self, current: CurrentTagger) -> None:
        state = current.state
        with self._store.database.connection() as connection:
            if current.model_is_unreadable and not (state.is_training_urgent or state.failure):
                log.warning("Version %d is stored in a format that cannot be read. Training another.", state.version)
                request_training(connection)
            elif current.unreadable_topic_keys and not (state.requested_topic_count or state.topics_failure):
                log.warning("Named topics are stored in a format that cannot be read. Finding them again.")
                connection.execute("update tagger set topics_wanted = %s", [DEFAULT_TOPIC_COUNT])
            elif (state.requested_topic_count or state.is_training_due) and not is_tagger_job_running(connection):
                self._topic_count = state.requested_topic_count
                kind = JobKind.FIND_TOPICS if self._topic_count else JobKind.TRAIN_TAGGER
                command = [sys.executable, "-P", "-u", "-m", "lineartag_tagger.training_process", kind]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE)

    def _reap_process(self) -> None:
        if not self._process or self._process.poll() is None:
            return
        if self._process.returncode:
            was_killed = self._process.returncode < 0
            cause = "was killed, possibly out of memory" if was_killed else "failed. The tagger's log has the cause"
            failure = f"The {'search for topics' if self._topic_count else 'training'} {cause}"
            if self._topic_count:
                self._store.database.run_query(finish_topic_search, self._topic_count, failure)
            else:
                self._store.database.run_query(finish_training, failure)
            log.error("%s. Tagging continues.", failure)
        self._process.communicate()
        self._process = None
