"""Searches the peers' grids. Each search yields a line for every setting and changes no file."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks import settings
from benchmarks.peers.lists import ListPeer
from benchmarks.table import format_settings
from benchmarks.tasks import Scorer, Task, Tasks

# Listing for all of goodbooks' users would take most of the search.
MAX_USERS = 6500


def _tune_cornac(tasks: Tasks) -> Iterator[str]:
    for peer in settings.CORNAC_GRID:
        stopped, error = peer.find_min_epochs(tasks.ml1m, settings.TUNING_TARGET_RMSE)
        start_time = time.process_time()
        stopped.fit(tasks.ml1m)
        yield f"RMSE {error:.4f} in {time.process_time() - start_time:.2f} CPU s {format_settings(stopped)}"


def _tune_new_users(tasks: Tasks) -> Iterator[str]:
    for count, task in tasks.new_users.items():
        grid = settings.EASE_NEW_USERS[count].grid
        yield from _report_best(task, ((peer, peer.fit(tasks.before_new_users, task)) for peer in grid))


def _tune_visible(tasks: Tasks) -> Iterator[str]:
    yield from _search(tasks.ml1m, settings.TFIDF_ML1M.grid)
    yield from _search(tasks.goodbooks, settings.TFIDF_GOODBOOKS.grid)


def _search(task: Task, grid: Sequence[ListPeer]) -> Iterator[str]:
    return _report_best(task, ((peer, peer.fit(task)) for peer in grid))


def _report_best(task: Task, fitted: Iterable[tuple[ListPeer, Scorer]]) -> Iterator[str]:
    gains = {}
    for peer, scorer in fitted:
        gains[peer] = task.compute_ndcg(scorer, MAX_USERS)
        yield f"nDCG@10 {gains[peer]:.4f} {format_settings(peer)}"
    best = max(gains, key=gains.__getitem__)
    yield f"Best on {task.title}: {gains[best]:.4f} {format_settings(best)}\n"


SEARCHES: dict[str, Callable[[Tasks], Iterator[str]]] = {
    "visible": _tune_visible,
    "views": lambda tasks: _search(tasks.views, settings.ALS_VIEWS.grid),
    "unseen": lambda tasks: _search(tasks.unseen_items, settings.LIGHTFM_UNSEEN.grid),
    "newcomers": _tune_new_users,
    "by-time": lambda tasks: _search(tasks.before_latest, settings.EASE_BY_TIME.grid),
    "refit": _tune_cornac,
}
