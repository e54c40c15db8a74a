"""The child process that runs one job, whose kind is its argument, while its parent keeps tagging."""

import os
import sys
import threading

from lineartag.application.service import run_service
from lineartag.application.tagger.jobs import run_tagger_job
from lineartag.storage.jobs.job_queue import JobKind

NICENESS = 10
# A smaller job is short, and at a low priority would only be starved on a busy machine.
MIN_PAGES_FOR_LOW_PRIORITY = 1_000


def _adjust_priority(page_count: int) -> None:
    if page_count >= MIN_PAGES_FOR_LOW_PRIORITY:
        os.nice(NICENESS)


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however the parent exits."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    run_service(lambda store: run_tagger_job(store, JobKind(sys.argv[1]), _adjust_priority))
