"""Time and memory. A timed fit starts from the task's columns, and leaves out predicting."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import settings
from benchmarks.fits import PAPER_MODELS, Paper, compile_paper_models, fit_default_model
from benchmarks.peers.ratings import CornacMf, MyFm
from benchmarks.rows.accuracy import evaluate_myfm
from benchmarks.table import Line, format_settings
from benchmarks.tasks import Task, Tasks
from benchmarks.timing import count_cores, measure_compilation_seconds, measure_median_seconds, time_call


class Run(NamedTuple):
    seconds: float
    rmse: float
    settings: Paper | CornacMf | MyFm

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, RMSE {self.rmse:.4f} {format_settings(self.settings)}"


def measure_paper_time(tasks: Tasks) -> Iterator[Line]:
    task = tasks.ml1m
    peer = min(_vary_threads(settings.CORNAC_FULL_RANK), key=partial(_time_two_epochs, task))
    predict, seconds = time_call(partial(peer.fit, task))
    peer_result = Run(seconds, task.compute_rmse(predict(*task.pairs)), peer)
    compile_paper_models(task)
    for model in PAPER_MODELS:
        fit, seconds = time_call(partial(model.fit, task))
        our_result = Run(seconds, fit.compute_rmse(task), model)
        yield Line(
            f"{peer.epochs} epochs of the paper's model, {task.title}",
            str(our_result),
            str(peer_result),
            _format_speedup(our_result, peer_result),
        )
    yield _measure_compilation("all of the paper's models", partial(compile_paper_models, task))


def measure_refit(tasks: Tasks) -> Iterator[Line]:
    """Time the default model's whole refit, which gives both ratings and lists, beside each peer's fit."""
    task = tasks.ml1m
    run = fit_default_model(task)
    our_result = (
        f"{run.seconds:.1f} s ({run.compiling_seconds:.1f} s compiling), {run.peak_bytes / 1e9:.2f} GB, "
        f"RMSE {run.result.compute_rmse(task):.4f}, nDCG@10 {task.compute_ndcg(run.result.create_scorer(task)):.4f}"
    )

    def compare(peer_seconds: float, peer_description: str) -> Line:
        speed = f"{peer_seconds / run.seconds:.2f}× the speed"
        return Line(f"The default refit, {task.title}", our_result, peer_description, speed)

    rmse, seconds = evaluate_myfm(task, settings.MYFM_ML1M)
    yield compare(seconds, str(Run(seconds, rmse, settings.MYFM_ML1M)))
    ndcg = task.compute_ndcg(settings.EASE_ML1M.fit(task))
    seconds = measure_median_seconds(partial(settings.EASE_ML1M.fit, task))
    yield compare(seconds, f"{seconds:.2f} s, nDCG@10 {ndcg:.4f} {format_settings(settings.EASE_ML1M)}")
    cornac = _find_fastest_cornac(task)
    yield compare(cornac.seconds, str(cornac))


def _find_fastest_cornac(task: Task) -> Run:
    """Return the fastest run that reaches TARGET_RMSE, or else the most accurate one. Both favour Cornac."""
    peers = (variant for peer in settings.CORNAC_SHORTLIST for variant in _vary_threads(peer))
    errors = dict(peer.find_min_epochs(task, settings.TARGET_RMSE) for peer in peers)
    max_error = max(settings.TARGET_RMSE, min(errors.values()))
    runs = [
        Run(measure_median_seconds(partial(peer.fit, task)), error, peer)
        for peer, error in errors.items()
        if error <= max_error
    ]
    return min(runs, key=lambda run: run.seconds)


def _vary_threads(peer: CornacMf) -> list[CornacMf]:
    """Its threads share the factors without locks, so more of them are not always faster."""
    return [peer._replace(threads=count) for count in sorted({1, count_cores()})]


def _time_two_epochs(task: Task, peer: CornacMf) -> float:
    return measure_median_seconds(partial(peer._replace(epochs=2).fit, task))


def _format_speedup(our_result: Run, peer_result: Run) -> str:
    return f"{peer_result.seconds / our_result.seconds:.2f}× the speed"


def _measure_compilation(subject: str, function: Callable[[], object]) -> Line:
    cold, cached = measure_compilation_seconds(function)
    return Line(f"Compiling {subject}", f"{cold:.2f} s cold, {cached:.2f} s cached")
