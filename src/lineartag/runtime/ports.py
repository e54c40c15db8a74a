"""Port selection and address formatting for the servers on this host."""

import socket
from collections.abc import Callable, Collection
from contextlib import closing

import msgspec

from lineartag.errors import LinearTagError
from lineartag.runtime.settings import Settings

LOOPBACK = "127.0.0.1"
_PORT_IN_USE_MESSAGE = "Port {port} is in use. Set LINEARTAG_{name}_PORT to another port, or to 0 for any free port."
_HEALTH_TIMEOUT_SECONDS = 3


def choose_ports(settings: Settings, log: Callable[[str], None]) -> Settings:
    """Return `settings` with `grpc_port`, `web_port` and `address` resolved to free ports.

    Many programs use the default web port, so it falls back to any free port, which is reported to `log`. Any other
    port that is in use raises LinearTagError.
    """
    host = settings.host
    if not find_free_port(0, host):
        raise LinearTagError(f"host must be an address of this machine, got {host}")
    grpc_port = find_free_port(settings.grpc_port, host)
    if not grpc_port:
        raise LinearTagError(_PORT_IN_USE_MESSAGE.format(port=settings.grpc_port, name="GRPC"))
    web_port = find_free_port(settings.web_port, host, reserved_ports=[grpc_port])
    if not web_port:
        if settings.web_port != Settings().web_port or settings.public_url:
            raise LinearTagError(_PORT_IN_USE_MESSAGE.format(port=settings.web_port, name="WEB"))
        web_port = find_free_port(0, host, reserved_ports=[grpc_port])
        log(f"Port {settings.web_port} is in use, so the web page uses {web_port}")
    address = get_local_address(host, grpc_port)
    return msgspec.structs.replace(settings, grpc_port=grpc_port, web_port=web_port, address=address)


def open_listening_socket(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def find_free_port(port: int, host: str = LOOPBACK, *, reserved_ports: Collection[int] = ()) -> int:
    """Return `port` if it is free on `host`, and otherwise 0. If `port` is 0, return any free port.

    `reserved_ports` count as in use. They have been chosen for servers that are not listening yet.
    """
    try:
        with open_listening_socket(host, port) as server:
            bound_port: int = server.getsockname()[1]
            if bound_port not in reserved_ports:
                return bound_port
            # This socket is still bound, so the kernel picks another port.
            return 0 if port else find_free_port(0, host, reserved_ports=reserved_ports)
    except OSError:
        return 0


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def get_local_address(host: str, port: int) -> str:
    """Return the address at which this machine reaches a server that is bound to `host`, which may be a wildcard."""
    return format_address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port)


def get_web_url(settings: Settings) -> str:
    """Return the web page's origin, with no trailing slash."""
    scheme = "https" if settings.tls_cert else "http"
    return settings.public_url.removesuffix("/") or f"{scheme}://{get_local_address(settings.host, settings.web_port)}"


def is_web_healthy(settings: Settings) -> bool:
    """Request the web service's health endpoint. That service has no access to Redis, and so has no heartbeat."""
    import ssl  # Deferred, because every client imports this module and these two imports are slow.
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    address = get_local_address(settings.host, settings.web_port)
    if settings.tls_cert:
        # The certificate is for the public host name, and this request contains nothing confidential.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        connection: HTTPConnection = HTTPSConnection(address, timeout=_HEALTH_TIMEOUT_SECONDS, context=context)
    else:
        connection = HTTPConnection(address, timeout=_HEALTH_TIMEOUT_SECONDS)
    try:
        with closing(connection):
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
