"""IntakeService: URLs, documents, page reports, and subscriptions to feeds and sitemaps."""

from lineartag.application import intake
from lineartag.crawling.content import Upload
from lineartag.crawling.outcomes import MAX_INTERVAL_SECONDS
from lineartag.crawling.urls import normalize_url
from lineartag.errors import InvalidInputError, map_not_found_to_fields, prefix_error_field
from lineartag.records import MAX_URL_LENGTH, check_text
from lineartag.runtime.credentials import Scope
from lineartag.storage.crawls import feeds
from lineartag.storage.crawls.page_reports import IntakeState, PageReport, read_reports
from lineartag.v1 import intake_pb2 as api
from lineartag_recommender.access.policy import TokenAccess
from lineartag_recommender.paging import Paginator
from lineartag_recommender.parsing import parse_enum, parse_rows
from lineartag_recommender.rpc import ServiceContext, rpc

MIN_INTERVAL_SECONDS = 60
_STATE_NUMBERS = {state: api.IntakeState.Value(f"INTAKE_STATE_{state.name}") for state in IntakeState}
_STATES = {number: state for state, number in _STATE_NUMBERS.items()}
_UPLOAD_FIELDS = set(Upload.__struct_fields__) - {"tags"}
_REPORT_FIELDS = set(PageReport._fields) - {"position", "state"}
_FEED_FIELDS = set(feeds.StoredFeed._fields) - {"key", "state"}


@rpc(Scope.WRITE, TokenAccess.IF_MAY_ADD_PAGES)
def submit_urls(service: ServiceContext, request: api.SubmitUrlsRequest) -> api.SubmitUrlsResponse:
    parse_rows("urls", request.urls, normalize_url)
    return api.SubmitUrlsResponse(reports=map(_build_report, intake.submit_urls(service.store, request.urls)))


@rpc(Scope.WRITE)
def submit_documents(service: ServiceContext, request: api.SubmitDocumentsRequest) -> api.SubmitDocumentsResponse:
    uploads = parse_rows("documents", request.documents, _parse_upload)
    return api.SubmitDocumentsResponse(reports=map(_build_report, intake.submit_uploads(service.store, uploads)))


@rpc(Scope.READ, TokenAccess.IF_MAY_ADD_PAGES)
def batch_get_page_reports(
    service: ServiceContext, request: api.BatchGetPageReportsRequest
) -> api.BatchGetPageReportsResponse:
    parse_rows("names", request.names, lambda name: check_text("name", name, MAX_URL_LENGTH))
    with service.store.database.snapshot() as snapshot, map_not_found_to_fields("names[{}]", request.names):
        return api.BatchGetPageReportsResponse(reports=map(_build_report, read_reports(snapshot, request.names)))


@rpc(Scope.ADMIN)
def list_page_reports(service: ServiceContext, request: api.ListPageReportsRequest) -> api.ListPageReportsResponse:
    paginator = Paginator(request, int)
    states = parse_rows("states", request.states, lambda number: parse_enum("", number, _STATES))
    rows, counts = intake.list_page_reports(service.store, states, request.feed_url, paginator.cursor, paginator.limit)
    page, token = paginator.split_rows(rows, lambda report: report.position)
    state_counts = [api.IntakeStateCount(state=_STATE_NUMBERS[state], count=count) for state, count in counts.items()]
    return api.ListPageReportsResponse(reports=map(_build_report, page), next_page_token=token, counts=state_counts)


@rpc(Scope.ADMIN)
def create_feeds(service: ServiceContext, request: api.CreateFeedsRequest) -> api.CreateFeedsResponse:
    subscriptions = parse_rows("feeds", request.feeds, _parse_subscription)
    return api.CreateFeedsResponse(feeds=map(_build_feed, intake.create_feeds(service.store, subscriptions)))


@rpc(Scope.ADMIN)
def list_feeds(service: ServiceContext, request: api.ListFeedsRequest) -> api.ListFeedsResponse:
    paginator = Paginator(request, int)
    rows = service.store.database.run_query(feeds.list_feeds, paginator.cursor or 0, paginator.limit)
    page, token = paginator.split_rows(rows, lambda feed: feed.key)
    return api.ListFeedsResponse(feeds=map(_build_feed, page), next_page_token=token)


@rpc(Scope.ADMIN)
def poll_feeds(service: ServiceContext, request: api.PollFeedsRequest) -> api.PollFeedsResponse:
    urls = parse_rows("urls", request.urls, normalize_url)
    return api.PollFeedsResponse(feeds=map(_build_feed, intake.poll_feeds(service.store, urls)))


@rpc(Scope.ADMIN)
def delete_feeds(service: ServiceContext, request: api.DeleteFeedsRequest) -> api.DeleteFeedsResponse:
    urls = parse_rows("urls", request.urls, normalize_url)
    with service.store.database.transaction() as connection:
        return api.DeleteFeedsResponse(deleted_count=feeds.delete_feeds(connection, urls))


def _parse_upload(message: api.Document) -> Upload:
    return Upload(**{name: getattr(message, name) for name in _UPLOAD_FIELDS}, tags=tuple(message.tags))


def _parse_subscription(message: api.Feed) -> tuple[str, float | None]:
    seconds = message.interval.seconds if message.HasField("interval") else None
    if seconds is not None and not MIN_INTERVAL_SECONDS <= seconds <= MAX_INTERVAL_SECONDS:
        raise InvalidInputError.for_field("interval", f"it must be from a minute to 30 days, not {seconds:,} seconds")
    with prefix_error_field("url"):
        return normalize_url(message.url), seconds


def _build_report(report: PageReport) -> api.PageReport:
    fields = {name: getattr(report, name) for name in _REPORT_FIELDS}
    return api.PageReport(**fields, state=_STATE_NUMBERS[report.state])


def _build_feed(feed: feeds.StoredFeed) -> api.Feed:
    fields = {name: getattr(feed, name) for name in _FEED_FIELDS}
    return api.Feed(**fields, state=api.FeedState.Value(f"FEED_STATE_{feed.state.upper()}"))
