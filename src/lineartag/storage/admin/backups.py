"""Backups: a zip file with a consistent snapshot of every table in COPY's text format. No Postgres binary is needed."""

import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from graphlib import TopologicalSorter
from typing import IO

import msgspec
import psycopg
from psycopg import sql

from lineartag.errors import InvalidInputError, PreconditionError
from lineartag.storage.admin.restores import renew_site_id
from lineartag.storage.backends.postgres import Connection, apply_migrations, fetch_column, fetch_dict, fetch_value
from lineartag.storage.users.erasures import delete_users, find_users_by_digest

MANIFEST_NAME = "lineartag-backup.json"
_MIGRATION_TABLE = "lineartag_migrations"
_STAGING_SCHEMA = "lineartag_restore"
_BLOCK_BYTES = 1 << 20

Progress = Callable[[int, int], None]


class Manifest(msgspec.Struct, frozen=True):
    """A backup's metadata, stored as JSON under these field names. `rows` is the row count of each table."""

    time: datetime
    migrations: list[str]
    rows: dict[str, int]
    sequences: dict[str, int]


def write_backup(snapshot: Connection, file: IO[bytes], progress: Progress = lambda done, total: None) -> Manifest:
    """Write all tables of `snapshot` to `file`. `progress` is called with the finished and total numbers of tables."""
    tables = _list_tables(snapshot)
    rows: dict[str, int] = {}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for table in tables:
            progress(len(rows), len(tables))
            cursor = snapshot.cursor()
            block = bytearray()
            with archive.open(table, "w", force_zip64=True) as member:
                with cursor.copy(_format_sql("copy {} to stdout", table)) as copy:
                    for row in copy:
                        block += row
                        if len(block) > _BLOCK_BYTES:
                            member.write(block)
                            block.clear()
                member.write(block)
            rows[table] = cursor.rowcount
        migrations = fetch_column(snapshot, f"select name from {_MIGRATION_TABLE} order by name")
        manifest = Manifest(fetch_value(snapshot, "select now()"), migrations, rows, _read_sequences(snapshot))
        archive.writestr(MANIFEST_NAME, msgspec.json.encode(manifest))
    return manifest


def load_backup(transaction: Connection, file: IO[bytes], progress: Progress = lambda done, total: None) -> Manifest:
    """Load `file` into the current schema, which must be empty, applying only the migrations that the backup had."""
    with _open_archive(file) as archive:
        manifest = msgspec.json.decode(archive.read(MANIFEST_NAME), type=Manifest)
        apply_migrations(transaction, only=manifest.migrations)
        tables = _list_tables(transaction)
        with _reload_tables(transaction, tables):
            for index, table in enumerate(tables):
                progress(index, len(tables))
                statement = _format_sql("copy {} from stdin", table)
                with archive.open(table) as member, transaction.cursor().copy(statement) as copy:
                    shutil.copyfileobj(member, copy, _BLOCK_BYTES)
    _advance_sequences(transaction, manifest.sequences)
    return manifest


def restore_backup(transaction: Connection, file: IO[bytes], progress: Progress, *, replace: bool) -> Manifest:
    """Replace the site's data with the backup in `file`, which is first loaded and migrated in a staging schema.

    Erasures and key revocations that are later than the backup stay in effect.

    Raises:
        PreconditionError: The site has users or items, and `replace` is False.
        InvalidInputError: `file` is truncated or corrupt.
    """
    is_in_use = fetch_value(transaction, "select exists (select from users) or exists (select from items)")
    if is_in_use and not replace:
        raise PreconditionError("The site has users or items, and a restore deletes them. Add --replace to confirm.")
    live_schema = fetch_value(transaction, "select current_schema()")
    transaction.execute(f"create schema {_STAGING_SCHEMA}; set local search_path = {_STAGING_SCHEMA}")
    manifest = load_backup(transaction, file, progress)
    apply_migrations(transaction)
    tables = _list_tables(transaction)
    sequences = _read_sequences(transaction)
    transaction.execute(_format_sql("set local search_path = {}", live_schema))
    _lock_tables(transaction, tables)
    if is_in_use:  # A key that was revoked since the backup must stay revoked.
        transaction.execute(f"delete from {_STAGING_SCHEMA}.keys")
    transaction.execute(f"insert into {_STAGING_SCHEMA}.keys select * from keys on conflict do nothing")
    new_erasures = _carry_over_erasures(transaction)
    with _reload_tables(transaction, tables):
        for table in tables:
            query = """
                select attname from pg_attribute
                where attrelid = quote_ident(%s)::regclass and attnum > 0 and not attisdropped and attgenerated = ''
            """
            columns = sql.SQL(", ").join(map(sql.Identifier, fetch_column(transaction, query, [table])))
            statement = sql.SQL("insert into {0} ({1}) overriding system value select {1} from {2}")
            source = sql.Identifier(_STAGING_SCHEMA, table)
            transaction.execute(statement.format(sql.Identifier(table), columns, source))
            transaction.execute(_format_sql("analyze {}", table))
    _advance_sequences(transaction, sequences)
    transaction.execute(f"drop schema {_STAGING_SCHEMA} cascade")
    renew_site_id(transaction)
    erased_keys = find_users_by_digest(transaction, new_erasures)
    if erased_keys:
        delete_users(transaction, erased_keys)
        counts = {table: fetch_value(transaction, f"select count(*) from {table}") for table in ("users", "feedback")}
        manifest = msgspec.structs.replace(manifest, rows=manifest.rows | counts)
    return manifest


def _carry_over_erasures(transaction: Connection) -> list[bytes]:
    """Add the site's erasures to the loaded backup, and return the digests of those that are later than the backup."""
    query = f"""
        insert into {_STAGING_SCHEMA}.erasures as restored select * from erasures
        on conflict (digest) do update set time = excluded.time where excluded.time > restored.time returning digest
    """
    return fetch_column(transaction, query)


@contextmanager
def _open_archive(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, KeyError, msgspec.DecodeError, psycopg.DataError, psycopg.IntegrityError):
        raise InvalidInputError("The file is not a complete LinearTag backup. Nothing was changed.") from None


@contextmanager
def _reload_tables(transaction: Connection, tables: list[str]) -> Iterator[None]:
    """Truncate `tables`, and disable their triggers during the block: the backup already has the triggers' output."""
    transaction.execute(_format_sql("truncate {}", *tables))
    for table in tables:
        transaction.execute(_format_sql("alter table {} disable trigger user", table))
    yield
    for table in tables:
        transaction.execute(_format_sql("alter table {} enable trigger user", table))


def _lock_tables(transaction: Connection, tables: list[str]) -> None:
    """Lock `tables`. The services lock them in other orders, so time out and retry before a deadlock is detected."""
    while True:
        try:
            with transaction.transaction():
                transaction.execute("set local lock_timeout = '500ms'")
                transaction.execute(_format_sql("lock table {}", *tables))
                transaction.execute("set local lock_timeout = 0")
            return
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            time.sleep(0.1)


def _list_tables(connection: Connection) -> list[str]:
    """Return the tables in foreign key order. Unlogged tables are omitted, as they hold only work in progress."""
    query = """
        select relname, array(
            select target.relname from pg_constraint join pg_class as target on target.oid = confrelid
            where conrelid = source.oid and confrelid <> source.oid order by 1
        )
        from pg_class as source
        where relkind = 'r' and relpersistence = 'p' and relname <> %s
            and relnamespace = quote_ident(current_schema())::regnamespace
        order by 1
    """
    return list(TopologicalSorter(fetch_dict(connection, query, [_MIGRATION_TABLE])).static_order())


def _read_sequences(connection: Connection) -> dict[str, int]:
    query = "select sequencename, last_value from pg_sequences where schemaname = current_schema() and last_value > 0"
    return fetch_dict(connection, query)


def _advance_sequences(transaction: Connection, values: dict[str, int]) -> None:
    """Never decrease a sequence: `setval` is not rolled back, and keys must stay unique after a failed restore."""
    current_values = _read_sequences(transaction)
    for name, value in values.items():
        if value > current_values.get(name, 0):
            transaction.execute("select setval(to_regclass(quote_ident(%s)), %s)", [name, value])


def _format_sql(statement: str, *names: str) -> sql.Composed:
    """Substitute the quoted, comma-separated identifiers `names` for the placeholder in `statement`."""
    return sql.SQL(statement).format(sql.SQL(", ").join(map(sql.Identifier, names)))
