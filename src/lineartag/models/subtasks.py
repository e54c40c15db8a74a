"""Parts of a job that other workers can run. Their inputs and results are named arrays."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
ArrayDict = dict[str, NDArray[Any]]
SubtaskRunner = Callable[[int], Arrays]  # Runs the subtask of that index. It must be idempotent.


class TaskGroup(NamedTuple):
    """Subtasks that share their inputs. Another worker rebuilds the runner from `kind` and `inputs`."""

    kind: str
    inputs: Mapping[str, Arrays]
    subtask_count: int = 1


# Submits a group at once, and yields its results in order. Subtasks that no worker has claimed go to the runner.
Executor = Callable[[TaskGroup, SubtaskRunner], Iterator[Arrays]]


def run_locally(group: TaskGroup, runner: SubtaskRunner) -> Iterator[Arrays]:
    """Run each subtask in this process, when its result is requested."""
    return map(runner, range(group.subtask_count))
