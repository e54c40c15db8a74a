"""Origin checks and security headers, which stop other origins in a browser from reading or changing data."""

from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler

HEADERS = {
    # With no Trusted Types policy, the browser refuses to parse any string as markup or script.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # The files' names carry no version, so an upgrade must not leave old modules beside new ones.
    "Cache-Control": "no-cache",
}
PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Headers": "Authorization, Content-Type, X-Request-Id",
    "Access-Control-Max-Age": "600",
}
CROSS_ORIGIN_MESSAGE = "Requests from other sites are refused. Name yours in the setting web_origins, or in public_url."


class SecurityMiddleware:
    """Defence in depth: keys are not cookies, so a browser never attaches one to a forged request."""

    def __init__(self, allowed_origins: Collection[str]) -> None:
        self._allowed_origins = allowed_origins

    @web.middleware
    async def reject_cross_origin_requests(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Origin") in self._allowed_origins:
            if request.method == "OPTIONS":
                return web.Response(status=204, headers=PREFLIGHT_HEADERS)
        elif _is_cross_origin(request) and not _is_navigation(request):
            raise web.HTTPForbidden(text=CROSS_ORIGIN_MESSAGE)
        return await handler(request)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS, Vary="Origin")
        if (origin := request.headers.get("Origin", "")) in self._allowed_origins:
            response.headers["Access-Control-Allow-Origin"] = origin


def _is_cross_origin(request: web.Request) -> bool:
    """Check headers that scripts cannot set. Another port of localhost is "same-site", and also counts."""
    if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
        return True
    return "Origin" in request.headers and request.headers["Origin"].partition("://")[2] != request.host


def _is_navigation(request: web.Request) -> bool:
    """Return True for a top-level GET, which is safe because opening a page changes nothing."""
    return request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
