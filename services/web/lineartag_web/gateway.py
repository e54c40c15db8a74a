"""Each gRPC method as JSON over HTTP, at the method's own path. Routes are built from the proto's descriptors."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from lineartag.client.connection import open_channel
from lineartag.runtime.settings import Settings
from lineartag.v1.access_pb2 import GetCallerRequest
from lineartag.v1.access_pb2_grpc import AccessServiceStub
from lineartag.v1.operations_pb2 import GetMetricsRequest
from lineartag.v1.operations_pb2_grpc import OperationsServiceStub
from lineartag.v1.wire import (
    MAX_TOKEN_REQUEST_BYTES,
    PRECHECK_METADATA,
    TOKEN_REQUEST_TOO_LARGE,
    UNLIMITED_REPLY_METADATA,
    list_services,
)
from lineartag_web.bodies import parse_body, read_body

Reply = TypeVar("Reply")
Metadata = tuple[tuple[str, str], ...]

MAX_BODY_BYTES = 16 << 20
# A body up to this size is cheaper to parse than to authenticate in a call of its own.
UNCHECKED_BODY_BYTES = 4 << 10
CALL_TIMEOUT_SECONDS = 60
# Each call has a thread of its own, so that calls that wait for Postgres block no list.
MAX_CONCURRENT_CALLS = 256
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MISSING_KEY_MESSAGE = "Send a key or a token as `Authorization: Bearer SECRET`. `lineartag keys create` makes a key."


class Gateway:
    """Forwards each call with its caller's key, which the recommender checks. The gateway has no key of its own."""

    def __init__(self, settings: Settings) -> None:
        self._channel = open_channel(settings.get_required("address"), settings)
        self._get_caller = AccessServiceStub(self._channel).GetCaller
        self._get_metrics = OperationsServiceStub(self._channel).GetMetrics
        # A large batch takes a second to convert, which on the event loop would block every other call.
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_CALLS)
        self._call_slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    def build_routes(self) -> list[web.RouteDef]:
        methods = [method for service in list_services() for method in service.methods]
        return [
            web.get("/metrics", self._serve_metrics),
            *(web.post(_get_path(method), self._create_handler(method)) for method in methods),
        ]

    async def close(self, app: web.Application) -> None:
        self._channel.close()

    def _create_handler(self, method: MethodDescriptor) -> Handler:
        request_type = GetMessageClass(method.input_type)
        reply_type = GetMessageClass(method.output_type)
        send = self._channel.unary_unary(_get_path(method), request_type.SerializeToString, reply_type.FromString)

        def call(body: bytes, metadata: Metadata) -> bytes:
            reply = send(parse_body(body, request_type), CALL_TIMEOUT_SECONDS, metadata)
            return msgspec.json.encode(json_format.MessageToDict(reply, always_print_fields_with_no_presence=True))

        async def handle(request: web.Request) -> web.Response:
            metadata = _build_metadata(request)
            if request.content_type != "application/json":
                raise web.HTTPUnsupportedMediaType(text="Send the request with Content-Type: application/json")
            body = await self._read_body(request, metadata)
            return web.Response(
                body=await self._run_in_thread(lambda: call(body, metadata)), content_type="application/json"
            )

        return handle

    async def _read_body(self, request: web.Request, metadata: Metadata) -> bytes:
        """Return the body. A large one is read only after its sender is authenticated, and only up to their limit."""
        max_bytes = MAX_BODY_BYTES
        message = f"A body has at most {MAX_BODY_BYTES:,} bytes"
        length = request.content_length
        if length is None or length > UNCHECKED_BODY_BYTES or "Content-Encoding" in request.headers:
            precheck = (*metadata, PRECHECK_METADATA)
            caller = await self._run_in_thread(
                lambda: self._get_caller(GetCallerRequest(), CALL_TIMEOUT_SECONDS, precheck)
            )
            if caller.user_id:
                max_bytes = MAX_TOKEN_REQUEST_BYTES
                message = TOKEN_REQUEST_TOO_LARGE
        body = await read_body(request, max_bytes=max_bytes)
        if body is None:
            raise web.HTTPRequestEntityTooLarge(max_bytes, length or 0, text=message)
        return body

    async def _serve_metrics(self, request: web.Request) -> web.Response:
        metadata = _build_metadata(request)
        reply = await self._run_in_thread(
            lambda: self._get_metrics(GetMetricsRequest(), CALL_TIMEOUT_SECONDS, metadata)
        )
        return web.Response(body=reply.text.encode(), headers={"Content-Type": METRICS_TYPE})

    async def _run_in_thread(self, function: Callable[[], Reply]) -> Reply:
        if self._call_slots.locked():
            raise web.HTTPServiceUnavailable(text="The server is overloaded. Try again in a moment.")
        async with self._call_slots:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)


def _build_metadata(request: web.Request) -> Metadata:
    """Return the gRPC metadata. A key is required here, since `require_keys=false` would admit a call without one."""
    headers = {name: request.headers.get(name, "") for name in ("authorization", "x-request-id")}
    metadata = {name: value for name, value in headers.items() if value and value.isascii() and value.isprintable()}
    if "authorization" not in metadata:
        raise web.HTTPUnauthorized(text=MISSING_KEY_MESSAGE)
    return (*metadata.items(), UNLIMITED_REPLY_METADATA)


def _get_path(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"
