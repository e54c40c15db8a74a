"""The commands `backup` and `restore`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from lineartag.cli.store_connection import get_store
from lineartag.cli.waiting import await_service_restart
from lineartag.errors import InvalidInputError, quote
from lineartag.runtime.atomic_files import replace_atomically
from lineartag.runtime.progress import print_notice, show_progress_bar
from lineartag.runtime.settings import load_settings
from lineartag.storage.admin.backups import Manifest, restore_backup, write_backup
from lineartag.storage.backends.postgres import Database


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
def backup(file: str) -> None:
    """Write all data and models to FILE, or with - to standard output. The site keeps running."""
    database = Database(load_settings().get_required("postgres_url"))
    try:
        with (
            _open_output(file) as output,
            database.snapshot() as snapshot,
            show_progress_bar("Writing", "tables") as advance,
        ):
            manifest = write_backup(snapshot, output, advance)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {quote(file)}: {error.strerror}") from None
    finally:
        database.close()
    print_notice(f"Backed up {_describe_contents(manifest)}.")


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--replace", is_flag=True, help="Restore even if the site has users or items, which are deleted.")
def restore(file: IO[bytes], replace: bool) -> None:
    """Atomically replace all of the site's data with the backup in FILE, or with - from standard input."""
    store = get_store()
    with _make_seekable(file) as source, await_service_restart(store):
        with store.database.transaction() as transaction, show_progress_bar("Reading", "tables") as advance:
            manifest = restore_backup(transaction, source, advance, replace=replace)
        click.echo(f"Restored {_describe_contents(manifest)}, as of {manifest.time:%Y-%m-%d %H:%M:%S} UTC.")


@contextmanager
def _open_output(name: str) -> Iterator[IO[bytes]]:
    """Open standard output or a device directly. A regular file is replaced atomically, with mode 0600."""
    path = Path(name)
    if name == "-" and sys.stdout.isatty():
        raise InvalidInputError("A backup is a zip file. Redirect it, or name a file.")
    if name == "-" or (path.exists() and not path.is_file()):
        with click.open_file(name, "wb") as stream:
            yield stream
    else:
        with replace_atomically(path.resolve(), private=True) as temporary_path, temporary_path.open("wb") as file:
            yield file


@contextmanager
def _make_seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        yield copy


def _describe_contents(manifest: Manifest) -> str:
    template = "{users:,} users, {items:,} items, {feedback:,} rows of feedback and {model_versions:,} model versions"
    return template.format(**manifest.rows)
