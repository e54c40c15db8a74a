"""Process identification that is safe against pid reuse. It is separate from `settings`, as clients have no psutil."""

import psutil

from lineartag.runtime.settings import ProcessIdentity


def identify_process(pid: int) -> ProcessIdentity:
    # Relative to boot, because psutil's absolute creation time changes when the system clock is set.
    return ProcessIdentity(pid, psutil.Process(pid).create_time() - psutil.boot_time())
