"""The commands `crawl`, `feeds` and `pages`."""

import itertools
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from lineartag.cli import display
from lineartag.cli.client_connection import get_client
from lineartag.cli.parameters import encoding_option
from lineartag.errors import InvalidInputError, quote
from lineartag.files.options import ReadOptions
from lineartag.files.sources import decode_text
from lineartag.v1 import intake_pb2 as api
from lineartag.v1.wire import MAX_BATCH_ROWS

POLL_SECONDS = 0.1
NOTICE_DELAY_SECONDS = 30
FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
STATES = display.get_enum_choices(api.IntakeState)
_PENDING_STATES = (api.INTAKE_STATE_QUEUED, api.INTAKE_STATE_TAGGING)
_STORED_STATES = (api.INTAKE_STATE_TAGGED, api.INTAKE_STATE_UNTAGGED)

wait_option = click.option("--wait", is_flag=True, help="Wait for the results, and exit with 1 if any failed.")


@click.command()
@click.argument("urls", nargs=-1)
@click.option("--from", "url_file", type=FILE, help="A file with one URL per line, or - for standard input.")
@encoding_option
@wait_option
@display.json_option
def crawl(urls: tuple[str, ...], url_file: Path | None, encoding: str | None, wait: bool, as_json: bool) -> None:
    """Fetch URLS, store them as items and tag them."""
    lines = [line.strip() for line in _read_text(url_file, encoding).splitlines()] if url_file else []
    urls += tuple(line for line in lines if line and not line.startswith("#"))
    if not urls:
        raise click.UsageError("Give a URL, or a file of URLs with --from.")
    batches = (urls[start : start + MAX_BATCH_ROWS] for start in range(0, len(urls), MAX_BATCH_ROWS))
    _report_pages([report for batch in batches for report in get_client().submit_urls(batch)], wait, as_json)


pages = click.Group("pages", help="Add HTML or text, and show the state of pages.")


@pages.command("add")
@click.argument("file", type=FILE)
@click.option("--text", "is_text", is_flag=True, help="FILE is plain text, as is assumed for .txt and .md.")
@click.option("--url", default="", help="Where the page is published.")
@click.option("--id", default="", help="The item's id.")
@click.option("--title", default="", help="Overrides the page's title.")
@click.option("--tag", "tags", multiple=True, help="A label for training the tagger. May be repeated.")
@encoding_option
@wait_option
@display.json_option
def add_page(file: Path, is_text: bool, encoding: str | None, wait: bool, as_json: bool, **fields: Any) -> None:
    """Store and tag the HTML or text in FILE, or - for standard input."""
    document = api.Document(**fields)
    if is_text or file.suffix.lower() in (".txt", ".md"):
        document.text = _read_text(file, encoding)
    elif encoding:
        document.html = _read_text(file, encoding).encode()
        document.content_type = "text/html; charset=utf-8"  # It overrides a <meta> charset.
    else:
        document.html = _read_bytes(file)
    _report_pages(get_client().submit_documents([document]), wait, as_json)


@pages.command("show")
@click.argument("names", nargs=-1, required=True)
@wait_option
@display.json_option
def show_pages(names: tuple[str, ...], wait: bool, as_json: bool) -> None:
    """Print the state of pages. NAMES are URLs or item ids."""
    _report_pages(get_client().get_page_reports(names), wait, as_json)


@pages.command("list")
@click.option("--state", "states", type=click.Choice(list(STATES)), multiple=True, help="May be repeated.")
@click.option("--feed", default="", help="Only the pages of the feed with this URL.")
@click.option("-n", "count", type=click.IntRange(1), default=20, help="The number of pages to list.")
@display.json_option
def list_pages(states: tuple[str, ...], feed: str, count: int, as_json: bool) -> None:
    """Count the pages in each state, and list the newest."""
    reports = list(itertools.islice(get_client().list_page_reports([STATES[state] for state in states], feed), count))
    state_counts = get_client().count_pages(feed)
    counts = {name: state_counts[state] for name, state in STATES.items() if state in state_counts}
    totals = ", ".join(f"{number:,} {name}" for name, number in counts.items()) or "No pages yet."
    display.print_result(as_json, {"counts": counts, "pages": reports}, [totals, *_format_pages(reports)])


feeds = click.Group("feeds", help="Subscribe to RSS, Atom and JSON feeds, and sitemaps.")


@feeds.command("add")
@click.argument("urls", nargs=-1, required=True)
@click.option("--minutes", type=click.IntRange(1, 43_200), help="The time between polls.  [default: 60]")
@wait_option
@display.json_option
def add_feeds(urls: tuple[str, ...], minutes: int | None, wait: bool, as_json: bool) -> None:
    """Subscribe to URLS: feeds, sitemaps, or pages that link to a feed."""
    _report_feeds(get_client().create_feeds(urls, timedelta(minutes=minutes) if minutes else None), wait, as_json)


@feeds.command("list")
@display.json_option
def list_feeds(as_json: bool) -> None:
    """Print every subscription and its state."""
    _report_feeds(list(get_client().list_feeds()), False, as_json)


@feeds.command("poll")
@click.argument("urls", nargs=-1)
@wait_option
@display.json_option
def poll_feeds(urls: tuple[str, ...], wait: bool, as_json: bool) -> None:
    """Poll URLS now, or every feed."""
    _report_feeds(get_client().poll_feeds(urls or [feed.url for feed in get_client().list_feeds()]), wait, as_json)


@feeds.command("delete")
@click.argument("urls", nargs=-1, required=True)
def delete_feeds(urls: tuple[str, ...]) -> None:
    """Unsubscribe from URLS. Their items stay."""
    click.echo(f"Deleted {get_client().delete_feeds(urls):,} of {len(urls):,} feeds.")


def _report_pages(reports: Sequence[api.PageReport], wait: bool, as_json: bool) -> None:
    latest = {report.name: report for report in reports}
    delays = _iter_poll_delays()
    while wait and (names := [name for name, report in latest.items() if report.state in _PENDING_STATES]):
        names = names[:MAX_BATCH_ROWS]
        time.sleep(next(delays) + len(names) / MAX_BATCH_ROWS)
        latest.update(zip(names, get_client().get_page_reports(names), strict=True))
    reports = [latest[report.name] for report in reports]
    display.print_result(as_json, {"pages": reports}, _format_pages(reports))
    if wait and any(report.state not in _STORED_STATES for report in reports):
        raise SystemExit(1)


def _report_feeds(subscriptions: Sequence[api.Feed], wait: bool, as_json: bool) -> None:
    urls = {feed.url for feed in subscriptions}
    delays = _iter_poll_delays()
    while wait and any(feed.state == api.FEED_STATE_QUEUED for feed in subscriptions):
        time.sleep(next(delays))
        subscriptions = [feed for feed in get_client().list_feeds() if feed.url in urls]
    display.print_result(as_json, {"feeds": subscriptions}, _format_feeds(subscriptions))
    if wait and any(feed.state == api.FEED_STATE_FAILING for feed in subscriptions):
        raise SystemExit(1)


def _iter_poll_delays() -> Iterator[float]:
    """Yield POLL_SECONDS indefinitely, and print a notice once the delays add up to NOTICE_DELAY_SECONDS."""
    yield from itertools.repeat(POLL_SECONDS, round(NOTICE_DELAY_SECONDS / POLL_SECONDS))
    click.echo("Still waiting. The crawl continues if you stop this command; see `lineartag status`.", err=True)
    yield from itertools.repeat(POLL_SECONDS)


def _format_pages(reports: Sequence[api.PageReport]) -> Iterator[str]:
    for report in reports:
        yield f"{display.format_enum(api.IntakeState, report.state):<9}{report.name}"
        title = report.title + (f"  [{report.item_id}]" if report.item_id not in ("", report.name) else "")
        yield from (f"{'':<9}{line.strip()}" for line in (title, ", ".join(report.tags), report.reason) if line)


def _format_feeds(subscriptions: Sequence[api.Feed]) -> Iterator[str]:
    if not subscriptions:
        yield "No feeds yet. Add one with `lineartag feeds add URL`."
    for feed in subscriptions:
        yield f"{display.format_enum(api.FeedState, feed.state):<9}{feed.url}"
        description = feed.format and f"{feed.title} ({feed.format}, {feed.page_count:,} pages)"
        yield from (f"{'':<9}{line.strip()}" for line in (description, feed.reason) if line)


def _read_bytes(path: Path) -> bytes:
    try:
        with click.open_file(path, "rb") as file:
            return bytes(file.read())
    except OSError as error:
        raise InvalidInputError(f"Cannot read {quote(path)}: {error.strerror}") from None


def _read_text(path: Path, encoding: str | None) -> str:
    options = ReadOptions(encoding=encoding)  # Validates the name.
    data = _read_bytes(path)
    try:
        return decode_text(data, options.encoding or "utf-8")
    except InvalidInputError as error:
        raise InvalidInputError(f"{path.name}: {error}") from None
