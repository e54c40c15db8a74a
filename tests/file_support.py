"""Reading files with options, for the tests of `lineartag.files`."""

from lineartag.files.file_types import items
from lineartag.files.file_types.feedback import build_feedback, read_feedback_columns
from lineartag.files.file_types.interests import read_interest_columns
from lineartag.files.options import ReadOptions
from lineartag.files.reading.reader import Reader
from lineartag.records import FeedbackKind, RatingScale

SCALE = RatingScale(0.5, 5)


def read_ratings(path, scale=SCALE, kind=FeedbackKind.RATING, reader=None, **options):
    batches = read_feedback_columns(reader or Reader(ReadOptions(**options)), path, scale, kind)
    return list(build_feedback(batches, kind))


def read_items(path, **options):
    return list(items.read_items(Reader(ReadOptions(**options)), path))


def read_interests(path):
    """Return the user and the list of interests of each row."""
    return [row for columns in read_interest_columns(Reader(), path) for row in zip(*columns.values(), strict=True)]
