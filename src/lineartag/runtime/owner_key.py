"""The admin key that the recommender stores in the data directory, for commands and clients on the same host."""

from pathlib import Path

import msgspec

from lineartag.runtime.atomic_files import write_private_file
from lineartag.runtime.settings import ProcessIdentity, create_data_directory, get_data_directory


class OwnerKey(msgspec.Struct, frozen=True):
    """The owner's secret, and the only addresses that a client sends it to by default.

    Attributes:
        secret: The key's secret.
        address: The recommender's `address` setting, if it names a proxy or a container. Otherwise empty.
        listeners: The local address of each recommender that uses this data directory, and its process.
    """

    secret: str = ""
    address: str = ""
    listeners: dict[str, ProcessIdentity] = {}

    @staticmethod
    def get_path() -> Path:
        return get_data_directory() / "owner.json"

    @classmethod
    def read(cls, path: Path | None = None) -> "OwnerKey":
        """Return the key in `path` or the data directory. Its secret is empty if the file is missing or unreadable."""
        try:
            return msgspec.json.decode((path or cls.get_path()).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls()

    def write(self) -> None:
        with create_data_directory():
            write_private_file(self.get_path(), msgspec.json.encode(self))

    def get_live_listeners(self) -> dict[str, ProcessIdentity]:
        """Return the listeners that are running. Any local account can bind the port of one that has exited."""
        return {address: process for address, process in self.listeners.items() if process.may_be_running()}

    def get_secret_for(self, address: str) -> str:
        """Return the secret if `address` belongs to this deployment, and otherwise an empty string."""
        return self.secret if address == self.address or address in self.get_live_listeners() else ""

    def resolve_alias(self, address: str, default_listener: str) -> str:
        """Return the listener that `address`, such as `localhost:50051`, refers to; or `address` if there is none.

        `localhost` resolves to both 127.0.0.1 and ::1, and another account can bind the one that the recommender does
        not. `default_listener` is where the settings put a recommender that has not started yet.
        """
        host, _, port = address.removeprefix("dns:///").rpartition(":")
        hosts = ("127.0.0.1", "[::1]") if host.lower() in ("localhost", "0.0.0.0", "[::]") else (host,)
        candidates = [f"{candidate}:{port}" for candidate in hosts]
        return next((listener for listener in (*self.listeners, default_listener) if listener in candidates), address)
