"""The crawler's HTTP client, which connects only to permitted addresses and limits each response's size and time."""

import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from importlib.metadata import version

import aiohttp
from yarl import URL

from lineartag.crawling.addresses import PrivateHosts, is_public_address
from lineartag.crawling.content import clean_line
from lineartag.crawling.outcomes import DAY, CrawlError, CrawlState, Redirect, Response
from lineartag.crawling.urls import normalize_request_url, resolve_link

AGENT_NAME = "LinearTag"
REQUEST_TIMEOUT_SECONDS = 30
CONNECT_TIMEOUT_SECONDS = 10
# Content-Security-Policy is often longer than aiohttp's default of 8 KB.
MAX_HEADER_BYTES = 64_000
_HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; {AGENT_NAME}/{version('lineartag')})",
    "Accept": "text/html, application/xhtml+xml, application/xml;q=0.9, */*;q=0.8",
}
_PERMANENT_REDIRECTS = (301, 308)
_TEMPORARY_REDIRECTS = (302, 303, 307)
_TRANSIENT_CLIENT_ERRORS = (408, 425, 429)


class _NotPublicError(OSError):
    pass


class HttpClient:
    """A client that ignores proxy environment variables, stores no cookies and follows no redirects."""

    def __init__(self, private_hosts: PrivateHosts) -> None:
        self._private_hosts = private_hosts
        self._private_session = _create_session(None)
        self._public_session = _create_session(_create_public_socket)

    async def aclose(self) -> None:
        await self._private_session.close()
        await self._public_session.close()

    async def get(self, url: str, headers: Mapping[str, str], max_bytes: int) -> Response | Redirect:
        """Send a GET request, and stop reading once the body exceeds `max_bytes`. Raise CrawlError if it fails."""
        session = self._private_session if url in self._private_hosts else self._public_session
        target = URL(url, encoded=True)
        try:
            async with session.get(target, headers=headers, allow_redirects=False) as response:
                if response.status in _PERMANENT_REDIRECTS + _TEMPORARY_REDIRECTS:
                    location = resolve_link(url, response.headers.get("Location", ""), normalize_request_url)
                    if not location:
                        raise CrawlError("The redirect's target is not an http or https URL.")
                    return Redirect(location, is_temporary=response.status in _TEMPORARY_REDIRECTS)
                body = bytearray()
                # aiohttp decompresses while reading, so the limit applies to the decompressed size.
                if response.status // 100 == 2:
                    async for chunk in response.content.iter_any():
                        body += chunk
                        if len(body) > max_bytes:
                            break
                return Response(response.status, response.headers, bytes(body))
        except (aiohttp.ClientError, OSError) as error:
            raise _translate_error(error, target) from None


def build_status_error(response: Response) -> CrawlError:
    """Return the error for an unsuccessful status. Its state says whether the failure is transient."""
    status = response.status
    phrase = HTTPStatus(status).phrase if status in list(HTTPStatus) else ""
    reason = f"The server answered {status} {phrase}".rstrip() + "."
    if status >= 500 or status in _TRANSIENT_CLIENT_ERRORS:
        return CrawlError(reason, CrawlState.RETRYING, _parse_retry_after(response.headers.get("Retry-After", "")))
    return CrawlError(reason, CrawlState.GONE if status in (404, 410) else CrawlState.FAILED)


def _parse_retry_after(value: str) -> float:
    with suppress(ValueError, OverflowError):
        seconds = int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
        return min(max(seconds, 0), DAY)
    return 0


def _create_session(socket_factory: aiohttp.SocketFactoryType | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=socket_factory, ttl_dns_cache=60),
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS, sock_connect=CONNECT_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=_HEADERS,
        max_field_size=MAX_HEADER_BYTES,
    )


def _create_public_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Check the resolved address that the connection will use, so that DNS rebinding cannot bypass the check."""
    family, socket_type, protocol, _, (host, *_) = address
    if not is_public_address(str(host)):
        raise _NotPublicError
    return socket.socket(family, socket_type, protocol)


def _translate_error(error: Exception, url: URL) -> CrawlError:
    host = url.host_port_subcomponent
    match error:
        case aiohttp.ClientConnectorCertificateError():
            problem = getattr(error.certificate_error, "verify_message", "it does not match")
            return CrawlError(f"The certificate of {host} is not trusted: {problem.rstrip('.')}.")
        case aiohttp.ClientConnectorError(os_error=_NotPublicError()):
            reason = f"{host} is not a public address. To crawl it, list it in the setting private_hosts."
            return CrawlError(reason, CrawlState.REFUSED)
        case aiohttp.ClientSSLError():
            reason = f"The TLS handshake with {host} failed. It may support only http."
        case aiohttp.ClientConnectorDNSError():
            reason = f"The host name {url.host} was not found."
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            reason = f"No connection could be made to {host}."
        case TimeoutError():
            reason = f"{host} took more than {REQUEST_TIMEOUT_SECONDS} seconds to respond."
        case _:
            reason = f"The response from {host} was cut off or malformed: {clean_line(str(error), 100) or 'no detail'}."
    return CrawlError(reason, CrawlState.RETRYING)
