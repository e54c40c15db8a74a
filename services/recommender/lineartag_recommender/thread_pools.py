"""Thread pools that shed load when their queue is too old, where a plain pool would queue without bound."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lineartag.errors import UnavailableError

THREAD_COUNT = 32
# Longer than the snapshot loader's CATCH_UP_TIMEOUT_SECONDS, so that loading a new model version sheds no calls.
MAX_QUEUE_SECONDS = 2.0


class _ThreadState(threading.local):
    is_shedding = False


_thread_state = _ThreadState()
# gRPC needs every call to run somewhere. One that runs on these threads fails at once, in `reject_if_overloaded`.
_shedding_executor = ThreadPoolExecutor(2, initializer=setattr, initargs=(_thread_state, "is_shedding", True))


class LoadSheddingExecutor(ThreadPoolExecutor):
    """Sheds new calls while the oldest queued call has waited for more than MAX_QUEUE_SECONDS.

    gRPC's own limit is one count for all methods, which blocked writes would exhaust.
    """

    def __init__(self, thread_count: int = THREAD_COUNT) -> None:
        super().__init__(thread_count)
        self._arrival_times: deque[float] = deque()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        now = time.monotonic()
        self._arrival_times.append(now)  # Before the check, so that the threads cannot empty the deque meanwhile.
        if now - self._arrival_times[0] > MAX_QUEUE_SECONDS:
            self._arrival_times.pop()
            return _shedding_executor.submit(function, *args, **kwargs)
        return super().submit(self._run_task, function, *args, **kwargs)

    def _run_task(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._arrival_times.popleft()
        return function(*args, **kwargs)


def reject_if_overloaded() -> None:
    """Raise UnavailableError if the current call was shed."""
    if _thread_state.is_shedding:
        raise UnavailableError("The recommender is overloaded, or is waiting for a database. Try again in a moment.")
