"""The outcomes of a fetch, and the limits on retries and rechecks."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

HOUR = 3_600
DAY = 24 * HOUR
MAX_ATTEMPTS = 8
MAX_INTERVAL_SECONDS = 30 * DAY


class CrawlState(StrEnum):
    QUEUED = "queued"
    RETRYING = "retrying"
    DONE = "done"
    FAILED = "failed"
    REFUSED = "refused"
    GONE = "gone"


class Response(NamedTuple):
    """An HTTP response. `body` is empty unless the status is 2xx, and is truncated shortly after the size limit."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Redirect(NamedTuple):
    url: str
    is_temporary: bool = False


class CrawlError(Exception):
    """A failed fetch or parse. `reason` is shown to users, and `retry_after_seconds` is the server's Retry-After."""

    def __init__(self, reason: str, state: CrawlState = CrawlState.FAILED, retry_after_seconds: float = 0) -> None:
        super().__init__(reason)
        self.state = state
        self.retry_after_seconds = retry_after_seconds


# None is the outcome of a task that needs no request: an upload, or a feed entry without a page.
Outcome = Response | Redirect | CrawlError | None
