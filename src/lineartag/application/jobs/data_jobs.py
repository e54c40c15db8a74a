"""The handlers of the jobs that move data: imports, list exports, crawls and retagging.

Other services do the work of a crawl or a retagging. Those handlers start it and then poll its progress, one poll per
attempt, so that a crawl of several hours does not block a refit.
"""

from collections import Counter
from typing import Any

import msgspec

from lineartag.application.leases import JobLease, JobOutcome
from lineartag.application.list_export import write_lists
from lineartag.errors import InvalidInputError, LinearTagError, quote
from lineartag.files.options import ReadOptions
from lineartag.files.writing import get_format_suffix, open_output
from lineartag.records import FeedbackKind
from lineartag.runtime.settings import get_data_directory
from lineartag.storage.crawls.page_reports import IntakeState, read_reports
from lineartag.storage.crawls.submissions import submit_urls
from lineartag.storage.jobs.job_queue import Progress
from lineartag.storage.pages.contents import count_pending_pages
from lineartag.storage.pages.retagging import request_retagging
from lineartag.storage.pages.tagger_state import read_tagger_state
from lineartag.storage.store import Store

IMPORT_REQUEST_OPTIONS = ("add", "min_relevance", "genome", "overwrite", "include_erased")
LIST_SUFFIXES = (".csv", ".jsonl")


def run_import(store: Store, lease: JobLease, what: str, path: str, **options: Any) -> dict[str, Any]:
    """Import the file `path`, absolute or relative to the data directory, and return the import's report."""
    from lineartag.application import imports  # Its readers take half a second to load.

    if what not in imports.IMPORT_PLANNERS:
        raise InvalidInputError(f"what must be one of {', '.join(imports.IMPORT_PLANNERS)}, got {quote(what)}")
    source = get_data_directory() / path
    if not source.exists():
        raise InvalidInputError(f"The worker has no file {quote(path)}")
    request = imports.ImportRequest(
        source,
        lease.create_stage_callback("storing"),
        FeedbackKind(options["kind"]),
        options=msgspec.convert(options, ReadOptions),
        **{name: options[name] for name in IMPORT_REQUEST_OPTIONS if name in options},
    )
    return imports.import_file(store, what, request)


def export_lists(store: Store, lease: JobLease, path: str, count: int) -> dict[str, Any]:
    """Write `count` recommendations for each user to `path`, absolute or relative to the data directory."""
    target = get_data_directory() / path
    suffix = get_format_suffix(target)
    if suffix not in LIST_SUFFIXES:
        raise InvalidInputError(f"path must end in {' or '.join(LIST_SUFFIXES)}, got {quote(path)}")
    progress = lease.create_stage_callback("ranking")
    # `open_output` writes through a symbolic link at once, but replaces a regular file only when the block ends.
    with open_output(target.resolve()) as file:
        user_count = write_lists(store, file, count, as_json=suffix == ".jsonl", progress=progress)
        with lease.open_transaction() as transaction:
            lease.commit(transaction)
    return {"path": str(target), "users": user_count}


def poll_crawl(store: Store, last_progress: Progress | None, urls: list[str]) -> JobOutcome:
    """Submit `urls` on the first call. A page that awaits a retry counts as finished, as the retry can take hours."""
    if not (last_progress and last_progress.total):
        with store.write() as transaction:
            submit_urls(transaction, urls)
    with store.database.snapshot() as snapshot:
        reports = read_reports(snapshot, urls)
    state_counts = Counter(report.state for report in reports)
    pending_count = state_counts[IntakeState.QUEUED] + state_counts[IntakeState.TAGGING]
    if pending_count:
        return Progress("crawling", len(urls) - pending_count, len(urls))
    pages = [
        {"url": url, "state": report.state.value, "reason": report.reason, "item": report.item_id, "tags": report.tags}
        for url, report in zip(urls, reports, strict=True)
    ]
    return {"counts": {state.value: count for state, count in state_counts.items()}, "pages": pages}


def poll_retagging(store: Store, last_progress: Progress | None, items: list[str] | None) -> JobOutcome:
    """Request the retagging of `items`, or of all pages if None, on the first call."""
    if not (last_progress and last_progress.total):
        with store.write() as transaction:
            page_count = request_retagging(transaction, items)
        return Progress("tagging", 0, page_count) if page_count else {"pages": 0}
    with store.database.snapshot() as snapshot:
        state = read_tagger_state(snapshot)
        pending_count = count_pending_pages(snapshot, state.version)
    if not pending_count:
        return {"pages": last_progress.total}
    if state.failure:
        raise LinearTagError(state.failure)
    return Progress("tagging", max(last_progress.total - pending_count, 0), last_progress.total)
