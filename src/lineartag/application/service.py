"""The life cycle of a service process: logging, connecting, retrying after outages, and graceful shutdown."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from threadpoolctl import threadpool_limits

from lineartag.errors import LinearTagError, UnavailableError
from lineartag.runtime.logs import configure_logging, log
from lineartag.runtime.settings import Settings, load_settings
from lineartag.runtime.watchdog import report_iteration
from lineartag.storage.backends.disk_space import translate_disk_errors
from lineartag.storage.backends.postgres import POOL_SIZE, RESTORED_MESSAGE, read_site_id
from lineartag.storage.store import Store

STARTUP_TIMEOUT_SECONDS = 60
RETRY_SECONDS = 0.5
# An unexpected exception would probably recur at once.
RETRY_AFTER_BUG_SECONDS = 5
DRAIN_SECONDS = 3
RESTORE_CHECK_SECONDS = 1


def run_service(serve: Callable[[Store], None], pool_size: Callable[[Settings], int] = lambda _: POOL_SIZE) -> None:
    """Run `serve` with a connected store until SIGTERM. Exit with status 1 if it raises.

    Args:
        pool_size: Returns the size of the Postgres pool for the loaded settings.
    """
    configure_logging("text")
    # Calls are small and concurrent, and BLAS threads that spin for a busy core slow them many times over.
    threadpool_limits(1, "blas")
    signal.signal(signal.SIGTERM, _shutdown.handle_signal)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        settings = load_settings()
        configure_logging(settings.log_format)
        with _connect_store(settings, pool_size(settings)) as store:
            threading.Thread(target=_exit_when_restored, args=[store], name="restore-check", daemon=True).start()
            serve(store)
    except LinearTagError as error:
        log.error("%s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        pass
    except Exception:
        log.exception("The service failed.")
        sys.exit(1)


class _GracefulShutdown:
    """Raises KeyboardInterrupt in the main thread at SIGTERM, but gives a running step DRAIN_SECONDS to finish."""

    def __init__(self) -> None:
        self._is_in_step = False
        self._is_requested = False

    def handle_signal(self, *signal_details: object) -> None:
        if not self._is_requested:
            self._is_requested = True
            if not self._is_in_step:
                raise KeyboardInterrupt
            signal.alarm(DRAIN_SECONDS)

    @contextmanager
    def protect_step(self) -> Iterator[None]:
        if self._is_in_step or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._is_in_step = True
        try:
            yield
        finally:
            self._is_in_step = False
            if self._is_requested:
                signal.alarm(0)
                raise KeyboardInterrupt


_shutdown = _GracefulShutdown()


class RetryLoop:
    """The error handling of a service's loop. It logs an outage once, however many iterations fail."""

    def __init__(self) -> None:
        self.is_failing = False

    @contextmanager
    def suppress_and_backoff(self) -> Iterator[None]:
        """Run one iteration. If it raises, log the error and sleep. The watchdog is told the outcome."""
        try:
            with _shutdown.protect_step(), translate_disk_errors():
                yield
        except UnavailableError as error:
            if not self.is_failing:
                log.warning("%s Retrying.", str(error).rstrip(".") + ".")
            self.is_failing = True
            report_iteration(str(error))
            time.sleep(RETRY_SECONDS)
        except Exception as error:
            log.exception("Unexpected failure. Retrying.")
            report_iteration(type(error).__name__)
            self.is_failing = True
            time.sleep(RETRY_AFTER_BUG_SECONDS)
        else:
            if self.is_failing:
                log.info("Recovered")
            self.is_failing = False
            report_iteration()


def run_forever(step: Callable[[], object], interval_seconds: float = 0) -> None:
    """Call `step` repeatedly, sleeping `interval_seconds` after a success and backing off after a failure."""
    retry_loop = RetryLoop()
    while True:
        with retry_loop.suppress_and_backoff():
            step()
        if not retry_loop.is_failing:
            time.sleep(interval_seconds)


def _connect_store(settings: Settings, pool_size: int) -> Store:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    settings.get_required("postgres_url")
    settings.get_required("redis_url")
    while True:
        try:
            return Store(settings, pool_size, is_service=True)
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(RETRY_SECONDS)


def _exit_when_restored(store: Store) -> None:
    """Exit when the database is restored, which invalidates all in-memory state. The supervisor then restarts it."""
    while True:
        time.sleep(RESTORE_CHECK_SECONDS)
        with suppress(Exception), store.database.connection() as connection:  # A restore drops and creates tables.
            if read_site_id(connection) != store.database.site_id:
                log.warning(RESTORED_MESSAGE)
                os._exit(1)
