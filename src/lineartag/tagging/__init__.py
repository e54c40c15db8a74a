"""Learning tags from tagged and untagged pages (Leksin and Nikolenko, 2013). Does no I/O."""

from lineartag.tagging.types import Document, Labels

__all__ = ["Document", "Labels"]
