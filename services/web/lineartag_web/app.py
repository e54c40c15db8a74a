"""The routes: two pages, their files, and the JSON gateway."""

from functools import partial
from pathlib import Path

from aiohttp import web

from lineartag.runtime.settings import Settings
from lineartag_web.error_responses import convert_errors
from lineartag_web.gateway import Gateway
from lineartag_web.security import SecurityMiddleware

STATIC = Path(__file__).parent / "static"
PAGES = {"/": "user.html", "/operator": "operator.html"}


def create_app(settings: Settings) -> web.Application:
    gateway = Gateway(settings)
    security = SecurityMiddleware(settings.frontend_origins)
    app = web.Application(middlewares=[convert_errors, security.reject_cross_origin_requests])
    app.on_response_prepare.append(security.add_headers)
    app.on_cleanup.append(gateway.close)
    for path, name in PAGES.items():
        app.router.add_get(path, partial(_serve_page, name))
    app.router.add_get("/health", _report_health)
    app.router.add_static("/static", STATIC)
    app.router.add_routes(gateway.build_routes())
    return app


async def _serve_page(name: str, request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / name)


async def _report_health(request: web.Request) -> web.Response:
    """Report on this process alone. While the recommender is down, the pages are served and show the outage."""
    return web.Response(text="ok\n")
