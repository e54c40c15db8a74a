"""Detects work loops that hang or keep failing, so that a heartbeat means progress and not only a live process."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A loop that has only failed for this long is stalled. Failovers and reconnections take less.
FAILURE_TIMEOUT_SECONDS = 15


class ProgressWatch:
    """The progress of one thread."""

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.progress_time = time.monotonic()
        self.first_failure_time: float | None = None
        self.failure_message = ""

    def get_stall_reason(self) -> str:
        """Return why the thread is stalled, or an empty string if it is not."""
        now = time.monotonic()
        first_failure_time = self.first_failure_time
        if first_failure_time is not None and now - first_failure_time > FAILURE_TIMEOUT_SECONDS:
            return f"its work loop keeps failing: {self.failure_message}"
        if now - self.progress_time > self.timeout_seconds:
            return f"its work loop has hung for over {self.timeout_seconds:g} s"
        return ""


_watches_by_thread: dict[int, ProgressWatch] = {}


@contextmanager
def watch_progress(timeout_seconds: float) -> Iterator[ProgressWatch]:
    """Mark the process as stalled while the calling thread reports no progress for `timeout_seconds`.

    Each iteration of a retry loop and each Postgres statement is progress. A nested block replaces the outer block's
    timeout until it ends.
    """
    thread_id = threading.get_ident()
    outer_watch = _watches_by_thread.get(thread_id)
    watch = ProgressWatch(timeout_seconds)
    _watches_by_thread[thread_id] = watch
    try:
        yield watch
    finally:
        if outer_watch:
            outer_watch.progress_time = time.monotonic()
            _watches_by_thread[thread_id] = outer_watch
        else:
            del _watches_by_thread[thread_id]


def report_progress() -> None:
    """Restart the calling thread's timeout, if it is in a `watch_progress` block."""
    if watch := _watches_by_thread.get(threading.get_ident()):
        watch.progress_time = time.monotonic()


def report_iteration(failure_message: str = "") -> None:
    """Record the end of an iteration of the calling thread's loop. An empty `failure_message` means success."""
    watch = _watches_by_thread.get(threading.get_ident())
    if watch is None:
        return
    watch.progress_time = time.monotonic()
    watch.failure_message = failure_message
    if not failure_message:
        watch.first_failure_time = None
    elif watch.first_failure_time is None:
        watch.first_failure_time = watch.progress_time


def get_stall_reason() -> str:
    """Return why a watched thread of this process is stalled, or an empty string if none is."""
    reasons = (watch.get_stall_reason() for watch in _watches_by_thread.copy().values())
    return next(filter(None, reasons), "")
