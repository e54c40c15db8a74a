"""The reasons that a score is the sum of."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class ReasonKind(StrEnum):
    """In display order. `build_reasons` relies on the positions of the first three and of the last."""

    TAG = "tag"
    HISTORY = "history"
    REMAINDER = "remainder"
    ADJUSTMENT = "adjustment"
    IGNORED = "ignored"
    AUDIENCE = "audience"
    POPULARITY = "popularity"
    TREND = "trend"
    AGE = "age"
    TITLE = "title"
    STANDING = "standing"


REASON_KINDS = tuple(ReasonKind)
_KIND_INDICES = {kind: index for index, kind in enumerate(REASON_KINDS)}
# The key of a trend or an age that is a term of the model, and not the order of a browsed list.
MODEL_TERM_KEY = 1
_MODEL_TERM_LABELS = {ReasonKind.TREND: "recent popularity", ReasonKind.AGE: "time since publication"}
_LABELS = {
    ReasonKind.REMAINDER: "{} more",
    ReasonKind.ADJUSTMENT: "fit beyond its tags",
    ReasonKind.IGNORED: "shown before and passed over",
    ReasonKind.AUDIENCE: "chosen by the same people",
    ReasonKind.POPULARITY: "people who liked it",
    ReasonKind.TREND: "rise in likes",
    ReasonKind.AGE: "age in days",
    ReasonKind.TITLE: "title",
    ReasonKind.STANDING: "standing with everyone",
}


class ReasonKey(NamedTuple):
    kind: ReasonKind
    key: int  # A tag key, the key of an item in the user's history, or the number of terms in a remainder.

    @classmethod
    def from_code(cls, code: int) -> "ReasonKey":
        key, kind = divmod(code, len(REASON_KINDS))
        return cls(REASON_KINDS[kind], key)

    def to_code(self) -> int:
        return self.key * len(REASON_KINDS) + _KIND_INDICES[self.kind]

    def format_label(self, tag_names: Sequence[str], get_item_name: Callable[[int], str]) -> str:
        if self.kind is ReasonKind.TAG:
            return tag_names[self.key]
        if self.key == MODEL_TERM_KEY and self.kind in _MODEL_TERM_LABELS:
            return _MODEL_TERM_LABELS[self.kind]
        return get_item_name(self.key) if self.kind is ReasonKind.HISTORY else _LABELS[self.kind].format(self.key)


class ReasonTable(NamedTuple):
    """The reasons of several items, in flat arrays. An object per reason would cost more than the scoring."""

    starts: list[int]  # The offset of each item's reasons [items + 1]
    codes: list[int]  # For `ReasonKey.from_code`.
    contributions: NDArray[np.float64]
    tag_share: float  # Σ |tag score| over Σ (|tag score| + |history score| + |latent residual|).

    def get_item_reasons(self, position: int) -> list[tuple[ReasonKey, float]]:
        """Return the reasons and contributions of the item at `position` in the list."""
        rows = slice(*self.starts[position : position + 2])
        return list(zip(map(ReasonKey.from_code, self.codes[rows]), self.contributions[rows].tolist(), strict=True))


class ReasonLimit(NamedTuple):
    """How many tag and history reasons to list for an item. The rest are summed into a remainder."""

    max_count: int | None  # None is unlimited.
    include_all_tags: bool = False  # List every tag, and apply `max_count` to the history only.


# With a long history, hundreds of items each contribute a little to a score.
DEFAULT_REASON_LIMIT = ReasonLimit(3, include_all_tags=True)
NO_REASON_LIMIT = ReasonLimit(None)
