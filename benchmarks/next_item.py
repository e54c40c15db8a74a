"""Predicts each user's last event from all earlier ones, and prints nDCG@10 over the whole catalogue.

    ./run python -m benchmarks.next_item EVENTS TAGS [--validation] [--rectools PYTHON]

EVENTS has the columns user, item and time, and every row counts as a view. With --rectools, the interpreter of the
environment that `benchmarks/peers/transformers.py` describes, each transformer trains for as long as LinearTag's fit
took. Times are wall-clock, so run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.serving.site import run_command
from benchmarks.table import HEADER, Line

PEER_SCRIPT = Path(__file__).parent / "peers" / "transformers.py"
# Small models with a high learning rate, since they have only minutes on the CPU. They have not been tuned further.
_SHARED_SETTINGS = {"n_factors": 64, "n_heads": 1, "dropout_rate": 0.1, "batch_size": 32}
TRANSFORMERS = [
    {"model": "sasrec", "n_blocks": 1, "session_max_len": 50, "lr": 0.005, **_SHARED_SETTINGS},
    {"model": "hstu", "n_blocks": 1, "session_max_len": 50, "lr": 0.005, **_SHARED_SETTINGS},
]


def split_last_events(path: Path, is_validation: bool = False) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each user's earlier events and their last one, both in time order."""
    events = pl.read_csv(path, columns=["user", "item", "time"], infer_schema=False)
    events = events.sort(pl.col("time").cast(pl.Int64), maintain_order=True)
    later_count = pl.int_range(pl.len()).reverse().over("user")
    return events.filter(later_count > int(is_validation)), events.filter(later_count == int(is_validation))


def measure_next_item(arguments: argparse.Namespace, directory: Path) -> Iterator[Line]:
    train, test, lists = (directory / f"{name}.csv" for name in ("train", "test", "lists"))
    train_events, test_events = split_last_events(arguments.events, arguments.validation)
    train_events.write_csv(train)
    test_events.write_csv(test)

    files = "--train", train, "--test", test, "--tags", arguments.tags, "--lists", lists
    (seconds,) = json.loads(run_command("evaluate", "ratings", *files, "--kind", "view", "--json"))["fit_seconds"]
    our_result = compute_ndcg(test_events, lists)
    yield Line("nDCG@10 of the next item", f"{our_result:.4f}, fitted in {seconds:.0f} s")
    for settings in TRANSFORMERS if arguments.rectools else ():
        peer_seconds = seconds * arguments.time_factor
        command = (
            arguments.rectools,
            "-P",
            PEER_SCRIPT,
            train,
            arguments.tags,
            lists,
            peer_seconds,
            json.dumps(settings),
        )
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        peer_result = compute_ndcg(test_events, lists)
        peer = f"{peer_result:.4f}, {settings['model']} after {peer_seconds:.0f} s"
        yield Line("The same", f"{our_result:.4f}", peer, f"{our_result / peer_result:.2f}×")


def compute_ndcg(test: pl.DataFrame, lists_path: Path) -> float:
    lists = pl.read_csv(lists_path, columns=["user", "item"], infer_schema=False)
    gains = lists.with_columns(gain=1 / (pl.int_range(pl.len()).over("user") + 2).log(2))
    return test.join(gains, ["user", "item"])["gain"].sum() / len(test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("events", type=Path, metavar="EVENTS")
    parser.add_argument("tags", type=Path, metavar="TAGS")
    parser.add_argument("--validation", action="store_true", help="drop each last event, and predict the one before")
    parser.add_argument("--rectools", metavar="PYTHON")
    parser.add_argument("--time-factor", type=float, default=1, help="multiplies the transformers' training time")
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(*(line.to_markdown() for line in HEADER), sep="\n")
        for line in measure_next_item(parser.parse_args(), Path(temporary_directory)):
            print(line.to_markdown(), flush=True)
