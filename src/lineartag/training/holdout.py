"""The split of a site's feedback by time, on which a refit is tuned and validated."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lineartag.models.base import Interactions
from lineartag.models.signals import ItemSignals
from lineartag.numerics.arrays import build_mask, concatenate_ranges, count_earlier_occurrences
from lineartag.training.timeline import FeedbackLog, Timeline, VisitSample

# A site is validated by time once it has MIN_VISITS visits that follow this many of the same user. An import without
# times is one visit for each user, so a few such imports do not qualify.
MIN_EARLIER_VISITS = 3
MIN_VISITS = 200
# The held-out part begins at this fraction of the return visits from the end, within MIN_VISITS and MAX_VISITS. A
# longer one would age the candidate more than a served version ever does.
HOLDOUT_FRACTION = 0.1
MAX_VISITS = 6_000
SAMPLE_SIZE = 3_000
# A sample with more visits than this for each of its users gets one other user's last visit for each further one.
VISITS_PER_USER = 2
# Each sampled visit has a copy of its user's history. These may total this many rows, and half of the site's besides.
MAX_HISTORY_ROWS = 500_000
MAX_SITE_ROWS = 2_000_000


class TemporalHoldout(NamedTuple):
    train: Interactions
    visits: VisitSample  # Of the held-out period.
    last_visits: VisitSample  # Of users who were not active in that period.
    latest_signals: ItemSignals  # After all the feedback.


def split_by_time(log: FeedbackLog, fitted_time: float | None = None) -> TemporalHoldout | None:
    """Hold out the latest visits, or those after `fitted_time` if it is given. Return None if too few have times."""
    starts = log.visit_starts[:-1]
    users = log.feedback.users[starts]
    earlier_counts = count_earlier_occurrences(users)
    if np.count_nonzero(earlier_counts >= MIN_EARLIER_VISITS) < MIN_VISITS:
        return None
    if fitted_time is None:
        return_visits = np.flatnonzero(earlier_counts)
        count = np.clip(HOLDOUT_FRACTION * len(return_visits), min(MIN_VISITS, len(return_visits) / 2), MAX_VISITS)
        first_visit = int(return_visits[-int(count)])
    else:
        first_visit = int(np.searchsorted(log.feedback.times[starts], fitted_time, side="right"))
    # If a few heavy users make the latest visits, the last visits of others are held out too. They are scored with the
    # latest signals, as those users' lists would be now, so where items age quickly they rarely have a hit.
    chosen = first_visit + _choose_visits(log, users[first_visit:], SAMPLE_SIZE)
    is_last = count_earlier_occurrences(users[::-1])[::-1] == 0
    candidates = np.flatnonzero((is_last & (earlier_counts > 0))[:first_visit])
    surplus = max(len(chosen) - VISITS_PER_USER * len(np.unique(users[chosen])), 0)
    last_visits = candidates[_choose_visits(log, users[candidates], surplus if fitted_time is None else 0)]
    last_rows = concatenate_ranges(starts[last_visits], np.diff(log.visit_starts)[last_visits])

    remaining = replace(log, feedback=log.feedback.take(~build_mask(len(log.feedback.users), last_rows)))
    start_row = int(log.visit_starts[first_visit]) - len(last_rows)
    train = remaining.aggregate_rows(slice(start_row))
    timeline = Timeline(remaining, train, start_row)
    visits = log.sample_visits(chosen, timeline)
    visits = visits._replace(start_rows=visits.start_rows - len(last_rows))
    last = log.sample_visits(last_visits, timeline)
    last = last._replace(
        times=np.full_like(last.times, log.feedback.times[-1]),
        start_rows=np.full_like(last.start_rows, len(remaining.feedback.users)),
    )
    return TemporalHoldout(train, visits, last, log.compute_latest_signals())


def _choose_visits(log: FeedbackLog, users: NDArray[np.int32], count: int) -> NDArray[np.intp]:
    """Return sorted indices into `users`. No user gets an n-th visit until all who have one have got their (n−1)-th."""
    shuffled = np.random.default_rng(0).permutation(len(users))
    chosen = shuffled[np.argsort(count_earlier_occurrences(users[shuffled]), kind="stable")[:count]]
    row_counts = np.bincount(log.feedback.users)
    max_rows = MAX_HISTORY_ROWS + min(len(log.feedback.users), MAX_SITE_ROWS) / 2
    chosen = chosen[row_counts[users[chosen]] <= max_rows / 10]  # A robot's history would use up the limit.
    return np.sort(chosen[np.cumsum(row_counts[users[chosen]]) <= max_rows])
