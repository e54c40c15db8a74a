"""Client methods for crawling."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from lineartag.client.connection import Connection, iterate_rows, to_list
from lineartag.v1 import intake_pb2 as api


class IntakeMixin(Connection):
    """URLs, documents and feeds."""

    def submit_urls(self, urls: Iterable[str]) -> list[api.PageReport]:
        """Queue URLs for the crawler, and return a report for each. Poll `get_page_reports` for their progress.

        Args:
            urls: Up to 10,000 HTTP or HTTPS URLs. A known URL is fetched again.
        """
        return list(self._intake.SubmitUrls(api.SubmitUrlsRequest(urls=to_list(urls))).reports)

    def submit_documents(self, documents: Iterable[api.Document]) -> list[api.PageReport]:
        """Queue content to be processed as if the crawler had fetched it, and return a report for each document.

        Args:
            documents: Up to 10,000 documents, each with HTML or plain text.
        """
        return list(self._intake.SubmitDocuments(api.SubmitDocumentsRequest(documents=documents)).reports)

    def get_page_reports(self, names: Iterable[str]) -> list[api.PageReport]:
        """Return the crawling and tagging state of pages, in the requested order.

        Args:
            names: URLs or item ids. An unknown one raises `NotFoundError`.
        """
        return list(self._intake.BatchGetPageReports(api.BatchGetPageReportsRequest(names=to_list(names))).reports)

    def list_page_reports(
        self, states: Iterable[api.IntakeState.ValueType] = (), feed_url: str = ""
    ) -> Iterator[api.PageReport]:
        """Iterate over the reports of crawled pages and then of written pages, each newest first.

        Args:
            states: If not empty, return only pages in one of these states.
            feed_url: If set, return only this feed's pages.
        """
        request = api.ListPageReportsRequest(states=to_list(states), feed_url=feed_url)
        return iterate_rows(self._intake.ListPageReports, request, "reports")

    def count_pages(self, feed_url: str = "") -> dict[api.IntakeState.ValueType, int]:
        """Return the number of pages in each state that has any.

        Args:
            feed_url: If set, count only this feed's pages.
        """
        response = self._intake.ListPageReports(api.ListPageReportsRequest(page_size=1, feed_url=feed_url))
        return {entry.state: entry.count for entry in response.counts}

    def create_feeds(self, urls: Iterable[str], interval: timedelta | None = None) -> list[api.Feed]:
        """Subscribe to feeds or sitemaps, queue their first poll, and return them.

        Args:
            urls: The URLs of the feeds, or of pages that link to them.
            interval: The time between polls, from one minute to 30 days. A new feed's default is one hour.
        """
        request = api.CreateFeedsRequest(feeds=[api.Feed(url=url) for url in to_list(urls)])
        if interval is not None:
            for feed in request.feeds:
                feed.interval.FromTimedelta(interval)
        return list(self._intake.CreateFeeds(request).feeds)

    def list_feeds(self) -> Iterator[api.Feed]:
        """Iterate over the feeds, in creation order."""
        return iterate_rows(self._intake.ListFeeds, api.ListFeedsRequest(), "feeds")

    def poll_feeds(self, urls: Iterable[str]) -> list[api.Feed]:
        """Queue an immediate poll of feeds, and return them.

        Args:
            urls: The URLs of subscribed feeds. An unknown one raises `NotFoundError`.
        """
        return list(self._intake.PollFeeds(api.PollFeedsRequest(urls=to_list(urls))).feeds)

    def delete_feeds(self, urls: Iterable[str]) -> int:
        """Unsubscribe from feeds, and return the number deleted. Their items remain.

        Args:
            urls: The feeds' URLs. Unknown ones are ignored.
        """
        return self._intake.DeleteFeeds(api.DeleteFeedsRequest(urls=to_list(urls))).deleted_count
