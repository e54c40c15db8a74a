"""The connection to Redis: a server behind an endpoint that can fail over, or a cluster."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.exceptions import ClusterError, MasterDownError, NoPermissionError, RedisClusterException
from redis.retry import Retry

from lineartag.errors import MALFORMED_URL_MESSAGE, InvalidInputError, LinearTagError, UnavailableError, quote
from lineartag.storage.backends.postgres import iter_chunks
from lineartag.storage.backends.redis_identity import ServerIdentity, identify_server

# For each of a command's two attempts.
SOCKET_TIMEOUT_SECONDS = 3
# How often a new connection checks which server the URL leads to.
ENDPOINT_CHECK_SECONDS = 3
# A full disk, a long script, too few replicas, and errors that Redis 6 wraps when a script causes them.
_TRANSIENT_ERROR_CODES = re.compile(r"\b(MISCONF|BUSY|NOREPLICAS|OOM|READONLY) ")
_WRONG_MODE_MESSAGE = "Set redis_cluster if redis_url is a cluster's, and only then. The broker cannot be a cluster."
_OUTAGE_ERRORS = (
    *(redis.ConnectionError, redis.TimeoutError, redis.OutOfMemoryError, redis.ReadOnlyError, NoPermissionError),
    *(ClusterError, RedisClusterException),
)
# After one of these, the other open connections are probably dropped too, or lead to the same demoted server.
_STALE_CONNECTION_ERRORS = (redis.TimeoutError, redis.ReadOnlyError, MasterDownError)
_RETRIED_ERRORS = (redis.ConnectionError, *_STALE_CONNECTION_ERRORS)


class MemoryUsage(NamedTuple):
    used_bytes: int
    max_bytes: int  # 0 if there is no limit.
    eviction_policy: str


class _ReconnectingRetry(Retry):
    """Retries a command once on a new connection, and passes each error to `on_error`."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        super().__init__(NoBackoff(), 1, supported_errors=_RETRIED_ERRORS)
        self._on_error = on_error

    def __deepcopy__(self, memo: object) -> Self:
        """redis-py copies the policy for each connection, which would copy the owner of `on_error`."""
        return self

    def call_with_retry(self, do: Callable[[], Any], fail: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        def handle_failure(error: Exception, *details: Any) -> None:
            self._on_error(error)
            fail(error, *details)

        return super().call_with_retry(do, handle_failure, *arguments, **options)


class Redis:
    """The Redis client of one deployment. An outage raises UnavailableError."""

    shard_count = 0  # The number of hash tags over which a cluster spreads the users.

    def __init__(self, url: str, site_id: str) -> None:
        # Keys carry the database's id, so that two deployments, or one before and after a restore, can share a server.
        self.prefix = f"lineartag:{site_id}:"
        # For the keys that must be on one node of a cluster, so that they are lost together or not at all.
        self.common_prefix = self.prefix
        self._url = _normalize_tls_options(url)
        self._run_id = b""
        self._idle_connections: deque[Any] = deque()
        self._next_endpoint_check = time.monotonic() + ENDPOINT_CHECK_SECONDS
        # A write that changes nothing, and that a replica refuses.
        self._role_check: Any = ("DEL", self.prefix + "absent")
        self._options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_keepalive": True,
            "max_connections": 1_000,  # Each thread may have two, and the threads are bounded.
            "redis_connect_func": self._on_connect,
        }
        try:
            retry = _ReconnectingRetry(self._handle_error)
            # redis-py types every reply as a union of all replies.
            self._client: Any = redis.Redis.from_url(self._url, retry=retry, **self._options)
        except ValueError:
            raise InvalidInputError(MALFORMED_URL_MESSAGE.format("Redis")) from None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Yield the redis-py client, and translate the block's errors."""
        if time.monotonic() > self._next_endpoint_check:
            self._start_endpoint_check()
        with _translate_errors():
            yield self._get_client()

    def run_command(self, *command: object) -> Any:
        """Return redis-py's parsed reply to one command."""
        with self.client() as client:
            return client.execute_command(*command)

    def run_script(self, script: str, keys: Sequence[str], *arguments: object) -> Any:
        """Return the result of the Lua `script`, whose KEYS are `keys` and whose ARGV are `arguments`."""
        return self.run_command("EVAL", script, len(keys), *keys, *arguments)

    def execute_commands(self, *commands: Any) -> list[Any]:
        """Return the raw replies of a primary, in one round trip. The commands may run twice.

        A pipeline object and the pool's checks would cost a Recommend call more time than Redis does.
        """
        packed = [b"".join(map(hiredis.pack_command, (*commands, self._role_check)))]
        with self.client() as client:
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                connection = client.connection_pool.get_connection()
            try:
                return _send_and_receive(connection, packed, len(commands))
            except _RETRIED_ERRORS as error:
                self._handle_error(error)
                return _send_and_receive(connection, packed, len(commands))
            finally:
                self._idle_connections.append(connection)

    def get_run_id(self, key: str) -> bytes:
        """Return the run id of the last server seen for `key`. It changes at a restart, which can lose writes."""
        return self._run_id

    def ping(self) -> None:
        """Ping each primary on a new connection, which also refreshes the result of `get_run_id`."""
        with _translate_errors():
            self._get_client()
            for server in self._list_primaries():
                pool = server.connection_pool
                connection = pool.connection_class(**pool.connection_kwargs)
                try:
                    connection.send_command("PING")
                    connection.read_response()
                finally:
                    connection.disconnect()

    def check_writable(self) -> None:
        """Raise UnavailableError with the server's reason if a primary refuses writes."""
        keys = [f"{self.prefix}write-check:{{{shard}}}" for shard in range(self.shard_count or 1)]
        self.execute_commands(*(("SET", key, "", "PX", 1) for key in keys))

    def read_time(self) -> float:
        """Return the Unix time on the server's clock, which unlike a host's is the same for all processes."""
        seconds, microseconds = self.run_script("return redis.call('TIME')", [self.common_prefix])
        return int(seconds) + int(microseconds) / 1e6

    def read_memory_usage(self) -> list[MemoryUsage]:
        """Return the memory usage of each primary that reports it through INFO."""
        infos = []
        with self.client(), suppress(redis.ResponseError):
            infos = [server.info("memory") for server in self._list_primaries()]
        return [
            MemoryUsage(info["used_memory"], info.get("maxmemory", 0), info.get("maxmemory_policy", "noeviction"))
            for info in infos
            if "used_memory" in info
        ]

    def delete_keys(self, key_prefix: str = "") -> None:
        """Delete the keys whose names start with `self.prefix` followed by `key_prefix`."""
        with self.client() as client:
            keys = list(client.scan_iter(match=f"{self.prefix}{key_prefix}*", count=5_000))
        for chunk in iter_chunks(keys, 5_000):
            self.execute_commands(*(("UNLINK", key) for key in chunk))

    def close(self) -> None:
        self._client.close()

    def _get_client(self) -> Any:
        return self._client

    def _list_primaries(self) -> list[Any]:
        return [self._client]

    def _start_endpoint_check(self) -> None:
        """Ping in a thread, as open connections miss a moved endpoint if their server still acts as a primary."""

        def check_endpoint() -> None:
            with suppress(LinearTagError, redis.RedisError):  # The callers' own commands report an outage.
                self.ping()

        self._next_endpoint_check = time.monotonic() + ENDPOINT_CHECK_SECONDS
        with suppress(RuntimeError):  # The interpreter is shutting down.
            threading.Thread(target=check_endpoint, name="redis-endpoint-check", daemon=True).start()

    def _handle_error(self, error: Exception) -> None:
        if isinstance(error, _STALE_CONNECTION_ERRORS):
            self._reset_connections()

    def _reset_connections(self) -> None:
        """Close the idle connections, and have those in use reconnect after their current command."""
        pool = self._client.connection_pool
        pool.update_active_connections_for_reconnect()
        pool.disconnect(inuse_connections=False)

    def _on_connect(self, connection: Any) -> None:
        try:
            connection.on_connect()
            identity = identify_server(connection)
            if identity.is_cluster != bool(self.shard_count):
                raise InvalidInputError(_WRONG_MODE_MESSAGE)
            self._record_identity(connection, identity)
        except BaseException:
            connection.disconnect()  # An unidentified server must not answer the next command.
            raise

    def _record_identity(self, connection: Any, identity: ServerIdentity) -> None:
        if identity.is_replica:
            raise redis.ConnectionError("the URL leads to a read-only replica, and must lead to the primary")
        previous_run_id = self._run_id
        self._run_id = identity.run_id
        if previous_run_id not in (b"", identity.run_id):
            self._reset_connections()


class ClusterRedis(Redis):
    """The client of a deployment whose Redis is a cluster."""

    shard_count = 64

    def __init__(self, url: str, site_id: str) -> None:
        super().__init__(url, site_id)
        self.common_prefix = self.prefix + "{site}"
        self._connect_lock = threading.Lock()
        self._run_ids: dict[str, bytes] = {}

    def execute_commands(self, *commands: Any) -> list[Any]:
        """Return the replies. Commands for one node run in order, and the last command runs after all the others."""
        with self.client() as client:
            replies = []
            for group in filter(None, (commands[:-1], commands[-1:])):
                pipeline = client.pipeline(transaction=False)
                for command in group:
                    pipeline.execute_command(*command)
                replies += pipeline.execute()
            return replies

    def get_run_id(self, key: str) -> bytes:
        with self.client() as client:
            return self._run_ids.get(client.get_node_from_key(key).name, b"")

    def _get_client(self) -> Any:
        """Return the client, which is created lazily because that fails during an outage."""
        with self._connect_lock:
            if not isinstance(self._client, RedisCluster):
                self._client.ping()  # Detects a wrong redis_cluster, which RedisCluster would report as an outage.
                self._client.close()
                self._client = RedisCluster.from_url(self._url, retry=Retry(NoBackoff(), 1), **self._options)
        return self._client

    def _list_primaries(self) -> list[Any]:
        return [self._client.get_redis_connection(node) for node in self._client.get_primaries()]

    def _record_identity(self, connection: Any, identity: ServerIdentity) -> None:
        """Record the node's run id. Replicas need no check, because a demoted node redirects its clients."""
        self._run_ids[f"{connection.host}:{connection.port}"] = identity.run_id


def _normalize_tls_options(url: str) -> str:
    """Return `url` with Celery's spelling of ssl_cert_reqs, such as CERT_REQUIRED, replaced by redis-py's."""

    def normalize_value(match: re.Match[str]) -> str:
        value = match[1].lower().removeprefix("ssl.").removeprefix("cert_")
        if value not in ("required", "optional", "none"):
            raise InvalidInputError(f"ssl_cert_reqs must be required, optional or none, got {quote(match[1])}")
        return f"ssl_cert_reqs={value}"

    return re.sub(r"(?<=[?&])ssl_cert_reqs=([^&#]+)", normalize_value, url)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (*_OUTAGE_ERRORS, redis.ResponseError) as error:
        if isinstance(error, _OUTAGE_ERRORS) or _TRANSIENT_ERROR_CODES.search(str(error)):
            raise UnavailableError(f"Redis is unavailable: {error}") from error
        raise


def _send_and_receive(connection: Any, packed: list[bytes], reply_count: int) -> list[Any]:
    """Return the first `reply_count` replies. One more follows, which is that of the role check."""
    try:
        if connection.should_reconnect():
            connection.disconnect()
        connection.send_packed_command(packed, check_health=False)
        replies = [connection.read_response() for _ in range(reply_count)]
        try:
            connection.read_response()
        except redis.ResponseError as error:  # A primary with a full disk refuses it too, but its data is current.
            if isinstance(error, _STALE_CONNECTION_ERRORS):
                raise
        return replies
    except BaseException:
        connection.disconnect()  # Unread replies must not reach the next caller.
        raise
