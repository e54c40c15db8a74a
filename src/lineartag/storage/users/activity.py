"""Per-item counts of users and likes, from which the popular and trending lists and the trend term are computed."""

from typing import NamedTuple

import numpy as np

from lineartag.models.interactions import SECONDS_PER_DAY
from lineartag.models.likes import get_min_counted_rating
from lineartag.models.signals import HALF_LIFE_SECONDS, DecayedCounts, compute_decays
from lineartag.numerics.arrays import renumber_indices
from lineartag.numerics.types import FloatArray, IndexArray
from lineartag.ranking.snapshot import ItemActivity
from lineartag.records import FeedbackKind, FeedbackPolicy
from lineartag.storage.backends.postgres import Connection, fetch_dict, fetch_value, read_columns

RECENT_HALF_LIFE_DAYS = 2
BASELINE_HALF_LIFE_DAYS = 30
USERS_PER_GROUP = 1_000

_FINGERPRINT = "concat(sum(feedback_revision), ':', sum(key)) from users where feedback_revision > 0"
_FEEDBACK = "feedback where user_key >= %s and user_key < %s and not deleted"
# Each user counts once per item, however many events the pair has.
_PAIRS = f"""(
    select item_key, date_part('epoch', least(max(time), now())) as time, bool_or(kind <> all(%s)) as is_counted,
        bool_and(case kind when 'rating' then value >= %s else kind <> 'dislike' end) as is_liked
    from {_FEEDBACK} group by user_key, item_key
) as pairs"""
_PAIR_COLUMNS = {"item_key": "int4", "time": "float8", "is_counted::int": "int2", "is_liked::int": "int2"}
# Of the counts of users and of likes, the trending list's two, and those of the trend term.
_HALF_LIVES = np.append(
    SECONDS_PER_DAY * np.array([np.inf, np.inf, RECENT_HALF_LIFE_DAYS, BASELINE_HALF_LIFE_DAYS]), HALF_LIFE_SECONDS
)


class _GroupCounts(NamedTuple):
    fingerprint: str
    clock: float  # The time of the group's latest like, from which the ages were measured.
    item_keys: IndexArray
    counts: FloatArray  # [_HALF_LIVES × items]


class ActivityCounter:
    """Caches the counts of each range of user keys, so that new feedback causes only its own range to be recounted."""

    def __init__(self, policy: FeedbackPolicy) -> None:
        self._min_liked_rating = get_min_counted_rating(policy.scale)
        self._ignored_kinds = [kind.value for kind in FeedbackKind if getattr(policy, f"{kind}_weight", 1) == 0]
        self._groups: dict[int, _GroupCounts] = {}

    def compute_activity(self, connection: Connection) -> ItemActivity:
        """Return the statistics of each item, indexed by item key."""
        query = f"select key / {USERS_PER_GROUP}, {_FINGERPRINT} group by 1"
        fingerprints = fetch_dict(connection, query)
        self._groups = {i: group for i, group in self._groups.items() if fingerprints.get(i) == group.fingerprint}
        for index in fingerprints.keys() - self._groups.keys():
            self._groups[index] = self._count_group(connection, index, fingerprints[index])
        groups = [group for group in self._groups.values() if len(group.item_keys)]
        # Ages are measured from the latest like, so that imported history has trends too.
        clock = max((group.clock for group in groups), default=0)
        item_count = max((group.item_keys.max() for group in groups), default=-1) + 1
        totals = np.zeros((len(_HALF_LIVES), item_count), np.float32)
        for group in groups:
            totals[:, group.item_keys] += group.counts * compute_decays([clock - group.clock], _HALF_LIVES)
        user_counts, likes, recent, baseline = totals[:4]
        expected = baseline * (RECENT_HALF_LIFE_DAYS / BASELINE_HALF_LIFE_DAYS)
        trend = (recent - expected) / np.sqrt(expected + 1)
        return ItemActivity(user_counts, likes, trend, DecayedCounts(clock, totals[4:]))

    def _count_group(self, connection: Connection, index: int, fingerprint: str) -> _GroupCounts:
        bounds = [index * USERS_PER_GROUP, (index + 1) * USERS_PER_GROUP]
        parameters = [self._ignored_kinds, self._min_liked_rating, *bounds]
        keys, times, is_counted, is_liked = read_columns(connection, _PAIR_COLUMNS, _PAIRS, parameters)
        item_keys, items = renumber_indices(keys, int(keys.max(initial=0)) + 1)
        rows = np.flatnonzero(is_counted & is_liked)
        decayed = DecayedCounts.create_empty(_HALF_LIVES[2:], len(item_keys)).add_events(items[rows], times[rows])
        counts = np.vstack([np.bincount(items), np.bincount(items, is_liked), decayed.values]).astype(np.float32)
        return _GroupCounts(fingerprint, decayed.clock, item_keys, counts)


def read_activity_fingerprint(connection: Connection) -> str:
    """Return a value that changes with every write of feedback."""
    return str(fetch_value(connection, f"select {_FINGERPRINT}"))
