"""Keeps each reply within its client's receive limit: by a shorter page, or else by an error that explains the remedy.

A reply is never shortened unless its caller follows page tokens, because the method is always paged or the
request sets `allow_paging`.
"""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import accumulate
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from lineartag.errors import ConflictError, InvalidInputError, LinearTagError
from lineartag.v1.wire import DEFAULT_MAX_REPLY_BYTES, MAX_REPLY_BYTES_HEADER
from lineartag_recommender import paging
from lineartag_recommender.telemetry import get_header

# Runs a method's handler on a request, and returns the serialised reply.
Handler = Callable[[Any], bytes]

# A row's field tag and length prefix.
ROW_OVERHEAD_BYTES = 6
# Enough for the page tokens that this module makes.
PAGE_TOKEN_BYTES = 64


class WriteReplyTooLargeError(LinearTagError):
    """The write was committed, but its reply exceeds the client's receive limit."""


class ReplyLimiter:
    """Runs one method's calls, and fits their replies to the limit."""

    def __init__(self, method: MethodDescriptor, *, is_write: bool) -> None:
        self._reply_type: Any = GetMessageClass(method.output_type)
        self._is_write = is_write
        self._request_fields = method.input_type.fields_by_name
        self._has_optional_paging = "allow_paging" in self._request_fields
        self._is_always_paged = "page_token" in self._request_fields and not self._has_optional_paging

    def run_handler(self, handler: Handler, request: Any, context: grpc.ServicerContext) -> bytes:
        """Return the serialised reply to `request`, which fits the limit of the client behind `context`."""
        if self._has_optional_paging and (request.allow_paging or request.page_token):
            is_batch = request.DESCRIPTOR.fields_by_number[1].is_repeated
            get_page = self._get_batch_page if is_batch else self._get_document_page
            reply = get_page(handler, request, _get_max_bytes(context))
        else:
            reply = handler(request)
        if len(reply) <= DEFAULT_MAX_REPLY_BYTES:
            return reply
        max_bytes = _get_max_bytes(context)
        if self._is_always_paged:
            reply = self._shorten_page(handler, request, reply, max_bytes)
        if len(reply) > max_bytes:
            raise self._build_error(len(reply), max_bytes)
        return reply

    def _shorten_page(self, handler: Handler, request: Any, reply: bytes, max_bytes: int) -> bytes:
        """Repeat the call with a smaller `page_size` until it fits, so that the handler makes the right page token."""
        while len(reply) > max_bytes:
            rows = _get_first_field(self._reply_type.FromString(reply))
            if len(rows) <= 1:
                break
            other_bytes = len(reply) - sum(row.ByteSize() for row in rows)
            request.page_size = min(len(rows) - 1, _count_fitting_rows(rows, max_bytes - other_bytes))
            reply = handler(request)
        return reply

    def _get_batch_page(self, handler: Handler, request: Any, max_bytes: int) -> bytes:
        """Page a reply that has one row for each id in the request. The token holds the index of the next id."""
        start_index = paging.decode_token(request, int) or 0
        remaining_request = deepcopy(request)
        del _get_first_field(remaining_request)[:start_index]
        reply = self._reply_type.FromString(handler(remaining_request))
        rows = _get_first_field(reply)
        row_count = _count_fitting_rows(rows, max_bytes - PAGE_TOKEN_BYTES)
        if row_count < len(rows):
            del rows[row_count:]
            reply.next_page_token = paging.encode_token(request, start_index + row_count)
        return bytes(reply.SerializeToString())

    def _get_document_page(self, handler: Handler, request: Any, max_bytes: int) -> bytes:
        """Page a reply with several lists of messages. Its other fields are on the first page.

        The token holds the index of the next row, and a checksum of all rows, since a write would shift the indices.
        """
        document = self._reply_type.FromString(handler(request))
        lists = {field.name: rows for field, rows in document.ListFields() if field.is_repeated and field.message_type}
        named_rows = [(name, row) for name, rows in lists.items() for row in rows]
        checksum = zlib.crc32(b"".join(row.SerializeToString() for _, row in named_rows))
        start_index, expected_checksum = paging.decode_token(request, tuple[int, int]) or (0, checksum)
        if checksum != expected_checksum:
            raise ConflictError("The data changed between two pages. Start again without page_token.")
        page = self._reply_type()
        if not request.page_token:
            page.CopyFrom(document)
            for name in lists:
                page.ClearField(name)
        remaining_rows = (row for _, row in named_rows[start_index:])
        end_index = start_index + _count_fitting_rows(remaining_rows, max_bytes - page.ByteSize() - PAGE_TOKEN_BYTES)
        for name, row in named_rows[start_index:end_index]:
            getattr(page, name).append(row)
        if end_index < len(named_rows):
            page.next_page_token = paging.encode_token(request, (end_index, checksum))
        return bytes(page.SerializeToString())

    def _build_error(self, reply_bytes: int, max_bytes: int) -> LinearTagError:
        if self._has_optional_paging:
            fix = "Set allow_paging and follow next_page_token"
        elif "view" in self._request_fields:
            fix = "Set view.tags_per_side"
        elif "options" in self._request_fields:
            fix = "Lower page_size or options.max_reasons"
        else:
            fix = "Ask for fewer rows in each call"
        problem = (
            f"The reply has {reply_bytes:,} bytes, and the client's limit is {max_bytes:,}. {fix}; or raise the "
            f"channel's receive limit, and send it as the metadata {MAX_REPLY_BYTES_HEADER}."
        )
        if self._is_write:
            return WriteReplyTooLargeError(f"The write was stored, so do not retry it. {problem}")
        return InvalidInputError(problem)


def _get_max_bytes(context: grpc.ServicerContext) -> int:
    """Return the receive limit that the client declared, if that is above gRPC's default."""
    header = get_header(context, MAX_REPLY_BYTES_HEADER) or ""
    return max(int(header[:12]) if header.isdigit() else 0, DEFAULT_MAX_REPLY_BYTES)


def _count_fitting_rows(rows: Iterable[Message], max_bytes: int) -> int:
    """Return how many of the first rows fit in `max_bytes`. The first always counts, so that paging advances."""
    end_offsets = list(accumulate(row.ByteSize() + ROW_OVERHEAD_BYTES for row in rows))
    return max(1, bisect_right(end_offsets, max_bytes))


def _get_first_field(message: Any) -> Any:
    return getattr(message, message.DESCRIPTOR.fields_by_number[1].name)
