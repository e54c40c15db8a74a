"""Runs `lineartag` commands in processes that are forked from a server which has already imported the library.

Most of a command's time in a test would otherwise go to importing NumPy, SciPy and the database drivers.
"""

import multiprocessing
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from lineartag.cli import main

# None of these starts a thread or reads a setting when it is imported.
PRELOADED_COMMANDS = ["access", "backups", "jobs", "lists", "status", "tagger", "training", "transfer"]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([f"lineartag.cli.{name}" for name in PRELOADED_COMMANDS])


def run_forked_command(arguments, environment):
    """Return what `subprocess.run` would for `lineartag ARGUMENTS`, with its output captured as text."""
    with TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = _context.Process(target=_run_command, args=(arguments, environment, paths))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths))


def _run_command(arguments, environment, output_paths):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    main(arguments, prog_name="lineartag")
