"""Page sizes and page tokens. A token holds all the state that the next page needs, so any worker can serve it."""

import base64
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from lineartag.errors import InvalidInputError
from lineartag.v1.wire import DEFAULT_LIST_LENGTH, DEFAULT_PAGE_SIZE, MAX_LIST_LENGTH

Cursor = TypeVar("Cursor")
Row = TypeVar("Row")

MAX_TOKEN_LENGTH = 1 << 20


class Paginator(Generic[Cursor]):
    """Keyset pagination of one request. Read up to `limit` rows that follow `cursor`, and pass them to `split_rows`."""

    def __init__(self, request: Any, cursor_type: type[Cursor]) -> None:
        self._request = request
        self.limit = parse_page_size(request, DEFAULT_PAGE_SIZE) + 1  # An extra row implies a next page.
        self.cursor = decode_token(request, cursor_type)

    def split_rows(self, rows: Sequence[Row], get_cursor: Callable[[Row], Cursor]) -> tuple[Sequence[Row], str]:
        """Return the page's rows, and the token of the next page, which is empty after the last."""
        page = rows[: self.limit - 1]
        return page, encode_token(self._request, get_cursor(page[-1])) if len(rows) >= self.limit else ""


def parse_page_size(request: Any, default: int = DEFAULT_LIST_LENGTH) -> int:
    if not 0 <= request.page_size <= MAX_LIST_LENGTH:
        problem = f"a list has from 1 to {MAX_LIST_LENGTH:,} items, not {request.page_size:,}"
        raise InvalidInputError.for_field("page_size", problem)
    return int(request.page_size or default)


def encode_token(request: Any, cursor: object) -> str:
    """Return a page token that holds `cursor`, and is valid only for the same `request`."""
    payload = msgspec.msgpack.encode(cursor)
    return base64.urlsafe_b64encode(_compute_checksum(request, payload) + payload).decode()


def decode_token(request: Any, cursor_type: type[Cursor]) -> Cursor | None:
    """Return the cursor in `request.page_token`, or None for the first page."""
    if not request.page_token:
        return None
    with suppress(ValueError):
        token = base64.urlsafe_b64decode(request.page_token[:MAX_TOKEN_LENGTH])
        if token[:4] == _compute_checksum(request, token[4:]):
            return msgspec.msgpack.decode(token[4:], type=cursor_type)
    problem = "it is not from this request. Only page_size may change between pages"
    raise InvalidInputError.for_field("page_token", problem)


def _compute_checksum(request: Any, payload: bytes) -> bytes:
    """Return a CRC that detects mistakes. It needs no secret, as a forged token grants no extra access."""
    normalized = type(request)()
    normalized.CopyFrom(request)
    normalized.page_token = ""
    if "allow_paging" not in request.DESCRIPTOR.fields_by_name:  # In BatchRecommend, page_size is each list's length.
        normalized.page_size = 0
    request_bytes = request.DESCRIPTOR.name.encode() + normalized.SerializeToString(deterministic=True)
    return zlib.crc32(request_bytes + payload).to_bytes(4)
