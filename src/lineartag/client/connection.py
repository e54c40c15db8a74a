"""The gRPC channel, authentication, pagination and error translation that all client methods share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from functools import partial
from os import PathLike
from typing import Any, Self, TypeVar, cast

import grpc
import msgspec
from google.protobuf.message import Message

from lineartag.errors import InvalidInputError, LinearTagError, UnavailableError
from lineartag.runtime.owner_key import OwnerKey
from lineartag.runtime.ports import get_local_address
from lineartag.runtime.settings import Settings, load_settings
from lineartag.v1.access_pb2_grpc import AccessServiceStub
from lineartag.v1.intake_pb2_grpc import IntakeServiceStub
from lineartag.v1.operations_pb2_grpc import OperationsServiceStub
from lineartag.v1.recommender_pb2_grpc import RecommenderServiceStub
from lineartag.v1.tagging_pb2_grpc import TaggingServiceStub
from lineartag.v1.wire import STATUS_CODES, UNLIMITED_REPLY_METADATA

Element = TypeVar("Element")
Response = TypeVar("Response")

CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # An HTTP proxy from the environment cannot reach this host's loopback interface.
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # One worker serves each connection, so clients that shared a connection would share a worker.
    ("grpc.use_local_subchannel_pool", 1),
]
_ERROR_TYPES = {code: error_type for error_type, code in STATUS_CODES.items()}
# A server that is shutting down cancels the calls that it cannot finish.
_ERROR_TYPES |= dict.fromkeys((grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED), UnavailableError)


def open_channel(address: str, settings: Settings) -> grpc.Channel:
    """Return a channel to `address`, with TLS if `settings` enable it."""
    if not settings.uses_tls:
        return grpc.insecure_channel(address, CHANNEL_OPTIONS)
    from lineartag.runtime.tls import read_ca_certificates  # Deferred, because importing ssl slows every command.

    name_override = [("grpc.ssl_target_name_override", settings.tls_name)] if settings.tls_name else []
    credentials = grpc.ssl_channel_credentials(read_ca_certificates(settings))
    return grpc.secure_channel(address, credentials, CHANNEL_OPTIONS + name_override)


def describe_connection_failure(details: str, server: str) -> str | None:
    """Return an actionable message if gRPC's `details` report a failed connection to `server`, and otherwise None."""
    if "failed to connect" not in details and "errors resolving" not in details:
        return None
    if "Peer name" in details or "Hostname Verification" in details:
        return f"The certificate of {server} is for another host name. Set tls_name to a name in the certificate."
    if "CERTIFICATE_VERIFY_FAILED" in details:
        return f"The certificate of {server} is not trusted, or has expired. Set tls_ca to its CA's certificate file."
    if "SSL_ERROR" in details:
        return f"The TLS handshake with {server} failed. Check that the server has tls_cert set."
    if "Socket closed" in details or "reset by peer" in details:
        return f"Cannot reach {server}: it closed the connection. If it uses TLS, set LINEARTAG_TLS=true."
    return f"Cannot reach {server}. Is `lineartag up` running?"


def to_list(values: Iterable[Element]) -> list[Element]:
    """Return `values` as a list. A string is one value and not its characters: "12" is not items 1 and 2."""
    return cast(list[Element], [values]) if isinstance(values, str) else list(values)


def wrap_strings(empty_message: Message, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` with each string that is passed for a repeated field wrapped in a list, at any depth.

    Field types come from the defaults in `empty_message`, because no descriptor attribute identifies a repeated field
    in every supported protobuf version: `label` was removed after `is_repeated` was added.
    """
    wrapped_fields = dict(fields)
    for name, value in fields.items():
        default = getattr(empty_message, name, None)
        if isinstance(value, str) and isinstance(default, MutableSequence):
            wrapped_fields[name] = [value]
        elif isinstance(value, Mapping) and isinstance(default, Message):
            wrapped_fields[name] = wrap_strings(default, value)
    return wrapped_fields


def iterate_rows(method: Callable[..., Any], request: Any, field: str) -> Iterator[Any]:
    """Yield the elements of the repeated `field` from every page of a paginated `method`."""
    while True:
        response = method(request)
        yield from getattr(response, field)
        if not response.next_page_token:
            return
        request.page_token = response.next_page_token


class Connection:
    """The base class of the client's mixins."""

    def __init__(
        self,
        address: str | None = None,
        *,
        key: str | None = None,
        tls: bool | None = None,
        tls_ca: str | PathLike[str] | None = None,
        timeout: float = 30.0,
    ) -> None:
        """Create a client. It connects at the first call.

        Args:
            address: The recommender's `host:port`. Defaults to the `address` setting, and then to the recommender
                that runs from the data directory.
            key: An API key's secret or a user's token. Defaults to the `key` setting, and then to the owner's key,
                which is sent only to this host's own recommenders. An empty string sends no credential.
            tls: Whether to use TLS. Defaults to the settings.
            tls_ca: A PEM file of CA certificates to trust in place of the public ones. It implies TLS.
            timeout: The deadline of each call, in seconds.
        """
        self._channel = _AuthenticatedChannel(address, key, tls, tls_ca, timeout)
        self.address = self._channel.address
        channel = cast(grpc.Channel, self._channel)
        self._stub = RecommenderServiceStub(channel)
        self._access = AccessServiceStub(channel)
        self._intake = IntakeServiceStub(channel)
        self._operations = OperationsServiceStub(channel)
        self._tagging = TaggingServiceStub(channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection."""
        self._channel.close()


class _AuthenticatedChannel:
    """The part of `grpc.Channel` that the generated stubs use. `Connection` describes the parameters."""

    def __init__(self, address: str | None, key: str | None, tls: bool | None, tls_ca: object, timeout: float) -> None:
        settings = load_settings()
        self._owner_key_path = OwnerKey.get_path()
        owner_key = OwnerKey.read(self._owner_key_path)
        default_listener = get_local_address(settings.host, settings.grpc_port)
        self.address = address or settings.address or next(iter(owner_key.get_live_listeners()), "")
        self.address = self.address or settings.get_required("address")
        self._local_address = owner_key.resolve_alias(self.address, default_listener)
        if settings.address not in (self.address, self._local_address):
            settings = load_settings(follow_stack=False)
        if tls is False:
            settings = Settings(key=settings.key)
        settings = msgspec.structs.replace(settings, tls=tls or settings.tls, tls_ca=str(tls_ca or settings.tls_ca))
        self._uses_owner_key = key is None and not settings.key
        if key is None:
            key = settings.key or owner_key.get_secret_for(self._local_address)
        if not (key.isascii() and key.strip().isprintable()):
            raise InvalidInputError("key must contain only printable ASCII characters. Copy it again.")
        self._key = key.strip()
        self._timeout = timeout
        # With TLS, the certificate identifies the server, and is verified against the name that the caller passed.
        is_local = self._uses_owner_key and not settings.uses_tls
        self._channel = open_channel(self._local_address if is_local else self.address, settings)

    def close(self) -> None:
        self._channel.close()

    def unary_unary(self, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        return partial(self._call, self._channel.unary_unary(*args, **kwargs))

    def _call(self, method: Callable[..., Response], request: object) -> Response:
        """Call `method` with the credential and the deadline, and translate its errors."""
        key = self._key
        metadata = [UNLIMITED_REPLY_METADATA]
        if key:
            metadata.append(("authorization", f"Bearer {key}"))
        try:
            return method(request, timeout=self._timeout, metadata=metadata)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAUTHENTICATED and self._uses_owner_key:
                # The recommender may have started, or replaced the owner's key, since the file was read.
                self._key = OwnerKey.read(self._owner_key_path).get_secret_for(self._local_address)
                if self._key not in ("", key):
                    return self._call(method, request)
            details = error.details() or error.code().name
            fields = _read_field_violations(error)
            if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED and fields is None:
                raise InvalidInputError(details) from error  # The request exceeds gRPC's message size limit.
            if error.code() is grpc.StatusCode.UNAVAILABLE and fields is None:
                details = describe_connection_failure(details, f"the recommender at {self.address}") or details
            raise _ERROR_TYPES.get(error.code(), LinearTagError)(details, fields) from error


def _read_field_violations(error: Any) -> dict[str, str] | None:
    """Return the violations by field path, or None for an error from gRPC itself, which has no status details."""
    from google.rpc.error_details_pb2 import BadRequest  # Deferred, so that a command that succeeds starts faster.
    from grpc_status import rpc_status

    status = rpc_status.from_call(error)
    if status is None:
        return None
    bad_request = BadRequest()
    for detail in status.details:
        detail.Unpack(bad_request)
    return {violation.field: violation.description for violation in bad_request.field_violations}
