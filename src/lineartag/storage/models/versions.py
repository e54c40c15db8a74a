"""Immutable model versions: named arrays that are stored in Postgres in chunks, and memory-mapped once per host."""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lineartag.errors import UnavailableError
from lineartag.models.subtasks import Arrays
from lineartag.runtime.settings import get_data_directory
from lineartag.storage.backends import postgres
from lineartag.storage.backends.disk_space import translate_disk_errors
from lineartag.storage.backends.postgres import Connection, Database, fetch_dict, fetch_value, to_json_param

CHUNK_BYTES = 8 << 20
MAX_STORED_VERSIONS = 5
# A partial download of this age was left by a process that crashed.
DOWNLOAD_TIMEOUT_SECONDS = 3_600


class ModelPurpose(StrEnum):
    RECOMMENDER = "recommender"
    TAGGER = "tagger"


class ModelVersion(NamedTuple):
    number: int
    details: dict[str, Any]
    age_seconds: float


UNTRAINED = ModelVersion(0, {}, 0.0)


def save_version(transaction: Connection, purpose: ModelPurpose, arrays: Arrays, details: object) -> int:
    """Store the next version and return its number. Old versions are deleted, except the served one."""
    postgres.acquire_lock(transaction, postgres.AdvisoryLock.VERSIONS)
    query = """
        insert into model_versions (purpose, version, details)
        select %(purpose)s, coalesce(max(version), 0) + 1, %(details)s from model_versions where purpose = %(purpose)s
        returning version
    """
    version: int = fetch_value(transaction, query, {"purpose": purpose.value, "details": to_json_param(details)})
    for chunk in encode_array_chunks(arrays):
        transaction.execute("insert into model_chunks values (%s, %s, %s, %s, %b)", [purpose.value, version, *chunk])
    query = """
        delete from model_versions where purpose = %s and version <= %s
            and (purpose, version) not in (select 'recommender', served_version from site)
    """
    transaction.execute(query, [purpose.value, version - MAX_STORED_VERSIONS])
    return version


def encode_array_chunks(arrays: Arrays) -> Iterator[tuple[str, int, memoryview]]:
    """Yield (array name, chunk index, bytes) for the .npy file of each array."""
    for name, array in arrays.items():
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        content = file.getbuffer()
        for position, start in enumerate(range(0, len(content), CHUNK_BYTES)):
            yield name, position, content[start : start + CHUNK_BYTES]


def list_versions(connection: Connection, purpose: ModelPurpose) -> list[ModelVersion]:
    """Return the stored versions, oldest first."""
    return _select_versions(connection, "purpose = %s order by version", [purpose.value])


def get_latest_version(connection: Connection, purpose: ModelPurpose) -> ModelVersion:
    """Return the newest stored version, or UNTRAINED."""
    return [UNTRAINED, *list_versions(connection, purpose)][-1]


def get_served_version(connection: Connection) -> ModelVersion:
    """Return the recommender's published version, or UNTRAINED."""
    condition = "purpose = 'recommender' and version = (select served_version from site)"
    return [UNTRAINED, *_select_versions(connection, condition, [])][-1]


def set_served_version(connection: Connection, version: int) -> None:
    connection.execute("update site set served_version = %(v)s where served_version <> %(v)s", {"v": version})


def read_header(connection: Connection, version: int) -> Arrays:
    """Return the arrays `name` and `format` of a recommender version, without reading its weights."""
    query = """
        select array_name, bytes from model_chunks
        where purpose = 'recommender' and version = %s and array_name in ('name', 'format')
    """
    rows = connection.execute(query, [version], binary=True)
    return {name: np.load(io.BytesIO(content), allow_pickle=False) for name, content in rows}


def load_arrays(database: Database, purpose: ModelPurpose, version: int) -> Arrays:
    """Return a version's arrays, memory-mapped from this host's cache, into which they are downloaded if necessary."""
    with database.snapshot() as snapshot:
        query = """
            select version, version || '-' || to_char(create_time, 'YYYYMMDDHH24MISSUS')
            from model_versions where purpose = %s
        """
        # The time is in the name because a restored database reuses version numbers.
        names = fetch_dict(snapshot, query, [purpose.value])
        if version not in names:
            raise UnavailableError(f"Version {version} of the {purpose} is no longer stored")
        cache = get_data_directory() / "models" / f"{database.site_id}-{purpose}"
        directory = cache / names[version]
        if not directory.exists():
            with translate_disk_errors():
                _download_arrays(snapshot, purpose, version, directory)
            for old in cache.glob("[0-9]*-*"):
                if int(old.name.partition("-")[0]) < version and old.name not in names.values():
                    shutil.rmtree(old, ignore_errors=True)
    return {path.stem: np.load(path, mmap_mode="r", allow_pickle=False) for path in directory.iterdir()}


def _download_arrays(snapshot: Connection, purpose: ModelPurpose, version: int, directory: Path) -> None:
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for leftover in directory.parent.glob("tmp*"):
        with suppress(OSError):
            if leftover.stat().st_mtime < time.time() - DOWNLOAD_TIMEOUT_SECONDS:
                shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        partial = Path(temporary_directory, "arrays")
        partial.mkdir()
        query = "select array_name, bytes from model_chunks where purpose = %s and version = %s order by 1, position"
        for name, chunk in snapshot.cursor(binary=True).stream(query, [purpose.value, version]):
            with (partial / f"{name}.npy").open("ab") as file:
                file.write(chunk)
                file.flush()
                os.fsync(file.fileno())
        with suppress(OSError):  # Another process on this host finished its download first.
            partial.rename(directory)


def _select_versions(connection: Connection, condition: str, parameters: list[str]) -> list[ModelVersion]:
    query = "select version, details, extract(epoch from now() - create_time)::float from model_versions where "
    return [ModelVersion(*row) for row in connection.execute(query + condition, parameters)]
