"""The identity of a Redis server process, which reveals a restart or a failover. Either can lose writes."""

import hashlib
import random
import re
from typing import Any, NamedTuple

from redis import ResponseError

from lineartag.errors import InvalidInputError

# Without a run id, a process is identified by which of these scripts are in its script cache. Since Redis 7 that cache
# is neither persisted nor replicated. Unlike a key, it needs no write access, and each node of a cluster has its own.
_MARKER_SCRIPTS = [f"return 'lineartag marker {index}'" for index in range(256)]
_MARKER_DIGESTS = [hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest() for script in _MARKER_SCRIPTS]
# Two servers get the same markers with a probability of 1 in 8.8e9.
_LOADED_MARKER_COUNT = 5
_MIN_VERSION_FOR_MARKERS = 7


class ServerIdentity(NamedTuple):
    run_id: bytes
    is_cluster: bool
    is_replica: bool


def identify_server(connection: Any) -> ServerIdentity:
    """Return the identity of the server behind a redis-py `connection`. It needs no command in ACL @dangerous."""
    hello_reply = _execute_if_permitted(connection, "HELLO", 2) or []
    properties = dict(zip(hello_reply[::2], hello_reply[1::2], strict=True))
    info = _execute_if_permitted(connection, "INFO", "server") or b""
    match = re.search(rb"^run_id:(\S+)", info, re.MULTILINE)
    return ServerIdentity(
        run_id=match[1] if match else _read_marker_id(connection, properties.get(b"version", b"").decode()),
        is_cluster=properties.get(b"mode") == b"cluster",
        is_replica=properties.get(b"role") == b"replica",
    )


def _read_marker_id(connection: Any, version: str) -> bytes:
    """Return a hash of the loaded markers. Clients that mark a new server concurrently agree after reconnecting."""
    if version and int(version.partition(".")[0]) < _MIN_VERSION_FOR_MARKERS:
        raise InvalidInputError(
            f"Redis {version} gives no run_id, so a restart cannot be detected. Permit INFO, or use Redis 7 or later."
        )
    while not any(is_loaded := _execute(connection, "SCRIPT", "EXISTS", *_MARKER_DIGESTS)):
        for script in random.SystemRandom().sample(_MARKER_SCRIPTS, _LOADED_MARKER_COUNT):
            _execute(connection, "SCRIPT", "LOAD", script)
    return hashlib.blake2b(bytes(is_loaded), digest_size=20).hexdigest().encode()


def _execute_if_permitted(connection: Any, *command: object) -> Any:
    try:
        return _execute(connection, *command)
    except ResponseError as error:
        if str(error).startswith("BUSY "):
            raise
        return None


def _execute(connection: Any, *command: object) -> Any:
    connection.send_command(*command, check_health=False)
    return connection.read_response()
