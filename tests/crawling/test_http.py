"""Single fetches from a loopback server."""

import asyncio
import socket
from contextlib import aclosing, closing
from email.utils import formatdate
from time import time
from types import SimpleNamespace

import pytest

from crawling.websites import Website
from lineartag.crawling.addresses import PrivateHosts
from lineartag.crawling.outcomes import CrawlState
from lineartag.storage.crawls.crawl_queue import Priority, Validators
from lineartag_tagger.crawler import http
from lineartag_tagger.crawler.fetcher import Fetcher


@pytest.fixture
def website():
    with closing(Website()) as website:
        yield website


def fetch_url(url):
    async def fetch():
        task = SimpleNamespace(target_url=url, priority=Priority.INTERACTIVE, validators=Validators(), is_feed=False)
        async with aclosing(http.HttpClient(PrivateHosts("127.0.0.1"))) as client:
            return await Fetcher(client).fetch(task)

    return asyncio.run(fetch())


def test_default_delay_applies_and_proxy_variables_are_ignored(website, monkeypatch):
    proxy = Website()
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy.origin)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    del website.routes["/robots.txt"]
    outcome, delay_seconds = fetch_url(website.add_route("/", "Hello"))
    proxy.close()
    assert (outcome.body, delay_seconds, proxy.requests) == (b"Hello", 1, [])


def test_failing_robots_txt_blocks_the_fetch(website):
    website.add_route("/robots.txt", (503, {"Retry-After": formatdate(time() + 600, usegmt=True)}, ""))
    outcome, delay_seconds = fetch_url(website.add_route("/", "Hello"))
    assert (outcome.state, website.get_statuses("/")) == (CrawlState.RETRYING, [])
    assert 590 < delay_seconds <= 600


def test_unresponsive_server_times_out(monkeypatch):
    monkeypatch.setattr(http, "REQUEST_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        outcome, _ = fetch_url(f"http://127.0.0.1:{server.getsockname()[1]}/")
    assert (outcome.state, "took more than" in str(outcome)) == (CrawlState.RETRYING, True)


def test_truncated_response_is_retried(website):
    outcome, _ = fetch_url(website.add_route("/", (200, {"Content-Length": "100"}, "Half")))
    assert (outcome.state, "cut off" in str(outcome)) == (CrawlState.RETRYING, True)
