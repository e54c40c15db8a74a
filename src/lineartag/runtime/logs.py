"""Service logging: one line for each event, with the trace ids of the writes that caused it."""

import logging
import math
import secrets
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

import msgspec

from lineartag.runtime.terminal import escape_controls, escape_line

MAX_LOGGED_FRAMES = 8

log = logging.getLogger("lineartag")


class Trace:
    """The context of the current request or task. Its ids propagate through the outbox, the streams and Celery.

    Subclasses add a deadline or a fencing check, which the storage layer applies to each transaction.
    """

    has_written = False

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = ids

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the current trace for the duration of the block."""
        token = current_trace.set(self)
        try:
            yield
        finally:
            current_trace.reset(token)

    def get_ids(self) -> Sequence[str]:
        return self._ids

    def is_abandoned(self) -> bool:
        """Return True if the caller has stopped waiting for the result."""
        return False

    def get_remaining_seconds(self) -> float:
        """Return the time until the caller's deadline, or infinity if the caller has none."""
        return math.inf

    def begin_transaction(self, connection: Any) -> None:
        """Run first in each write transaction."""

    def check_commit(self, connection: Any) -> None:
        """Run last in each write transaction. An exception rolls the transaction back."""


current_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


def generate_trace_id() -> str:
    return secrets.token_hex(6)


def use_trace_ids(*ids: str) -> AbstractContextManager[None]:
    """Attach `ids` to the log lines and the writes of the block."""
    return Trace(ids).activate()


def configure_logging(log_format: str) -> None:
    """Send all log records and warnings to standard output. `log_format` is "text" or "json"."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 page" or "1,200 pages"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


class _TextFormatter(logging.Formatter):
    """Omits the timestamp, which `lineartag up` and `docker compose logs -t` add."""

    def format(self, record: logging.LogRecord) -> str:
        event = _build_event(record)
        line = f"{event['level']} {event['message']}"
        if "error" in event:
            line += f" {event['error']} (at {' < '.join(event['frames'])})"
        if "ids" in event:
            line += f" [{' '.join(event['ids'])}]"
        # Untrusted text must not be able to inject a line break or a terminal escape sequence.
        return escape_line(line)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        return escape_controls(msgspec.json.encode({"time": time} | _build_event(record)).decode())


def _build_event(record: logging.LogRecord) -> dict[str, Any]:
    event: dict[str, Any] = {"level": record.levelname, "message": _escape_surrogates(record.getMessage().strip())}
    error = record.exc_info[1] if record.exc_info else None
    if error:
        frames = reversed(traceback.extract_tb(error.__traceback__, limit=-MAX_LOGGED_FRAMES))
        event["error"] = _escape_surrogates(describe_error(error))
        event["frames"] = [f"{PurePath(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
    trace = current_trace.get()
    if trace and trace.get_ids():
        event["ids"] = trace.get_ids()
    return event


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
