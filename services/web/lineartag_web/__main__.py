"""python -m lineartag_web"""

import logging
import sys

from aiohttp import web
from aiohttp.http import HttpProcessingError

from lineartag.errors import LinearTagError
from lineartag.runtime.logs import configure_logging, log
from lineartag.runtime.ports import format_address
from lineartag.runtime.settings import load_settings
from lineartag.runtime.tls import create_server_context
from lineartag_web.app import create_app

DRAIN_SECONDS = 3


def serve() -> None:
    settings = load_settings()
    listen_address = format_address(settings.host, settings.web_port)
    configure_logging(settings.log_format)
    # aiohttp logs an unparsable request verbatim, which could include a key.
    logging.getLogger("aiohttp.server").addFilter(lambda record: not _is_bad_request(record))
    try:
        web.run_app(
            create_app(settings),
            host=settings.host,
            port=settings.web_port,
            ssl_context=create_server_context(settings),
            access_log=None,
            auto_decompress=False,  # aiohttp would decompress even the rest of a body that has been refused.
            shutdown_timeout=DRAIN_SECONDS,
            print=lambda _: log.info("Listening on %s", listen_address),
        )
    except OSError:
        raise LinearTagError(f"Cannot listen on {listen_address}. Is the port taken?") from None


def _is_bad_request(record: logging.LogRecord) -> bool:
    return bool(record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


if __name__ == "__main__":
    configure_logging("text")
    try:
        serve()
    except LinearTagError as error:
        log.error("%s", error)
        sys.exit(1)
