"""A token-bucket rate limiter whose usage is shared between worker processes."""

import threading
import time

from lineartag.errors import RateLimitError

# If every worker drains a full bucket at once, the balance goes negative. It takes at most this long to recover.
MAX_DEFICIT_SECONDS = 10


class TokenBucket:
    """Allows `rate` calls a second, in bursts of up to `rate` calls."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._balance = float(rate)
        self._refill_time = time.monotonic()
        self._lock = threading.Lock()
        self._total_count: int | None = None
        self.unsynced_count = 0  # Calls that have not been reported to the other workers.

    def acquire(self, call_count: int = 1) -> None:
        """Take `call_count` calls from the bucket. Raise RateLimitError if it is empty, even for a count of 0."""
        with self._lock:
            self._refill()
            if self._balance < 1:
                raise RateLimitError(f"Too many calls: the limit is {self._rate:,} a second. Try again in a moment.")
            self._balance -= call_count
            self.unsynced_count += call_count

    def sync_usage(self, reported_count: int, total_count: int) -> None:
        """Deduct the calls that other workers have served since the previous sync.

        Args:
            reported_count: The calls that this worker has just added to the shared counter.
            total_count: The shared counter's new value.
        """
        with self._lock:
            self._refill()
            if self._total_count is not None:
                # The counter restarts from 0 if Redis is flushed.
                remote_count = max(0, total_count - self._total_count - reported_count)
                self._balance = max(self._balance - remote_count, -MAX_DEFICIT_SECONDS * self._rate)
            self._total_count = total_count
            self.unsynced_count -= reported_count

    def _refill(self) -> None:
        now = time.monotonic()
        self._balance = min(self._rate, self._balance + (now - self._refill_time) * self._rate)
        self._refill_time = now
