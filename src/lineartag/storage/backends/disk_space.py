"""Detection of a full file system under the data directory."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lineartag.errors import UnavailableError
from lineartag.runtime.settings import get_data_directory

MIN_FREE_BYTES = 1 << 20
# Postgres shuts down when it cannot allocate a WAL segment of 16 MiB.
MIN_POSTGRES_FREE_BYTES = 17 << 20
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Raise UnavailableError if the block runs out of space in the data directory, so that its work is retried."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRNOS:
            raise
        message = f"The disk of the data directory {get_data_directory()} is full: {error.strerror}."
        raise UnavailableError(message) from error


def describe_full_disk() -> str:
    """Return a message that names the full disk, or an empty string if the data directory has space.

    Subdirectories are checked too, as each can be a mount point.
    """
    root = get_data_directory()
    for directory, min_free_bytes in (
        (root, MIN_FREE_BYTES),
        (root / "models", MIN_FREE_BYTES),
        (root / "redis", MIN_FREE_BYTES),
        (root / "postgres", MIN_POSTGRES_FREE_BYTES),
    ):
        cause = _check_free_space(directory, min_free_bytes)
        if cause:
            return f"The disk of {directory} is full ({cause}). Free some space, and everything resumes."
    return ""


def _check_free_space(directory: Path, min_free_bytes: int) -> str:
    """Return why `directory` counts as full, or an empty string."""
    try:
        # A write also finds an exhausted quota or inode table.
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(b"\0")
        free_bytes = shutil.disk_usage(directory).free
    except OSError as error:  # A directory that is missing or read-only is not full.
        return str(error.strerror) if error.errno in _NO_SPACE_ERRNOS else ""
    return f"only {free_bytes / 2**20:.1f} MiB of space left" if free_bytes < min_free_bytes else ""
