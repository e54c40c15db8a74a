"""Adds the client's modules to the build, from the repository's src/ or from the copy of them in an sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE_PATTERNS = (
    "__init__.py",
    "py.typed",
    "errors.py",
    "client/*.py",
    "records/*.py",
    "runtime/__init__.py",
    "runtime/atomic_files.py",
    "runtime/owner_key.py",
    "runtime/ports.py",
    "runtime/settings.py",
    "runtime/tls.py",
    "v1/*.py",
    "v1/*.pyi",
)


class ClientSourcesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        is_unpacked_sdist = (root / "PKG-INFO").exists()
        source_directory = root if is_unpacked_sdist else root.parents[1] / "src"
        for pattern in SOURCE_PATTERNS:
            paths = sorted(source_directory.glob(f"lineartag/{pattern}"))
            if not paths:
                raise FileNotFoundError(f"No file in {source_directory} matches lineartag/{pattern}")
            for path in paths:
                build_data["force_include"][str(path)] = path.relative_to(source_directory).as_posix()
