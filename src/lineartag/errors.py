"""The exceptions that callers see. Each message names the cause, and is safe to display."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

MAX_LISTED_VIOLATIONS = 10
MAX_QUOTED_LENGTH = 60
# Omits the URL and its parser's message, because both contain the password.
MALFORMED_URL_MESSAGE = "The {} URL is malformed. In a password, write @ as %40, / as %2F, # as %23 and % as %25."


class LinearTagError(Exception):
    """The base class of every expected failure.

    Attributes:
        fields: Maps the path of each invalid request field, such as `feedback[3].value`, to its violation.
    """

    def __init__(self, message: str = "", fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = dict(fields or {})

    @classmethod
    def for_field(cls, field: str, violation: str) -> Self:
        """Return an error with the message `violation`, attributed to `field` unless that is empty."""
        return cls(violation, {field: violation} if field else None)

    def get_prefixed_fields(self, field: str) -> dict[str, str]:
        """Return `fields` with each path nested under `field`, or `{field: message}` if `fields` is empty."""
        return {f"{field}.{path}": violation for path, violation in self.fields.items()} or {field: str(self)}


class InvalidInputError(LinearTagError, ValueError):
    """A file, request or setting is invalid. Nothing was changed."""


class NotFoundError(LinearTagError):
    """A user, item, tag or job does not exist. Nothing was changed."""

    resource_type = ""
    unknown_ids: Sequence[str] = ()

    @classmethod
    def for_ids(cls, resource_type: str, unknown_ids: Sequence[str]) -> Self:
        """Return an error that lists `unknown_ids`. `resource_type` is a noun, such as "item"."""
        error = cls(f"Unknown {resource_type}: {quote_all(unknown_ids)}")
        error.resource_type = resource_type
        error.unknown_ids = unknown_ids
        return error


class AlreadyExistsError(LinearTagError):
    """A name or id belongs to another resource. Nothing was changed."""


class ConflictError(LinearTagError):
    """The resource was modified concurrently. Nothing was changed; read it again before retrying."""


class PreconditionError(LinearTagError):
    """The call is not valid in the current state. Nothing was changed."""


class UnavailableError(LinearTagError):
    """A service or database did not respond. The call is safe to retry."""


class RateLimitError(UnavailableError):
    """The key or token has exceeded its rate limit. Nothing was changed; retry after a delay."""


class UnauthenticatedError(LinearTagError):
    """The key or token is missing, invalid, expired or revoked."""


class PermissionDeniedError(LinearTagError):
    """The key or token does not permit the call. Nothing was changed."""


@contextmanager
def prefix_error_field(field: str) -> Iterator[None]:
    """Attribute an error that the block raises to `field`, or to the subfields of `field` that the error names."""
    try:
        yield
    except UnavailableError:
        raise
    except LinearTagError as error:
        error.fields = error.get_prefixed_fields(field)
        raise


@contextmanager
def map_not_found_to_fields(path: str, values: Sequence[str]) -> Iterator[None]:
    """Attribute each unknown id of a NotFoundError that the block raises to its index in `values`.

    Args:
        path: The field path, with `{}` for the index, such as `"feedback[{}].item_id"`.
        values: The ids that the block looks up, in request order.
    """
    try:
        yield
    except NotFoundError as error:
        violations = {value: str(NotFoundError.for_ids(error.resource_type, [value])) for value in error.unknown_ids}
        for index, value in enumerate(values):
            if value in violations:
                error.fields[path.format(index)] = violations[value]
        raise


def quote(value: object) -> str:
    """Return untrusted text for use in a message: truncated, in quotes, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "…")


def quote_all(values: Iterable[object]) -> str:
    """Return a comma-separated, truncated list of the quoted `values`."""
    return join_truncated([quote(value) for value in values], ", ")


def join_truncated(violations: Sequence[str], separator: str = "; ") -> str:
    """Join the first `MAX_LISTED_VIOLATIONS` and count the rest, because gRPC drops an error message over 16 KB."""
    omitted_count = len(violations) - MAX_LISTED_VIOLATIONS
    suffix = f"{separator}and {omitted_count:,} more" if omitted_count > 0 else ""
    return separator.join(violations[:MAX_LISTED_VIOLATIONS]) + suffix
