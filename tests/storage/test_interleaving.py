"""Concurrent writes, imports, merges, deletions and erasures have the outcome of some sequential order."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import pytest

from lineartag.application import imports
from lineartag.errors import NotFoundError
from lineartag.records import Feedback, FeedbackKind, Item
from lineartag.runtime.logs import Trace, current_trace
from lineartag.runtime.settings import Settings
from lineartag.storage.catalogue.items import write_items
from lineartag.storage.store import Store
from lineartag.storage.users.erasures import erase_user
from lineartag.storage.users.feedback import delete_feedback, write_feedback
from lineartag.storage.users.item_deletion import delete_items
from lineartag.storage.users.merging import merge_users

USERS = "abcd"
ITEMS = "xy"
ROUND_COUNT = 40
THREAD_COUNT = 4
START_TIME = datetime(2020, 1, 1, tzinfo=UTC)
DELETED = 10**9  # A deletion is later than every rating, whose times are in 2020.


@dataclass
class SequentialModel:
    """Each rating's value is its time in seconds. Each view has an id of its own."""

    items: set = field(default_factory=lambda: set(ITEMS))
    aliases: dict = field(default_factory=dict)
    ratings: dict = field(default_factory=dict)
    views: set = field(default_factory=set)
    erased_users: set = field(default_factory=set)
    deleted_items: set = field(default_factory=set)

    def rate(self, users, item, value):
        if item not in self.items:
            return False
        for user in users:
            pair = (self.aliases.get(user, user), item)
            self.ratings[pair] = max(self.ratings.get(pair, 0), value)
        return True

    def import_ratings(self, users, item, value):
        if item not in self.deleted_items:
            self.rate([user for user in users if user not in self.erased_users], item, value)
        return True

    def view(self, user, item, value):
        if item in self.items:
            self.views.add((self.aliases.get(user, user), item, value))
        return item in self.items

    def unrate(self, user, item):
        return self.rate([user], item, DELETED)

    def merge(self, visitor, user):
        account = self.aliases.get(user, user)
        if account != visitor:
            for (owner, item), value in list(self.ratings.items()):
                if owner == visitor and (value != DELETED or (account, item) not in self.ratings):
                    self.ratings[account, item] = max(self.ratings.get((account, item), 0), value)
            self.views = {(account if owner == visitor else owner, *rest) for owner, *rest in self.views}
            self.drop_rows(0, visitor)
            self.aliases = {alias: account if target == visitor else target for alias, target in self.aliases.items()}
            self.aliases[visitor] = account
        return True

    def erase(self, user):
        erased = {user} | {alias for alias, target in self.aliases.items() if target == user}
        self.erased_users |= erased
        self.aliases = {alias: target for alias, target in self.aliases.items() if alias not in erased}
        self.drop_rows(0, user)
        return True

    def delete_item(self, item):
        self.items.discard(item)
        self.deleted_items.add(item)
        self.drop_rows(1, item)
        return True

    def create_item(self, item):
        self.items.add(item)
        return True

    def drop_rows(self, index, name):
        self.ratings = {pair: value for pair, value in self.ratings.items() if pair[index] != name}
        self.views = {row for row in self.views if row[index] != name}

    def get_state(self):
        rows = {(*pair, "rating", value) for pair, value in self.ratings.items() if value != DELETED}
        return rows | {(user, item, "view", value) for user, item, value in self.views}, self.aliases


class SlowCommit(Trace):
    """Holds each transaction's locks a little longer, so that the others queue behind it."""

    def __init__(self, seconds):
        super().__init__(["test"])
        self.seconds = seconds

    def check_commit(self, connection):
        time.sleep(self.seconds)


class Site:
    """The model's operations on Postgres, with ids that start with `prefix`."""

    def __init__(self, store, prefix, directory):
        self.store = store
        self.prefix = prefix
        self.directory = directory

    def write(self, function, *arguments):
        try:
            with self.store.write() as transaction:
                function(transaction, *arguments)
        except NotFoundError:
            return False
        return True

    def build_feedback(self, user, item, value, kind=FeedbackKind.RATING):
        return Feedback(self.prefix + user, self.prefix + item, value, kind, START_TIME + timedelta(seconds=value))

    def rate(self, users, item, value):
        return self.write(write_feedback, [self.build_feedback(user, item, value) for user in users])

    def import_ratings(self, users, item, value):
        rows = [self.build_feedback(user, item, value) for user in users]
        path = self.directory / f"{self.prefix}{value}.csv"
        path.write_text("user,item,rating,time\n" + "".join(f"{r.user},{r.item},{r.value},{r.time}\n" for r in rows))
        imports.import_file(self.store, "ratings", imports.ImportRequest(path))
        return True

    def view(self, user, item, value):
        return self.write(write_feedback, [self.build_feedback(user, item, value, FeedbackKind.VIEW)])

    def unrate(self, user, item):
        return self.write(delete_feedback, [(self.prefix + user, self.prefix + item, FeedbackKind.RATING)])

    def merge(self, visitor, user):
        return self.write(merge_users, self.prefix + visitor, self.prefix + user)

    def erase(self, user):
        return self.write(erase_user, self.prefix + user)

    def delete_item(self, item):
        return self.write(delete_items, [self.prefix + item])

    def create_item(self, item):
        return self.write(write_items, [Item(self.prefix + item)])

    def get_state(self):
        with self.store.database.connection() as connection:
            query = """
                select right(users.id, 1), right(items.id, 1), kind, value from feedback
                join users on users.key = user_key join items on items.key = item_key
                where starts_with(users.id, %s) and not deleted
            """
            rows = set(connection.execute(query, [self.prefix]))
            query = "select right(id, 1), right(alias_of, 1) from users where starts_with(id, %s) and alias_of > ''"
            return rows, dict(connection.execute(query, [self.prefix]).fetchall())

    def read_seen_items(self):
        """What Redis serves for each id."""
        with self.store.database.connection() as connection:
            names = dict(connection.execute("select key, right(id, 1) from items").fetchall())
        _, views = self.store.cache.read_user_views([self.prefix + user for user in USERS], 0)
        seen = [view.state.seen.tolist() if view.state else [] for view in views]
        return {user: {names[key] for key in keys} for user, keys in zip(USERS, seen, strict=True)}


def draw_operation(rng, value):
    user, other_user = rng.sample(USERS, 2)
    item = rng.choice(ITEMS)
    operations = {
        ("rate", (user,), item, value): 3,
        ("rate", (user, other_user), item, value): 2,
        ("import_ratings", (user, other_user), item, value): 2,
        ("view", user, item, value): 2,
        ("unrate", user, item): 1,
        ("merge", user, other_user): 4,
        ("erase", user): 2,
        ("delete_item", item): 1,
        ("create_item", item): 1,
    }
    return rng.choices(list(operations), list(operations.values()))[0]


def run_concurrently(site, operations, rng):
    barrier = threading.Barrier(len(operations))

    def run_operation(operation, delay_seconds, commit_seconds):
        current_trace.set(SlowCommit(commit_seconds))
        barrier.wait()
        time.sleep(delay_seconds)
        return getattr(site, operation[0])(*operation[1:])

    delays = [[rng.uniform(0, 0.01) for _ in operations] for _ in range(2)]
    with ThreadPoolExecutor(len(operations)) as pool:
        return list(pool.map(run_operation, operations, *delays))


def replay(history):
    """Return the model after `history`, or None if an operation's outcome differs from the recorded one."""
    model = SequentialModel()
    return model if all(getattr(model, name)(*rest) == outcome for (name, *rest), outcome in history) else None


@pytest.mark.parametrize("seed", [0, 1])
def test_concurrent_operations_match_a_sequential_order(new_servers, tmp_path, seed):
    rng = random.Random(seed)
    with Store(Settings(**new_servers(), rating_min=0, rating_max=1_000)) as store:
        store.cache.activate_version(0, store.cache.begin_publishing(0))
        for round_index in range(ROUND_COUNT):
            site = Site(store, f"{round_index}-", tmp_path)
            for item in ITEMS:
                site.create_item(item)
            values = iter(rng.sample(range(1, 1_000), 3 + THREAD_COUNT))
            history = []
            for operation in [draw_operation(rng, next(values)) for _ in range(rng.randrange(4))]:
                history.append((operation, getattr(site, operation[0])(*operation[1:])))

            operations = [draw_operation(rng, next(values)) for _ in range(THREAD_COUNT)]
            outcomes = list(zip(operations, run_concurrently(site, operations, rng), strict=True))

            models = filter(None, (replay([*history, *order]) for order in itertools.permutations(outcomes)))
            rows, aliases = site.get_state()
            assert (rows, aliases) in [model.get_state() for model in models], (history, outcomes)
            expected = {user: {row[1] for row in rows if row[0] == aliases.get(user, user)} for user in USERS}
            assert site.read_seen_items() == expected, (history, outcomes)

        with store.database.connection() as connection:
            query = """
                select from feedback where user_key not in (select key from users where alias_of is null)
                    or item_key in (select key from items where id is null)
            """
            assert connection.execute(query).fetchall() == []
