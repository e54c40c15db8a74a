"""Small generated sites in which time, order or repeats decide what a user chooses next."""

import numpy as np
from scipy.sparse import csr_array

from lineartag.models.base import TrainingSet
from lineartag.models.interactions import FEEDBACK_KINDS, FeedbackColumns
from lineartag.records import FeedbackKind, FeedbackPolicy, RatingScale
from lineartag.training.timeline import FeedbackLog

HOUR = 3_600
START_TIME = 1_600_000_000
ITEM_COUNT = 200
TAG_COUNT = 10
POLICY = FeedbackPolicy(RatingScale(1, 5))
RELEVANCE = csr_array(np.eye(TAG_COUNT, dtype=np.float32)[np.arange(ITEM_COUNT) % TAG_COUNT])
UNKNOWN_TIMES = np.full(ITEM_COUNT, np.inf)


def build_views(rows):
    """Return `rows` of (user, item, time) as views."""
    users, items, times = np.reshape(rows, (-1, 3)).T
    kinds = np.full(len(users), FEEDBACK_KINDS.index(FeedbackKind.VIEW), np.int32)
    return FeedbackColumns(
        users.astype(np.int32), items.astype(np.int32), kinds, np.ones(len(users), "f4"), 1.0 * times
    )


def build_log(rows, publish_times=UNKNOWN_TIMES):
    return FeedbackLog.create(build_views(rows), POLICY, publish_times)


def build_training_set(log):
    return TrainingSet(log.interactions, RELEVANCE, int(log.feedback.users.max()) + 1, POLICY.scale)


def simulate_site(choose_item, event_count=2_400, user_count=100):
    """Return rows, one every five minutes, whose items `choose_item(rng, the user's items, time)` picks."""
    rng = np.random.default_rng(0)
    histories = [[] for _ in range(user_count)]
    rows = []
    for index in range(event_count):
        user = rng.integers(user_count)
        histories[user].append(choose_item(rng, histories[user], START_TIME + 300 * index))
        rows.append((user, histories[user][-1], START_TIME + 300 * index))
    return rows


def simulate_news():
    """An article is published every hour, and is read for a few hours."""
    publish_times = START_TIME + HOUR * (np.arange(ITEM_COUNT) - 10.0)

    def choose_item(rng, history, time):
        ages = (time - publish_times) / HOUR
        weights = 0.5 ** (np.abs(ages) / 3) * (ages >= 0) * ~np.isin(np.arange(ITEM_COUNT), history)
        return rng.choice(ITEM_COUNT, p=weights / weights.sum())

    return build_log(simulate_site(choose_item, event_count=2_200), publish_times)


def simulate_series():
    """After an item, a user usually chooses the one that is seven further on."""

    def choose_item(rng, history, time):
        follower = (history[-1] + 7) % ITEM_COUNT if history and rng.random() < 0.7 else None
        is_new = follower is not None and follower not in history
        return follower if is_new else rng.choice(np.setdiff1d(np.arange(ITEM_COUNT), history))

    return build_log(simulate_site(choose_item))


def simulate_shop():
    """A user usually buys one of their own items again."""

    def choose_item(rng, history, time):
        return rng.choice(history) if len(history) > 3 and rng.random() < 0.7 else rng.integers(ITEM_COUNT)

    return build_log(simulate_site(choose_item))
