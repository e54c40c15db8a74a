"""Loopback web servers for the crawler's tests, and generators of their pages and feeds."""

import hashlib
import random
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

WORDS = """
    the of and to in that with for from because when after before under between their which would could never always
    river market window garden letter winter morning teacher village bridge story music paper stone light water
    table friend engine harbour kitchen mountain question answer people children walked opened carried watched
    """.split()  # noqa: SIM905


class Request(NamedTuple):
    path: str
    time: float
    status: int


class Website:
    """A server. `routes` maps a path to a body, to (status, headers, body), or to a function that returns either."""

    def __init__(self, host="127.0.0.1"):
        self.routes = {"/robots.txt": "User-agent: *\nCrawl-delay: 0"}
        self.requests = []
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                arrival_time = time.monotonic()
                route = site.routes.get(self.path, (404, {}, ""))
                route = route() if callable(route) else route
                status, headers, body = route if isinstance(route, tuple) else (200, {}, route)
                body = body.encode() if isinstance(body, str) else body
                etag = f'"{hashlib.sha256(body).hexdigest()}"'
                if status == 200 and self.headers["If-None-Match"] == etag:
                    status = 304
                    body = b""
                site.requests.append(Request(self.path, arrival_time, status))
                self.send_response(status)
                for name, value in ({"Content-Type": "text/html", "ETag": etag} | headers).items():
                    self.send_header(name, value)
                with suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler)
        self.port = self._server.server_port
        self.origin = f"http://{host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def add_route(self, path, route):
        """Serve `route` at `path`, replacing any earlier route, and return its URL."""
        self.routes[path] = route
        return self.origin + path

    def get_statuses(self, path):
        return [request.status for request in self.requests if request.path == path]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def make_text(seed, sentence_count=20):
    choose = random.Random(seed).choices
    return " ".join(" ".join(choose(WORDS, k=12)).capitalize() + "." for _ in range(sentence_count))


def make_article(title, text=None, head=""):
    return f"""<!doctype html><html><head><title>{title}</title>{head}</head><body>
        <nav><a href="/">Front page</a> <a href="/about">About us</a></nav>
        <article><h1>{title}</h1><p>{text or make_text(title)}</p></article>
        <footer>All rights reserved</footer></body></html>"""


def make_canonical_link(url):
    return f'<link rel="canonical" href="{url}">'


def make_redirect(url, status=301):
    return status, {"Location": url}, ""


def make_rss(*items):
    entries = "".join(f"<item>{item}</item>" for item in items)
    return f'<?xml version="1.0"?><rss version="2.0"><channel><title>The Daily</title>{entries}</channel></rss>'


def make_sitemap(*urls, root="urlset", element="url"):
    entries = "".join(f"<{element}><loc>{url}</loc></{element}>" for url in urls)
    return f'<?xml version="1.0"?><{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'
