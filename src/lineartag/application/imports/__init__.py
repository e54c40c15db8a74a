"""Importing files, for the command line and for Celery jobs.

An import validates the whole file, stages it in Postgres as batches in one transaction, and applies each batch in a
short transaction of its own. It therefore stores all of the file or nothing, and holds no lock for long.
"""

from lineartag.application.imports.planning import IMPORT_PLANNERS, ImportRequest
from lineartag.application.imports.runner import finish_stalled_imports, import_file

__all__ = ["IMPORT_PLANNERS", "ImportRequest", "finish_stalled_imports", "import_file"]
