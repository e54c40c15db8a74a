"""Fail if a lock file names a package mirror or a local path, from which other machines cannot install."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PUBLIC_URL_PREFIXES = {
    "uv.lock": ("https://pypi.org/", "https://files.pythonhosted.org/"),
    "src/lineartag/stack/binaries.lock": ("https://conda.anaconda.org/conda-forge/",),
}

violations = {
    f"{name}: {source}"
    for name, prefixes in PUBLIC_URL_PREFIXES.items()
    for source in re.findall(r'\w+://[^\s"]+|(?<=registry = ")[^"]+|(?<=path = ")[^"]+', (ROOT / name).read_text())
    if not source.startswith(prefixes)
}
if violations:
    sys.exit("\n".join(["Not a public host:", *sorted(violations)[:10]]))
