"""Processing the outcome of a fetch: parsing it by media type, and dispatching the result to be recorded."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from lineartag.application.crawling import results
from lineartag.crawling import markup
from lineartag.crawling.content import ParsedPage, clean_line
from lineartag.crawling.feeds import ParsedFeed, parse_feed
from lineartag.crawling.outcomes import MAX_ATTEMPTS, CrawlError, CrawlState, Outcome, Redirect, Response
from lineartag.crawling.parsing import parse_feed_entry, parse_page, parse_upload
from lineartag.crawling.urls import normalize_url, redirects_to_root
from lineartag.errors import InvalidInputError, UnavailableError
from lineartag.runtime.logs import log
from lineartag.storage.crawls.crawl_queue import CrawlTask, Validators, record_redirect
from lineartag.storage.store import Store

MAX_REDIRECTS = 10
PARSE_TIMEOUT_SECONDS = 30
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_TEXT_TYPES = ("text/plain", "text/markdown")
_HTML_START = re.compile(rb"<(!doctype\s+)?html[\s>]", re.IGNORECASE)


class _ParseTimeout(BaseException):
    """Derives from BaseException because the parsing libraries catch Exception."""


def process_outcome(store: Store, task: CrawlTask, outcome: Outcome) -> None:
    """Parse `outcome` and record the result or the failure. Call it on the main thread: the timeout uses SIGALRM.

    Raises:
        UnavailableError: Postgres or Redis is unavailable. If nothing was committed, the task runs again.
    """
    try:
        if isinstance(outcome, CrawlError):
            raise outcome
        if task.attempts > MAX_ATTEMPTS:
            raise CrawlError(f"The crawler exited during each of {MAX_ATTEMPTS} attempts. Check it for OOM kills.")
        with _limit_parse_time():
            result = _parse_response(task, outcome) if isinstance(outcome, Response) else outcome or _parse_task(task)
        validators = _get_validators(task, outcome)
        match result:
            case Redirect():
                _follow_redirect(store, task, result)
            case ParsedFeed():
                results.record_feed(store, task, result, validators)
            case ParsedPage():
                results.record_page(store, task, result, validators)
            case None:
                results.record_unchanged(store, task)
    except UnavailableError:
        raise
    except CrawlError as error:
        results.record_failure(store, task, error)
    except InvalidInputError as error:
        results.record_failure(store, task, CrawlError(f"The page cannot be stored: {error}."))
    except Exception as error:
        log.exception("Processing %s failed", task.url)
        results.record_failure(store, task, CrawlError(f"The crawler failed with {type(error).__name__}."))


def _parse_task(task: CrawlTask) -> ParsedPage | None:
    """Parse the content that a task without a request carries."""
    if task.upload:
        return parse_upload(task.upload)
    return parse_feed_entry(task.entry) if task.entry else None


def _parse_response(task: CrawlTask, response: Response) -> ParsedPage | ParsedFeed | Redirect | None:
    """Return None if the resource is unchanged, and a Redirect for a meta refresh or a discovered feed."""
    if response.status == 304:
        return None
    url = normalize_url(task.target_url)
    content_type = response.headers.get("Content-Type", "")
    media_type = content_type.partition(";")[0].strip().lower()
    if task.is_feed:
        if feed := parse_feed(response.body, content_type, url):
            return feed
    elif media_type not in _HTML_TYPES and not _HTML_START.search(response.body[:1_000]):
        if media_type in _TEXT_TYPES:
            return parse_page(markup.decode_html(response.body, content_type, url), url, task.entry)
        prefix = f"The content type is {clean_line(media_type, 60) or 'missing'}"
        if "xml" in media_type or "json" in media_type:
            raise CrawlError(f"{prefix}, which is not a page. If it is a feed or a sitemap, add it as a feed.")
        raise CrawlError(f"{prefix}, and only HTML and plain text are supported.")
    tree = markup.parse_html(markup.decode_html(response.body, content_type, url))
    if refresh_url := markup.find_refresh_url(tree, url):
        return Redirect(refresh_url)
    if not task.is_feed:
        return parse_page(tree, url, task.entry)
    if feed_url := markup.find_feed_url(tree, url):
        return Redirect(feed_url)
    raise CrawlError("It is not a feed or a sitemap, and links to none.")


def _follow_redirect(store: Store, task: CrawlTask, redirect: Redirect) -> None:
    if redirect.url in task.redirects or redirect.url == task.target_url:
        raise CrawlError("It redirects in a circle.")
    if len(task.redirects) >= MAX_REDIRECTS:
        raise CrawlError(f"It redirects more than {MAX_REDIRECTS} times.")
    if not task.is_feed and redirects_to_root(task.target_url, normalize_url(redirect.url)):
        raise CrawlError("It redirects to the site's front page.", CrawlState.GONE)
    store.database.run_query(record_redirect, task, redirect)


def _get_validators(task: CrawlTask, outcome: Outcome) -> Validators:
    if not isinstance(outcome, Response):
        return Validators()
    values = (outcome.headers.get(name, "") for name in ("ETag", "Last-Modified"))
    return Validators(task.target_url, *(value if value.isprintable() else "" for value in values))


@contextmanager
def _limit_parse_time() -> Iterator[None]:
    def raise_timeout(*_: object) -> NoReturn:
        raise _ParseTimeout

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(PARSE_TIMEOUT_SECONDS)
    try:
        yield
    except _ParseTimeout:
        raise CrawlError(f"Parsing took more than {PARSE_TIMEOUT_SECONDS} seconds.") from None
    finally:
        signal.alarm(0)
