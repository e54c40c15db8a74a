"""Progress bars and notices. They go to standard error, so that standard output contains only results."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from lineartag.runtime.terminal import escape_controls

T = TypeVar("T")

# A bar appears only after this delay, and only on a terminal.
DELAY_SECONDS = 0.3


def print_notice(message: str) -> None:
    """Print `message` without corrupting an active progress bar."""
    tqdm.write(escape_controls(message), file=sys.stderr)


def track_progress(values: Iterable[T], label: str, unit: str) -> Iterable[T]:
    """Return an iterable over `values` that displays how many have been consumed."""
    return tqdm(values, label, unit=f" {unit}", unit_scale=True, leave=False, delay=DELAY_SECONDS, disable=None)


@contextmanager
def show_progress_bar(label: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Display a progress bar, and yield a callback that takes the completed count and the total count."""
    with tqdm(desc=label, unit=f" {unit}", leave=False, delay=DELAY_SECONDS, miniters=0, disable=None) as bar:

        def update_bar(completed_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(completed_count - bar.n)

        yield update_bar
