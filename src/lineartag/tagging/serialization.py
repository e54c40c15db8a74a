"""The format version and the string encoding of stored taggers and topic models."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lineartag.errors import InvalidInputError
from lineartag.models.serialization import decode_value
from lineartag.models.subtasks import Arrays

# Increment it when the arrays change, or the way that text becomes features.
ARRAY_FORMAT = 2


@contextmanager
def validate_arrays(arrays: Arrays) -> Iterator[None]:
    """Raise InvalidInputError if `arrays` has another format, or if the block fails to decode it."""
    stored_format = decode_value(arrays, "format", int)
    if stored_format != ARRAY_FORMAT:
        raise InvalidInputError(f"The model is stored in format {stored_format}, but this release reads {ARRAY_FORMAT}")
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInputError(f"The stored model is corrupt: {error!r}") from error


def encode_json(value: object) -> np.ndarray:
    """Return `value` as JSON bytes. A NumPy string array would pad each word to the longest, at 4 bytes a character."""
    return np.frombuffer(json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass"), dtype=np.uint8)


def decode_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
