"""Files of ratings and other feedback."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.times import parse_microseconds, parse_unix_seconds, to_datetime
from lineartag.files.cells.values import Column, parse_integer, parse_number, parse_text
from lineartag.files.file_types.columns import ID, ITEM, USER
from lineartag.files.formats.table import Batch, Columns
from lineartag.files.reading.reader import Reader
from lineartag.files.schema import ColumnSpec, FileSchema, normalize_header
from lineartag.files.sources import Source
from lineartag.records import ANY_SCALE, Feedback, FeedbackKind, RatingScale, check_event_time, check_model_version

# Under the header "rating" or "stars", fewer rows than this can all be one-star ratings by chance.
MIN_ROWS_FOR_SCALE_CHECK = 10
_KINDS = {spelling: kind for kind in FeedbackKind for spelling in (kind.value, f"{kind}s")}


def _parse_kind(cell: Any, column: Column) -> FeedbackKind:
    word = parse_text(cell, column).casefold()
    if word not in _KINDS:
        raise InvalidInputError(f"the kind {quote(word)} is none of {', '.join(FeedbackKind)}")
    return _KINDS[word]


FEEDBACK = FileSchema(
    {
        "user": USER,
        "item": ITEM,
        "rating": ColumnSpec(parse_number, "value stars score", "ratings bookrating overall rate vote"),
        "time": ColumnSpec(
            parse_microseconds,
            aliases="timestamp date eventtime ratedat",
            fallback_aliases="datetime createdat ts unixreviewtime",
            parse_all=parse_unix_seconds,
        ),
        "kind": ColumnSpec(_parse_kind, "event eventtype feedbacktype action"),
        "event_id": ID,
        "list_id": ID,
        "model_version": ColumnSpec(lambda cell, column: check_model_version(parse_integer(cell, column))),
    },
    required=("user", "item"),
    movielens_header=("user", "item", "rating", "time"),
)


def read_feedback_columns(
    reader: Reader, source: Source, scale: RatingScale, default_kind: FeedbackKind, **overrides: Any
) -> Iterator[Columns]:
    """Yield batches of the FEEDBACK columns that `source` has, with times in microseconds since the Unix epoch.

    Ratings must be on `scale`. `default_kind` is the kind of the rows that have none.
    """
    rating_spec = replace(FEEDBACK.columns["rating"], parse=partial(_parse_rating, scale))
    schema = replace(FEEDBACK, columns={**FEEDBACK.columns, "rating": rating_spec})
    row_count = 0
    values: set[float] = set()  # The distinct non-zero values, until one exceeds 1.
    with reader.open_table(source, schema, **overrides) as table:
        for batch in reader.read_batches(table, partial(_validate_batch, scale, default_kind)):
            row_count += len(batch.lines)
            if max(values, default=0) <= 1:
                values.update(filter(None, batch.columns.get("rating", ())))
            yield batch.columns
        is_declared = "kind" in table.dialect.headers or "rating" in reader.options.columns
        if default_kind is FeedbackKind.RATING and values and not is_declared:
            _check_scale_is_used(scale, values, row_count, table.dialect.headers["rating"])


def build_feedback(batches: Iterable[Columns], default_kind: FeedbackKind) -> Iterator[Feedback]:
    """Yield a record for each row of the result of `read_feedback_columns`."""
    for columns in batches:
        empty = [None] * len(columns["user"])
        rows = zip(*(columns.get(name, empty) for name in FEEDBACK.columns), strict=True)
        for user, item, value, microseconds, kind, *other_fields in rows:
            timestamp = None if microseconds is None else to_datetime(microseconds)
            yield Feedback(user, item, 1.0 if value is None else value, kind or default_kind, timestamp, *other_fields)


def _parse_rating(scale: RatingScale, cell: Any, column: Column) -> float:
    if not (isinstance(cell, str) and cell.endswith("%")):
        return parse_number(cell, column)
    if scale.low < 0 or scale.high not in (1, 100):
        target = "a number" if scale == ANY_SCALE else f"the scale, {scale}"
        raise InvalidInputError(f"the {column.name} {quote(cell)} is a percentage. Convert it to {target}")
    return parse_number(cell[:-1].strip(), column) / (100 / scale.high)


def _check_scale_is_used(scale: RatingScale, values: set[float], row_count: int, header: str) -> None:
    """Raise InvalidInputError if no value under `header` exceeds 1, as with likes and with fractions of a scale."""
    if scale.high <= 2 or scale == ANY_SCALE or max(values) > 1:
        return
    if normalize_header(header) in ("rating", "stars") and values <= {0.5, 1} and row_count < MIN_ROWS_FOR_SCALE_CHECK:
        return
    hint = "For likes, use --kind like" if values == {1} else "Convert fractions and percentages to that scale"
    raise InvalidInputError(
        f"the highest value in the column {quote(header)} is {max(values):g}, and the rating scale is {scale}."
        f" {hint}. If they are ratings on that scale, use --column rating={header.strip()[:60]}"
    )


def _validate_batch(scale: RatingScale, default_kind: FeedbackKind, batch: Batch) -> None:
    """Add the errors that building a record from each row would raise. For speed, only distinct values are checked."""

    def check_value(pair: tuple[float | None, FeedbackKind | None]) -> None:
        value, kind = pair
        kind = kind or default_kind
        if value is None and kind is FeedbackKind.RATING:
            raise InvalidInputError("the rating is empty. For feedback without stars, add a kind column or use --kind")
        scale.check_feedback(Feedback("user", "item", 1.0 if value is None else value, kind))

    empty = [None] * len(batch.lines)
    values, kinds, times = (batch.columns.get(name, empty) for name in ("rating", "kind", "time"))
    pairs = {(value, None) for value in set(values)} if kinds is empty else set(zip(values, kinds, strict=True))
    _add_errors(batch, zip(values, kinds, strict=True), pairs, check_value)
    now = time.time_ns() // 1_000
    future_times = {value for value in filter(None, times) if value > now}
    _add_errors(batch, times, future_times, lambda value: check_event_time(to_datetime(value)))


def _add_errors(batch: Batch, values: Iterable[Any], distinct_values: set[Any], check: Callable[[Any], None]) -> None:
    """Call `check` on each of `distinct_values`, and add its error to the rows that have that value in `values`."""
    errors = {}
    for value in distinct_values:
        try:
            check(value)
        except InvalidInputError as error:
            errors[value] = str(error)
    if errors:
        rows = zip(batch.lines, values, strict=True)
        batch.errors += [(line, errors[value]) for line, value in rows if value in errors]
