"""Validate compose.yaml with `docker-compose config`, which needs no engine. It is installed from conda-forge."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

from lineartag.stack.binaries import solve_packages

with tempfile.TemporaryDirectory() as prefix:
    asyncio.run(rattler.install(solve_packages(["docker-compose"]), prefix, show_progress=False))
    binary = next(path for path in Path(prefix).rglob("docker-compose") if path.is_file())
    sys.exit(subprocess.run([binary, "config", "--quiet"], cwd=Path(__file__).parent.parent).returncode)
