"""Pin the conda-forge builds of Postgres and Valkey for this platform. Other platforms solve at first use."""

from rattler import LockChannel, LockFile, LockPlatform, Subdir

from lineartag.stack.binaries import CHANNEL, LOCK_FILE, solve_packages

platform = LockPlatform(str(Subdir.current()))
lock = LockFile([platform])
lock.set_channels("default", [LockChannel(CHANNEL)])
for record in solve_packages():
    lock.add_conda_package("default", platform, record)
lock.to_path(LOCK_FILE)
