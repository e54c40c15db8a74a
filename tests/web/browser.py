"""Chromium, and loopback servers that imitate other sites. The repaint benchmark starts its browser here too."""

import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NO_CHROMIUM = "The browser tests need Chromium on PATH. On Debian: apt-get install chromium"
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_ARGUMENTS) as browser,
    ):
        yield browser


@contextmanager
def serve_pages(pages):
    """Serves `pages`, by path, on loopback. The server has `url`, and `requested_paths`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requested_paths.append(self.path)
            self.send_response(200 if self.path in pages else 404)
            kind = "application/rss+xml" if self.path.endswith(".xml") else "text/html"
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.end_headers()
            self.wfile.write(pages.get(self.path, "").encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_article(title):
    """The title recurs, or two articles would be folded into one as near-duplicates."""
    text = (
        f"In {title} the crew of a spaceship travels to a planet, where {title} astronauts meet alien creatures. "
        f"A robot with artificial intelligence steers {title} through space toward the far side of {title} galaxy. "
        f"This is the story of {title}, and of the astronauts who never came back from orbit to Earth. "
    )
    return f'<html lang="en"><title>{title}</title><article><h1>{title}</h1><p>{text}</p></article></html>'
