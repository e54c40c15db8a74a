"""Installs Postgres and Valkey from conda-forge into a cache directory, on first use."""

import asyncio
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs
from filelock import FileLock

from lineartag.errors import LinearTagError
from lineartag.runtime.settings import get_data_directory

if TYPE_CHECKING:
    from rattler import RepoDataRecord

CHANNEL = "https://conda.anaconda.org/conda-forge/"
# A Postgres data directory opens only with the major version that created it.
PACKAGES = ("postgresql 18.*", "valkey-server 9.*")
LOCK_FILE = Path(__file__).with_name("binaries.lock")


def get_user_cache_root() -> Path:
    """Return the user's cache directory, or `cache` in the data directory if that cannot be written."""
    root = platformdirs.user_cache_path()
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root if os.access(root, os.W_OK) else get_data_directory() / "cache"


def install_binaries(log: Callable[[str], None]) -> Path:
    """Return the directory that contains `postgres`, `initdb` and `valkey-server`, installing them if necessary."""
    # Postgres refuses to run as root, and the account that it then uses cannot read root's home directory.
    cache = Path("/var/cache/lineartag") if os.geteuid() == 0 else get_user_cache_root() / "lineartag"
    prefix = cache / f"programs-{hashlib.sha256(LOCK_FILE.read_bytes()).hexdigest()[:10]}"
    completion_marker = prefix / "complete"
    if not completion_marker.exists():
        umask = os.umask(0o022)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(cache / "install.lock"):
                if not completion_marker.exists():
                    log(f"Installing Postgres and Valkey from conda-forge into {cache} (first start only)")
                    _install_packages(prefix, cache / "downloads")
                    completion_marker.touch()
        except Exception as error:  # rattler's exceptions have no common base class.
            raise LinearTagError(
                f"Cannot install Postgres and Valkey: {error}\n"
                "Check the network, or set LINEARTAG_POSTGRES_URL and LINEARTAG_REDIS_URL to existing servers."
            ) from error
        finally:
            os.umask(umask)
    return prefix / "bin"


def solve_packages(packages: Sequence[str] = PACKAGES) -> list["RepoDataRecord"]:
    """Resolve the conda match specs in `packages`, and their dependencies, for this platform."""
    import rattler

    return asyncio.run(rattler.solve([CHANNEL], packages, virtual_packages=rattler.VirtualPackage.detect()))


def _install_packages(prefix: Path, download_directory: Path) -> None:
    import rattler

    shutil.rmtree(prefix, ignore_errors=True)
    environment = rattler.LockFile.from_path(LOCK_FILE).default_environment()
    records_by_platform = environment.conda_repodata_records() if environment else {}
    records = records_by_platform.get(str(rattler.Subdir.current())) or solve_packages()
    asyncio.run(rattler.install(records, prefix, cache_dir=download_directory, show_progress=os.isatty(2)))
    shutil.rmtree(download_directory, ignore_errors=True)
