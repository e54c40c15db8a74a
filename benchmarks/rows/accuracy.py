"""Rating error and the quality of lists."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from benchmarks import settings
from benchmarks.fits import fit_default_model
from benchmarks.peers.lists import ListPeer, MostLiked
from benchmarks.peers.ratings import MyFm
from benchmarks.table import Line, compare_errors, compare_gains, format_settings
from benchmarks.tasks import Task, Tasks
from benchmarks.timing import time_call


def measure_rmse(tasks: Tasks) -> Iterator[Line]:
    for task, peer in (
        (tasks.ml1m, settings.MYFM_ML1M),
        (tasks.goodbooks, settings.MYFM_GOODBOOKS),
        (tasks.unseen_items, settings.MYFM_ML1M),
    ):
        peer_result, _ = evaluate_myfm(task, peer)
        yield compare_errors(
            f"RMSE, {task.title}", fit_default_model(task).result.compute_rmse(task), peer_result, format_settings(peer)
        )


def measure_ndcg(tasks: Tasks) -> Iterator[Line]:
    yield _compare_with_peer(tasks.ml1m, settings.EASE_ML1M)
    yield _compare_with_peer(tasks.goodbooks, settings.EASE_GOODBOOKS)


def measure_visible(tasks: Tasks) -> Iterator[Line]:
    for task, peer in ((tasks.ml1m, settings.TFIDF_ML1M.chosen), (tasks.goodbooks, settings.TFIDF_GOODBOOKS.chosen)):
        measure = f"nDCG@10 from the visible profile and standing, {task.title}"
        our_result = task.compute_ndcg(fit_default_model(task).result.create_scorer(task, visible_only=True))
        yield compare_gains(measure, our_result, task.compute_ndcg(peer.fit(task)), format_settings(peer))
        yield compare_gains(measure, our_result, _compute_our_ndcg(task), "our full model")


def measure_views(tasks: Tasks) -> Iterator[Line]:
    yield _compare_with_peer(tasks.views, settings.ALS_VIEWS.chosen)


def measure_unseen(tasks: Tasks) -> Iterator[Line]:
    yield _compare_with_peer(tasks.unseen_items, settings.LIGHTFM_UNSEEN.chosen)


def measure_new_users(tasks: Tasks) -> Iterator[Line]:
    before = tasks.before_new_users
    for count, task in tasks.new_users.items():
        known = task.test.train.take(np.isin(task.test.train.users, before.test.held_out.users))
        our_result = task.compute_ndcg(fit_default_model(before).result.fold_in(task, known).create_scorer(task))
        ease = settings.EASE_NEW_USERS[count].chosen
        for peer, scorer in ((MostLiked(), MostLiked().fit(before)), (ease, ease.fit(before, task))):
            yield compare_gains(f"nDCG@10, {task.title}", our_result, task.compute_ndcg(scorer), format_settings(peer))


def measure_by_time(tasks: Tasks) -> Iterator[Line]:
    for peer in (MostLiked(), settings.EASE_BY_TIME.chosen):
        yield _compare_with_peer(tasks.latest, peer)


def measure_online(tasks: Tasks) -> Iterator[Line]:
    task = tasks.ml1m
    learned = fit_default_model(tasks.before_online).result.fold_in(task, task.test.train)
    measure = f"RMSE with a tenth of the ratings learned online, {task.title}"
    yield compare_errors(
        measure, learned.compute_rmse(task), fit_default_model(task).result.compute_rmse(task), "our refit"
    )


@cache
def evaluate_myfm(task: Task, peer: MyFm) -> tuple[float, float]:
    """Its RMSE, and the seconds that its fit took."""
    predict, seconds = time_call(lambda: peer.fit(task))
    return task.compute_rmse(predict(*task.pairs)), seconds


def _compare_with_peer(task: Task, peer: ListPeer) -> Line:
    return compare_gains(
        f"nDCG@10, {task.title}", _compute_our_ndcg(task), task.compute_ndcg(peer.fit(task)), format_settings(peer)
    )


@cache
def _compute_our_ndcg(task: Task) -> float:
    return task.compute_ndcg(fit_default_model(task).result.create_scorer(task))
