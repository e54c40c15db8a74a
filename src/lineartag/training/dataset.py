"""Encodes in-memory records as the indexed arrays that models take, for evaluation and notebooks."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.interactions import FEEDBACK_KINDS, FeedbackColumns
from lineartag.numerics.types import TimeArray
from lineartag.records import Feedback, FeedbackKind, Item, RatingScale, normalize_tag

_KIND_INDICES = {kind: index for index, kind in enumerate(FEEDBACK_KINDS)}


class Vocabulary:
    """Assigns indices to ids, in order of first appearance."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.indices)

    def add(self, name: str) -> int:
        """Return the index of `name`, which is added if it is new."""
        return self.indices.setdefault(name, len(self.indices))

    def list_ids(self) -> list[str]:
        return list(self.indices)


class Dataset:
    """The vocabularies of users, items and normalised tags, and the items' tags."""

    def __init__(self) -> None:
        self.users = Vocabulary()
        self.items = Vocabulary()
        self.tags = Vocabulary()
        self.tag_names: list[str] = []  # Each tag's first spelling.
        self._relevances: dict[int, dict[int, float]] = {}
        self._publish_times: dict[int, float] = {}

    def encode_feedback(self, feedback: Sequence[Feedback], default_time: float = 0.0) -> FeedbackColumns:
        """Return `feedback` as columns, in the same order, and add its new users and items to the vocabularies."""
        return FeedbackColumns(
            users=np.array([self.users.add(record.user) for record in feedback], np.int32),
            items=np.array([self.items.add(record.item) for record in feedback], np.int32),
            kinds=np.array([_KIND_INDICES[record.kind] for record in feedback], np.int32),
            values=np.array([record.value for record in feedback], np.float32),
            times=np.array([record.time.timestamp() if record.time else default_time for record in feedback], float),
        )

    def set_tags(self, items: Iterable[Item]) -> None:
        """Replace the tags of `items`, which may be new, and set the publish times that they have."""
        for item in items:
            relevances = {self._add_tag(tag.name): tag.relevance for tag in item.tags or ()}
            self._relevances[self.items.add(item.id)] = relevances
            if item.publish_time:
                self._publish_times[self.items.indices[item.id]] = item.publish_time.timestamp()

    def build_publish_times(self) -> TimeArray:
        """Return each item's publish time, or infinity if it has none."""
        times = np.full(len(self.items), np.inf)
        times[list(self._publish_times)] = list(self._publish_times.values())
        return times

    def build_relevance(self) -> csr_array:
        """Return q [items × tags]."""
        entries = [(item, *pair) for item, tags in self._relevances.items() for pair in tags.items()]
        items, tags, values = np.array(entries).reshape(-1, 3).T
        coordinates = (items.astype(np.int32), tags.astype(np.int32))
        matrix = csr_array((values.astype(np.float32), coordinates), shape=(len(self.items), len(self.tags)))
        matrix.eliminate_zeros()
        return matrix

    def _add_tag(self, name: str) -> int:
        index = self.tags.add(normalize_tag(name))
        if index == len(self.tag_names):
            self.tag_names.append(name)
        return index


def infer_rating_scale(*parts: FeedbackColumns) -> RatingScale:
    """Return the scale from the lowest to the highest rating in `parts`. If all are equal, they are its maximum."""
    ratings = np.concatenate([part.values[part.kinds == _KIND_INDICES[FeedbackKind.RATING]] for part in parts])
    if not len(ratings):
        return RatingScale(0.0, 1.0)
    low = float(ratings.min())
    high = float(ratings.max())
    return RatingScale(low if low < high else high - 1, high)
