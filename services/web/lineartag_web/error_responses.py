"""Error responses in Google's JSON format, with the HTTP status that corresponds to the gRPC code."""

from collections.abc import Sequence
from typing import Any

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.json_format import MessageToDict
from google.rpc.error_details_pb2 import BadRequest
from grpc import StatusCode
from grpc_status import rpc_status

from lineartag.client.connection import describe_connection_failure

HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_GRPC_CODES = {status: code for code, status in HTTP_STATUSES.items() if status != 400}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


@web.middleware
async def convert_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except grpc.RpcError as error:
        message = error.details() or error.code().name
        code = error.code()
        if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):  # A stopping server cancels its calls.
            code = StatusCode.UNAVAILABLE
            message = describe_connection_failure(message, "the recommender") or message
        return _build_response(HTTP_STATUSES.get(code, 500), code, message, _extract_details(error))
    except web.HTTPError as error:
        response = _build_response(
            error.status, _GRPC_CODES.get(error.status, StatusCode.INVALID_ARGUMENT), error.text or ""
        )
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response


def _build_response(status: int, code: StatusCode, message: str, details: Sequence[object] = ()) -> web.Response:
    error = {"code": status, "status": code.name, "message": message, "details": details}
    return web.json_response({"error": error}, status=status, headers=_HEADERS.get(status))


def _extract_details(error: Any) -> list[dict[str, Any]]:
    status = rpc_status.from_call(error)
    return [MessageToDict(detail) for detail in status.details if detail.Is(BadRequest.DESCRIPTOR)] if status else []
