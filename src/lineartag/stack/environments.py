"""The environment of each supervised process, which holds only the secrets that the process needs."""

import os

from msgspec.structs import replace

from lineartag.runtime.settings import SUPERVISED_VARIABLE, VARIABLE_PREFIX, Settings, get_data_directory
from lineartag.stack.binaries import get_user_cache_root

# Read by the interpreter and its libraries. Other variables, such as PGPASSWORD, can hold secrets.
_RUNTIME_NAMES = ("PATH", "HOME", "LANG", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")
_RUNTIME_PREFIXES = ("PYTHON", "LC_", "LD_", "DYLD_", "GRPC_")
_SERVICES_WITHOUT_BROKER = ("tagger", "crawler")


def get_runtime_environment() -> dict[str, str]:
    """Return this process's environment, reduced to the variables that any program may need to start."""
    names = [name for name in os.environ if name in _RUNTIME_NAMES or name.startswith(_RUNTIME_PREFIXES)]
    return {name: os.environ[name] for name in names}


def build_service_environment(service: str, settings: Settings) -> dict[str, str]:
    """Return the environment from which `service` reads all its settings."""
    settings = replace(settings, key="")
    if service == "web":
        inherited = get_runtime_environment()
        settings = replace(settings, postgres_url="", redis_url="", broker_url="", redis_cluster=False)
    else:
        # Numba caches its compiled code there if the installation is read-only.
        inherited = os.environ | {"XDG_CACHE_HOME": str(get_user_cache_root())}
    if service in _SERVICES_WITHOUT_BROKER and not settings.redis_cluster:  # A cluster's settings must name a broker.
        settings = replace(settings, broker_url="")
    overrides = {VARIABLE_PREFIX + "HOME": str(get_data_directory()), SUPERVISED_VARIABLE: "1"}
    return inherited | settings.to_environment() | overrides
