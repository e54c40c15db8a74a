"""Leases on the rows of a Postgres table: the SQL that claims, renews, checks and releases them.

A row is leased while it holds its owner's token and its end time is in the future. Every statement of the owner matches
the token, so it has no effect once another process has claimed the row. Jobs, subtasks, crawls and crawled hosts each
declare a `LeaseTable`, and add only the query that chooses which rows to claim. `application.leases` has the thread
that renews a lease.

Two kinds of work do not use this module. The claim on a stream entry is part of Redis's consumer group, and shares only
the renewal thread. A staged import has no owner: each batch is applied and deleted in one transaction under a row lock,
so any number of processes can share an import.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from uuid import UUID

from lineartag.storage.backends.postgres import Connection, fetch_value

RowLockMode = Literal["key share", "no key update"]


class Lease(NamedTuple):
    key: int | str
    token: UUID


@dataclass(frozen=True, kw_only=True)
class LeaseTable:
    """A table whose rows are leased.

    Attributes:
        key: The column or SQL expression that identifies a row.
        seconds: How long a lease lasts after its claim or its last renewal.
    """

    name: str
    key: str
    seconds: float
    token_column: str = "lease_token"
    end_column: str = "lease_end"

    @property
    def new_end(self) -> str:
        """The SQL expression for the end of a lease that starts now."""
        return f"now() + interval '{self.seconds} seconds'"

    @property
    def is_expired(self) -> str:
        """The SQL condition that a row's end time has passed."""
        return f"{self.name}.{self.end_column} <= now()"

    def build_claim(self, token: str = "gen_random_uuid()") -> str:
        """Return the SQL assignments that lease a row under the SQL expression `token`."""
        return f"{self.token_column} = {token}, {self.end_column} = {self.new_end}"

    def update(self, connection: Connection, lease: Lease, *assignments: str, **values: object) -> bool:
        """Update the row of `lease`. Return False, and change nothing, if its token is stale.

        Args:
            assignments: SQL assignments without parameters, such as `attempts = attempts - 1`.
            values: New values, by column name.
        """
        return bool(connection.execute(self._build_update(assignments, values), [*values.values(), *lease]).rowcount)

    def renew(self, connection: Connection, lease: Lease, *assignments: str, **values: object) -> bool:
        """Extend `lease`, even an expired one whose token is still current. The other arguments are as for `update`."""
        return self.update(connection, lease, f"{self.end_column} = {self.new_end}", *assignments, **values)

    def renew_unlocked(self, connection: Connection, leases: Sequence[Lease]) -> None:
        """Extend `leases` in one statement, which skips locked rows so that it neither waits nor deadlocks."""
        query = f"""
            update {self.name} set {self.end_column} = {self.new_end} where {self.key} in (
                select {self.key} from {self.name} where {self.key} = any(%s) and {self.token_column} = any(%s)
                for update skip locked
            )
        """
        connection.execute(query, [[lease.key for lease in leases], [lease.token for lease in leases]])

    def release(
        self, connection: Connection, lease: Lease, *assignments: str, delay_seconds: float | None = 0, **values: object
    ) -> bool:
        """End `lease`, and make its row due after `delay_seconds`, or never if that is None. See `update`."""
        release = f"{self.token_column} = null, {self.end_column} = now() + make_interval(secs => %s)"
        query = self._build_update([release, *assignments], values)
        return bool(connection.execute(query, [delay_seconds, *values.values(), *lease]).rowcount)

    def lock(self, transaction: Connection, lease: Lease, mode: RowLockMode, condition: str = "true") -> bool:
        """Lock the row of `lease`. Return False if its token is stale or the SQL `condition` is false."""
        query = f"select {condition} from {self.name} where {self.key} = %s and {self.token_column} = %s for {mode}"
        return bool(fetch_value(transaction, query, lease))

    def _build_update(self, assignments: Iterable[str], columns: Iterable[str]) -> str:
        changes = ", ".join([*assignments, *(f"{column} = %s" for column in columns)])
        return f"update {self.name} set {changes} where {self.key} = %s and {self.token_column} = %s"
