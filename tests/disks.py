"""A file system that tests can fill without touching the machine's own disk."""

import errno
import shutil
import subprocess
from contextlib import contextmanager

MOUNT_REFUSED = "This user may not mount a tmpfs, which is the disk that the test fills"
# Only what is written takes memory.
CAPACITY_BYTES = 4 << 30
HEADROOM_BYTES = 32 << 20
BLOCK_BYTES = 1 << 16


@contextmanager
def mount_tmpfs(directory):
    """Mount a tmpfs on `directory` for the block. Yields False, and mounts nothing, if that is not permitted."""
    directory.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={CAPACITY_BYTES},mode=700", "tmpfs", directory]
    is_mounted = bool(shutil.which("mount")) and subprocess.run(command, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(mount_point):
    """Leave no space on a tmpfs of `mount_tmpfs` until the block ends."""
    usage = shutil.disk_usage(mount_point)
    assert mount_point.is_mount()
    assert usage.total == CAPACITY_BYTES
    ballast = mount_point / "ballast"
    _resize(mount_point, usage.used + HEADROOM_BYTES)
    try:
        with ballast.open("wb", buffering=0) as file:
            while _write_block(file):
                pass
        yield
    finally:
        ballast.unlink()
        _resize(mount_point, CAPACITY_BYTES)


def _write_block(file):
    try:
        return file.write(bytes(BLOCK_BYTES))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        return 0


def _resize(mount_point, size_bytes):
    subprocess.run(["mount", "-o", f"remount,size={size_bytes}", mount_point], check=True)
