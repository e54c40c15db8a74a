"""A write in progress: its connection, and the outbox events that commit with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from lineartag.storage.backends.postgres import Connection, fetch_value, iter_chunks

KEYS_PER_MESSAGE = 500


class Topic(StrEnum):
    """What an outbox event says about its keys."""

    FEEDBACK = "feedback"  # These users wrote or deleted feedback.
    EDITS = "edits"  # These users edited their profiles, stated interests or had impressions.
    ERASED = "erased"  # The keys are the fields of one `Erasure`.
    ITEMS = "items"  # These items changed.
    RETAGGED = "retagged"  # These items' tags changed, so the profiles of their users are stale.
    PAGES = "pages"  # These pages may need tagging.


@dataclass
class Transaction:
    """The transaction of `Store.write()`.

    To avoid deadlocks, writers take locks in one order: the catalogue, items by key, then users by id.
    """

    connection: Connection
    events: list[tuple[Topic, list[int]]] = field(default_factory=list)
    is_import: bool = False

    def add_event(self, topic: Topic, keys: Iterable[int]) -> None:
        """Add outbox events for `keys`, or none if there are no keys."""
        self.events += [(topic, list(chunk)) for chunk in iter_chunks(sorted(keys), KEYS_PER_MESSAGE)]

    def add_catalogue_event(self) -> None:
        """Add the outbox event for a change to the catalogue that affects no item."""
        if (Topic.ITEMS, []) not in self.events:
            self.events.append((Topic.ITEMS, []))

    def lock_catalogue(self) -> int:
        """Become the catalogue's only writer, and return the revision of this transaction's changes."""
        return self._catalogue_revision

    @cached_property
    def _catalogue_revision(self) -> int:
        query = "update site set catalogue_revision = catalogue_revision + 1 returning catalogue_revision"
        return int(fetch_value(self.connection, query))
