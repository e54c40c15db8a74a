"""Times a running site through the interfaces that its users call."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))  # For their browser, and their web sites to crawl.
