"""Fetching one URL: the robots.txt check, the conditional request, and the delay before the host's next request."""

import time
from typing import NamedTuple

from protego import Protego
from yarl import URL

from lineartag.crawling.content import MAX_PAGE_BYTES
from lineartag.crawling.feeds import MAX_FEED_BYTES
from lineartag.crawling.outcomes import DAY, HOUR, CrawlError, CrawlState, Redirect, Response
from lineartag.crawling.soft_errors import CHALLENGE_MESSAGE
from lineartag.runtime.logs import log
from lineartag.storage.crawls.crawl_queue import CrawlTask, Priority
from lineartag_tagger.crawler.http import AGENT_NAME, HttpClient, build_status_error

DEFAULT_DELAY_SECONDS = 1.0
# The size and the number of redirects that RFC 9309 requires a crawler to support.
MAX_ROBOTS_BYTES = 500 << 10
MAX_ROBOTS_REDIRECTS = 5
ROBOTS_TTL_SECONDS = HOUR
# A user who submits a URL may have just edited robots.txt to allow it.
INTERACTIVE_ROBOTS_TTL_SECONDS = 30
ROBOTS_CACHE_SIZE = 2_000


class FetchResult(NamedTuple):
    outcome: Response | Redirect | CrawlError
    delay_seconds: float  # Until the next request to the same host.


class Fetcher:
    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._robots_cache: dict[URL, tuple[float, Protego]] = {}  # In order of last use.

    async def fetch(self, task: CrawlTask) -> FetchResult:
        """Request `task.target_url` if robots.txt allows it. Any error is returned as the outcome, not raised."""
        delay = DEFAULT_DELAY_SECONDS
        try:
            rules = await self._get_robots_rules(task)
            if not rules.can_fetch(task.target_url, AGENT_NAME):
                reason = f"The robots.txt of {URL(task.target_url).host_port_subcomponent} forbids it."
                raise CrawlError(reason, CrawlState.REFUSED)
            crawl_delay = rules.crawl_delay(AGENT_NAME)
            if crawl_delay is not None and crawl_delay >= 0:
                delay = min(crawl_delay, DAY)
            return FetchResult(await self._send_request(task), delay)
        except CrawlError as error:
            return FetchResult(error, 0 if error.state is CrawlState.REFUSED else max(delay, error.retry_after_seconds))
        except Exception as error:
            log.exception("Fetching %s failed", task.target_url)
            return FetchResult(CrawlError(f"The crawler failed with {type(error).__name__}."), DEFAULT_DELAY_SECONDS)

    async def _send_request(self, task: CrawlTask) -> Response | Redirect:
        max_bytes = MAX_FEED_BYTES if task.is_feed else MAX_PAGE_BYTES
        conditions = {"If-None-Match": task.validators.etag, "If-Modified-Since": task.validators.last_modified}
        is_same_url = task.validators.source_url == task.target_url
        headers = {name: value for name, value in conditions.items() if value and is_same_url}
        response = await self._client.get(task.target_url, headers, max_bytes)
        if isinstance(response, Redirect):
            return response
        if response.headers.get("cf-mitigated") == "challenge" or "x-amzn-waf-action" in response.headers:
            raise CrawlError(CHALLENGE_MESSAGE)
        if response.status // 100 != 2 and not (response.status == 304 and headers):
            raise build_status_error(response)
        if len(response.body) > max_bytes:
            raise CrawlError(f"The response is larger than the limit of {max_bytes:,} bytes.")
        return response

    async def _get_robots_rules(self, task: CrawlTask) -> Protego:
        origin = URL(task.target_url).origin()
        ttl_seconds = INTERACTIVE_ROBOTS_TTL_SECONDS if task.priority == Priority.INTERACTIVE else ROBOTS_TTL_SECONDS
        cached = self._robots_cache.pop(origin, None)
        if not cached or time.monotonic() - cached[0] > ttl_seconds:
            cached = (time.monotonic(), Protego.parse(await self._fetch_robots_txt(f"{origin}/robots.txt")))
        self._robots_cache[origin] = cached
        if len(self._robots_cache) > ROBOTS_CACHE_SIZE:
            del self._robots_cache[next(iter(self._robots_cache))]
        return cached[1]

    async def _fetch_robots_txt(self, url: str) -> str:
        """Return "" for a missing file, which allows everything. Raise CrawlError while the server is failing."""
        for _ in range(MAX_ROBOTS_REDIRECTS + 1):
            response = await self._client.get(url, {}, MAX_ROBOTS_BYTES)
            if isinstance(response, Response):
                error = build_status_error(response)
                if error.state is CrawlState.RETRYING:
                    raise CrawlError(f"Its robots.txt cannot be read. {error}", error.state, error.retry_after_seconds)
                return response.body[:MAX_ROBOTS_BYTES].decode("utf-8-sig", "replace")
            url = response.url
        return ""
