"""Reading and parsing JSON request bodies, within limits on size and work."""

import zlib
from typing import Any

import msgspec
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message

from lineartag.v1.wire import MAX_BATCH_ROWS

_GZIP_OR_ZLIB_HEADER = zlib.MAX_WBITS | 32
# The parser quotes what it could not read, which may be the whole body.
MAX_ERROR_LENGTH = 500


async def read_body(request: web.Request, *, max_bytes: int) -> bytes | None:
    """Return the decompressed body, or None as soon as it is known to exceed `max_bytes`."""
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "deflate"):
        raise web.HTTPUnsupportedMediaType(text="Content-Encoding must be gzip, deflate or identity")
    if (request.content_length or 0) > max_bytes:
        return None
    body = bytearray()
    async for chunk in request.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            return None
    if encoding == "identity":
        return bytes(body)
    try:
        content = zlib.decompressobj(_GZIP_OR_ZLIB_HEADER).decompress(body, max_bytes + 1)
    except zlib.error:
        raise web.HTTPBadRequest(text=f"The body is not valid {encoding} data") from None
    return content if len(content) <= max_bytes else None


def parse_body(body: bytes, request_type: type[Message]) -> Message:
    """Return `body` as a `request_type`, or raise HTTPBadRequest."""
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict)
        _check_row_counts(fields, request_type.DESCRIPTOR)
        return json_format.ParseDict(fields, request_type())
    except (json_format.ParseError, ValueError, RecursionError) as error:
        message = str(error)[:MAX_ERROR_LENGTH].encode(errors="replace").decode()
        raise web.HTTPBadRequest(text=f"The body is not a {request_type.DESCRIPTOR.name}. {message}") from None


def _check_row_counts(fields: dict[str, Any], descriptor: Any) -> None:
    """Refuse a repeated field that the recommender would refuse, before ParseDict spends microseconds on each row."""
    for name, value in fields.items():
        field = descriptor.fields_by_camelcase_name.get(name) or descriptor.fields_by_name.get(name)
        if field is None:
            continue
        if isinstance(value, list) and len(value) > MAX_BATCH_ROWS:
            raise web.HTTPBadRequest(text=f"{field.name} has {len(value):,} rows, and the limit is {MAX_BATCH_ROWS:,}")
        if field.message_type and field.message_type.file.package == descriptor.file.package:
            for row in value if isinstance(value, list) else [value]:
                if isinstance(row, dict):
                    _check_row_counts(row, field.message_type)
