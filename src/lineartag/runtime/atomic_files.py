"""Atomic file writes: a reader sees the old content or the new content, even after a crash."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(path: Path, *, private: bool) -> Iterator[Path]:
    """Yield an empty temporary file, which is synced and renamed to `path` if the block raises no exception.

    Args:
        path: The file to create or replace. The temporary file has its directory and its suffix.
        private: If True, only the owner can read the result. Otherwise it keeps the mode of the file that it
            replaces, and a new file has the default mode.
    """
    temporary_path = path.with_name(f".{os.urandom(16).hex()}{path.suffix}")
    keeps_mode = not private and path.exists()
    temporary_path.touch(0o600 if private or keeps_mode else 0o666, exist_ok=False)
    try:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file)
        if keeps_mode:
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_private_file(path: Path, content: bytes) -> None:
    """Atomically write `content` to a file that only its owner can read."""
    with replace_atomically(path, private=True) as temporary_path:
        temporary_path.write_bytes(content)
