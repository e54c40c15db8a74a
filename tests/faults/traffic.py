"""Constant writes and reads through both recommenders, with a record of the acknowledged writes."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from faults.cluster import TAGS
from lineartag.client import Feedback, Item, Page
from lineartag.errors import UnavailableError
from lineartag.v1.resources_pb2 import FEEDBACK_KIND_VIEW
from lineartag_recommender.rpc import STALE_CATALOGUE_MESSAGE

ACTIVE_USER_COUNT = 40
# No write touches these, so under one version their scores never change.
READ_ONLY_USER_COUNT = 5
READ_ONLY_ITEM_COUNT = 20
BLOCKABLE_TAGS = TAGS[:5]
SETTABLE_TAGS = TAGS[5:]


@dataclass
class ExpectedUserState:
    """The state that results from a user's acknowledged writes."""

    ratings: dict = field(default_factory=dict)
    deleted: set = field(default_factory=set)
    views: Counter = field(default_factory=Counter)
    weights: dict = field(default_factory=dict)
    blocked: set = field(default_factory=set)
    edit_count: int = 0


class CallError(NamedTuple):
    time: float
    call: str  # "list" or "write"
    recommender: int
    message: str


class Traffic:
    def __init__(self, cluster, seed, interval_seconds):
        self.cluster = cluster
        self.seed = seed
        self.interval_seconds = interval_seconds
        self.user_states = {}
        self.pages = {}  # The expected tag of each page.
        self.hidden = set()
        self.erased = set()
        self.errors = []
        self.violations = []
        self.counts = Counter()
        self.scores = {}  # By user and model version.
        self._numbers = itertools.count()
        self._stopped = threading.Event()
        self._is_running = threading.Event()
        self._write_locks = [threading.Lock() for _ in cluster.clients]

    @contextmanager
    def running(self):
        threads = [
            threading.Thread(target=self._repeat, args=(step, replica), daemon=True)
            for step in (self._write, self._read)
            for replica in range(len(self.cluster.clients))
        ]
        self._is_running.set()
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            self._stopped.set()
            self._is_running.set()
            for thread in threads:
                thread.join()

    @contextmanager
    def paused(self):
        """Suspend writes for the block. Every earlier write has been acknowledged when it starts."""
        self._is_running.clear()
        with self._write_locks[0], self._write_locks[1]:
            yield
        self._is_running.set()

    def _repeat(self, step, replica):
        rng = random.Random(f"{self.seed} {step.__name__} {replica}")
        while not self._stopped.wait(self.interval_seconds):
            try:
                step(rng, replica)
            except Exception as error:
                self.violations.append(f"{step.__name__} through recommender {replica}: {error!r}")

    def _write(self, rng, replica):
        self._is_running.wait()
        # Each writer has its own users, so the order of a user's writes is known.
        user = rng.choice(
            [*self.cluster.users[READ_ONLY_USER_COUNT:][:ACTIVE_USER_COUNT], *(f"new-{n}" for n in range(20))][
                replica::2
            ]
        )
        writes = {self._rate: 50, self._view: 15, self._unrate: 5, self._set_tag: 15, self._block_tag: 1}
        writes |= {self._write_page: 6, self._hide_page: 2, self._create_and_erase_user: 2}
        (write,) = rng.choices(list(writes), list(writes.values()))
        with self._write_locks[replica]:
            write(rng, replica, user, self.user_states.get(user) or ExpectedUserState())

    def _call_with_retries(self, replica, call, *arguments):
        """Retry the client method `call` until it is acknowledged, as a frontend would."""
        while not self._stopped.is_set():
            try:
                getattr(self.cluster.clients[replica], call)(*arguments)
                self.counts["writes"] += 1
                return
            except UnavailableError as error:
                self.errors.append(CallError(time.monotonic(), "write", replica, str(error)))
                time.sleep(0.1)

    def _rate(self, rng, replica, user, state):
        item = rng.choice(self.cluster.items)
        rating = rng.randint(1, 5)
        self._call_with_retries(replica, "rate", user, item, rating)
        state.ratings[item] = rating
        state.deleted.discard(item)
        self.user_states[user] = state

    def _unrate(self, rng, replica, user, state):
        if state.ratings:
            item = rng.choice(sorted(state.ratings))
            self._call_with_retries(replica, "delete_feedback", user, item)
            del state.ratings[item]
            state.deleted.add(item)

    def _view(self, rng, replica, user, state):
        item = rng.choice(self.cluster.items)
        event = f"event-{self.seed}-{next(self._numbers)}"
        view = Feedback(user_id=user, item_id=item, kind=FEEDBACK_KIND_VIEW, event_id=event)
        self._call_with_retries(replica, "write_feedback", [view])
        state.views[item] += 1
        self.user_states[user] = state

    def _set_tag(self, rng, replica, user, state):
        tag = rng.choice(SETTABLE_TAGS)
        weight = rng.uniform(-1, 1)
        self._call_with_retries(replica, "set_tag", user, tag, weight)
        state.weights[tag] = weight
        state.edit_count += 1
        self.user_states[user] = state

    def _block_tag(self, rng, replica, user, state):
        self._call_with_retries(replica, "block_tag", user, tag := rng.choice(BLOCKABLE_TAGS))
        state.edit_count += tag not in state.blocked
        state.blocked.add(tag)
        self.user_states[user] = state

    def _write_page(self, rng, replica, user, state):
        """The user rates it at once, so their profile must be relearned after tagging."""
        page = f"page-{next(self._numbers)}"
        tag = rng.choice(SETTABLE_TAGS)
        self._call_with_retries(replica, "write_pages", [make_page(page, tag)])
        self.pages[page] = tag
        self._call_with_retries(replica, "rate", user, page, 5)
        state.ratings[page] = 5
        self.user_states[user] = state

    def _hide_page(self, rng, replica, user, state):
        if self.pages:
            self._call_with_retries(
                replica, "write_items", [Item(id=(page := next(reversed(self.pages.copy()))), hidden=True)]
            )
            self.hidden.add(page)

    def _create_and_erase_user(self, rng, replica, user, state):
        """Erase a user while the trainer's task for them is still queued."""
        self._call_with_retries(
            replica, "rate", visitor := f"visitor-{next(self._numbers)}", rng.choice(self.cluster.items), 5
        )
        self._call_with_retries(replica, "erase_user", visitor)
        self.erased.add(visitor)

    def _read(self, rng, replica):
        try:
            self._check_list(rng, self.cluster.clients[replica])
            self._check_scores(rng, self.cluster.clients[replica])
            self.counts["lists"] += 3
        except UnavailableError as error:
            call = "new item" if STALE_CATALOGUE_MESSAGE in str(error) else "list"
            self.errors.append(CallError(time.monotonic(), call, replica, str(error)))

    def _check_list(self, rng, client):
        if not (user_states := self.user_states.copy()):
            return
        user, state = rng.choice(list(user_states.items()))
        blocked = state.blocked.copy()
        excluded = self.hidden | state.views.copy().keys()
        pages = sorted(self.hidden.copy(), key=lambda page: -int(page.partition("-")[2]))[:10]
        listing = client.recommend(user, 30)
        ranked = client.rank(user, [*pages, *self.cluster.items[:40]])
        assert not listing.new_user, f"{user} was taken for a new user"
        assert len(listing.recommendations) == 30
        assert not excluded & {entry.item.id for entry in listing.recommendations}
        for item in (recommendation.item for recommendation in (*listing.recommendations, *ranked.recommendations)):
            assert item.id not in pages, f"{item.id} is hidden"
            assert not blocked & {tag.name for tag in item.tags}, f"{user} has blocked a tag of {item.id}"

    def _check_scores(self, rng, client):
        user = rng.choice(self.cluster.users[:READ_ONLY_USER_COUNT])
        reply = client.rank(user, self.cluster.items[-READ_ONLY_ITEM_COUNT:])
        scores = [score for _, score in sorted((entry.item.id, entry.score) for entry in reply.recommendations)]
        first = self.scores.setdefault((user, reply.model_version), scores)
        assert np.allclose(scores, first, atol=1e-4, rtol=0), f"{user}'s scores moved in version {reply.model_version}"


def make_page(page, tag):
    return Page(id=page, title=f"On {tag}", text=f"This is all about {tag}, for those who find {tag} worth their time.")
