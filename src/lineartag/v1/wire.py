"""The parts of the protocol that the proto files do not define: limits, metadata and status codes."""

import pkgutil
from functools import cache
from importlib import import_module

import grpc
from google.protobuf.descriptor import ServiceDescriptor

from lineartag import errors, v1

MAX_MESSAGE_BYTES = 64 << 20
# gRPC's default receive limit. A client with a higher one declares it in this header.
DEFAULT_MAX_REPLY_BYTES = 4 << 20
MAX_REPLY_BYTES_HEADER = "lineartag-max-reply-bytes"
UNLIMITED_REPLY_METADATA = (MAX_REPLY_BYTES_HEADER, str(2**31 - 1))
MAX_TOKEN_REQUEST_BYTES = 256 << 10
TOKEN_REQUEST_TOO_LARGE = f"With a token, a request has at most {MAX_TOKEN_REQUEST_BYTES:,} bytes"
# Marks the JSON gateway's GetCaller call that precedes the parsing of a large body.
PRECHECK_METADATA = ("lineartag-precheck", "1")
MAX_BATCH_ROWS = 10_000
MAX_LIST_LENGTH = 1_000
DEFAULT_LIST_LENGTH = 10
DEFAULT_PAGE_SIZE = 100

STATUS_CODES: dict[type[errors.LinearTagError], grpc.StatusCode] = {
    errors.InvalidInputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.AlreadyExistsError: grpc.StatusCode.ALREADY_EXISTS,
    errors.ConflictError: grpc.StatusCode.ABORTED,
    errors.PreconditionError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.RateLimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    errors.PermissionDeniedError: grpc.StatusCode.PERMISSION_DENIED,
}


@cache
def list_services() -> list[ServiceDescriptor]:
    """Return the descriptor of every service in the generated stubs."""
    names = [module.name for module in pkgutil.iter_modules(v1.__path__) if module.name.endswith("_pb2")]
    files = [import_module(f"{v1.__name__}.{name}").DESCRIPTOR for name in names]
    return [service for file in files for service in file.services_by_name.values()]
