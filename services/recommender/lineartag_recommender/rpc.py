"""The `rpc` decorator, and the dispatch of a call: authorisation, parsing, the handler, and errors as statuses."""

import itertools
import pkgutil
import time
from collections.abc import Callable, Iterator
from enum import Enum, auto
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, get_type_hints

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from lineartag import errors
from lineartag.application.snapshot_loader import SnapshotLoader
from lineartag.ranking.catalogue.items import Catalogue
from lineartag.runtime.credentials import Scope
from lineartag.runtime.logs import log
from lineartag.storage.store import Store
from lineartag.storage.users.queries import follow_aliases
from lineartag.v1 import wire
from lineartag_recommender.access.authenticator import Authenticator, current_caller
from lineartag_recommender.access.policy import AccessPolicy, TokenAccess, redact_hidden_items
from lineartag_recommender.reply_size import ReplyLimiter, WriteReplyTooLargeError
from lineartag_recommender.telemetry import Call, get_header, instrument_call
from lineartag_recommender.thread_pools import LoadSheddingExecutor, reject_if_overloaded

HANDLERS_PACKAGE = "lineartag_recommender.handlers"
# The message is sent twice, once percent-encoded, and gRPC may drop a status whose metadata exceeds 8 KB in total.
MAX_STATUS_MESSAGE_BYTES = 1_000
MAX_VIOLATION_BYTES = 150
STALE_CATALOGUE_MESSAGE = (
    "It may be new: the recommender has not loaded the latest items and tags. Try again in a moment."
)
_STATUS_CODES = wire.STATUS_CODES | {WriteReplyTooLargeError: grpc.StatusCode.OUT_OF_RANGE}


class Pool(Enum):
    """The thread pools. They are separate so that calls that block in one cannot starve the others."""

    DEFAULT = auto()
    # For methods that never query Postgres, so that they are served while it is slow or unavailable.
    IN_MEMORY = auto()
    # For methods that take the catalogue lock. While they wait for it, they hold at most half of the connections.
    CATALOGUE_WRITE = auto()


class ServiceContext(NamedTuple):
    """The dependencies that every handler receives."""

    store: Store
    snapshot_loader: SnapshotLoader

    def read_catalogue(self) -> Catalogue:
        """Return the in-memory catalogue of the current snapshot."""
        return self.snapshot_loader.read_context().snapshot.catalogue


Handler = Callable[[ServiceContext, Any], Message | bytes | None]
HandlerT = TypeVar("HandlerT", bound=Handler)


class Endpoint(NamedTuple):
    handler: Handler
    policy: AccessPolicy
    pool: Pool


_endpoints: dict[str, Endpoint] = {}  # By the full name of the request type.


def rpc(
    scope: Scope,
    tokens: TokenAccess = TokenAccess.NONE,
    pool: Pool = Pool.DEFAULT,
    *,
    always_needs_key: bool = False,
    token_follows_aliases: bool = False,
) -> Callable[[HandlerT], HandlerT]:
    """Register a function as the handler of the method whose request type annotates its `request` parameter.

    A handler returns the reply message, its serialised bytes, or None if the reply has no fields.

    Args:
        scope: The lowest scope that may call the method.
        tokens: Which user tokens may call it.
        pool: The thread pool that runs it.
        always_needs_key: Reject anonymous callers even with `require_keys=false`.
        token_follows_aliases: After MergeUsers, apply a call with the visitor's token to the account. This is only for
            methods that add feedback, since that token must not read or edit the account.
    """

    def register_handler(handler: HandlerT) -> HandlerT:
        request_name = get_type_hints(handler)["request"].DESCRIPTOR.full_name
        if request_name in _endpoints:
            raise RuntimeError(f"{handler.__name__} is a second handler for {request_name}")
        policy = AccessPolicy(scope, tokens, always_needs_key, token_follows_aliases)
        _endpoints[request_name] = Endpoint(handler, policy, pool)
        return handler

    return register_handler


def load_endpoints() -> dict[MethodDescriptor, Endpoint]:
    """Import every handler module, and return each method's endpoint. Raise RuntimeError if a method has none."""
    for module in pkgutil.iter_modules(import_module(HANDLERS_PACKAGE).__path__):
        import_module(f"{HANDLERS_PACKAGE}.{module.name}")
    methods = [method for service in wire.list_services() for method in service.methods]
    missing_names = [method.name for method in methods if method.input_type.full_name not in _endpoints]
    if missing_names:
        raise RuntimeError(f"No handler is decorated with @rpc(scope, ...) for {', '.join(missing_names)}")
    return {method: _endpoints[method.input_type.full_name] for method in methods}


def add_services(server: grpc.Server, service: ServiceContext, authenticator: Authenticator) -> None:
    """Add every method of the API to `server`."""
    executors = {
        Pool.DEFAULT: LoadSheddingExecutor(),
        Pool.IN_MEMORY: LoadSheddingExecutor(),
        Pool.CATALOGUE_WRITE: LoadSheddingExecutor(max(1, service.store.database.pool_size // 2)),
    }
    for method, endpoint in load_endpoints().items():
        call: Any = instrument_call(method.name, _build_call(service, authenticator, method, endpoint))
        call.experimental_thread_pool = executors[endpoint.pool]
        # The same on the wire as a unary method, but a caller can be rejected before their request has arrived.
        method_handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(call)
        server.add_registered_method_handlers(method.containing_service.full_name, {method.name: method_handler})


def _build_call(
    service: ServiceContext, authenticator: Authenticator, method: MethodDescriptor, endpoint: Endpoint
) -> Call:
    handler, policy, _ = endpoint
    request_type = GetMessageClass(method.input_type)
    is_get_caller = method.name == "GetCaller"
    limiter = ReplyLimiter(method, is_write=policy.scope > Scope.READ and not method.name.startswith(("Get", "List")))

    def run_handler(request: Message) -> bytes:
        reply = handler(service, request)
        if reply is None or isinstance(reply, bytes):
            return reply or b""
        if current_caller.get().user is not None:
            redact_hidden_items(reply)
        return reply.SerializeToString()

    def serve_call(request_stream: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        start_time = time.monotonic()
        try:
            reject_if_overloaded()
            is_precheck = is_get_caller and wire.PRECHECK_METADATA in context.invocation_metadata()
            caller = authenticator.authenticate(get_header(context, "authorization"), is_precheck=is_precheck)
            policy.authorize(caller)
            current_caller.set(caller)
            follow_aliases.set(caller.user is None or policy.token_follows_aliases)
            try:
                payload = next(request_stream)
                if caller.user is not None and len(payload) > wire.MAX_TOKEN_REQUEST_BYTES:
                    raise errors.InvalidInputError(wire.TOKEN_REQUEST_TOO_LARGE)
                request = request_type.FromString(payload)
            except (DecodeError, StopIteration):
                raise errors.InvalidInputError(f"The request is not a {method.input_type.name}") from None
            if caller.user is not None:
                policy.restrict_to_user(request, caller.user)
            return limiter.run_handler(run_handler, request, context)
        except errors.LinearTagError as error:
            # An id that is missing from a stale catalogue may have been written since.
            if isinstance(error, errors.NotFoundError) and service.snapshot_loader.last_stale_read_time >= start_time:
                error = errors.UnavailableError(f"{error}. {STALE_CATALOGUE_MESSAGE}")
            context.abort_with_status(build_status(error))
        except grpc.RpcError:  # The client disconnected before its request had arrived.
            raise
        except Exception:
            log.exception("%s failed", handler.__name__)
            context.abort(grpc.StatusCode.INTERNAL, "The recommender failed. Its log has the cause.")

    return serve_call


def build_status(error: errors.LinearTagError) -> grpc.Status:
    """Convert `error` to a status, with its field violations as `google.rpc.BadRequest` details."""
    code = _STATUS_CODES.get(type(error), grpc.StatusCode.INTERNAL)
    message = errors.join_truncated([f"{field}: {problem}" for field, problem in error.fields.items()]) or str(error)
    status = status_pb2.Status(code=code.value[0], message=_truncate_middle(message, MAX_STATUS_MESSAGE_BYTES))
    if error.fields:
        details = error_details_pb2.BadRequest()
        for field, problem in itertools.islice(error.fields.items(), errors.MAX_LISTED_VIOLATIONS):
            details.field_violations.add(field=field, description=_truncate_middle(problem, MAX_VIOLATION_BYTES))
        status.details.add().Pack(details)
    return rpc_status.to_status(status)


def _truncate_middle(text: str, max_bytes: int) -> str:
    """Shorten `text` to `max_bytes` of UTF-8. Keep its end, which has the number of further violations."""
    encoded = text.encode(errors="replace")
    if len(encoded) > max_bytes:
        encoded = encoded[: max_bytes - 45] + b" ... " + encoded[-40:]
    return encoded.decode(errors="ignore")
