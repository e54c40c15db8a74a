"""Measures LinearTag and its peers side by side, and prints a Markdown table.

From the root of a fresh clone, on Linux with Python 3.11 and a C compiler (for LightFM):

    python3.11 -m venv ../benchmark-env
    ../benchmark-env/bin/pip install -e . -r benchmarks/requirements.txt
    ../benchmark-env/bin/python -m benchmarks DATA

Times are wall-clock, so run nothing else meanwhile. The directory DATA holds:

    ml1m/ratings.csv           user,item,rating
    ml1m/tags.csv              item,tag
    ml1m/abstracts.jsonl.gz    item and text, for the row "tagged"
    goodbooks/ratings.csv.gz   user,item,rating
    goodbooks/tags.csv.gz      item,tag
    ml-latest-small/           as GroupLens publishes it
"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks import settings, tuning
from benchmarks.data import FOLDS, Fold
from benchmarks.rows import accuracy, edits, speed, tagged
from benchmarks.table import HEADER
from benchmarks.tasks import Tasks
from benchmarks.timing import count_cores

ROWS = {
    "rmse": accuracy.measure_rmse,
    "ndcg": accuracy.measure_ndcg,
    "visible": accuracy.measure_visible,
    "views": accuracy.measure_views,
    "unseen": accuracy.measure_unseen,
    "newcomers": accuracy.measure_new_users,
    "by-time": accuracy.measure_by_time,
    "paper-time": speed.measure_paper_time,
    "online": accuracy.measure_online,
    "tagged": tagged.measure_predicted_tags,
    "edits": edits.measure_edits,
    "profiles": edits.measure_profiles,
    "refit": speed.measure_refit,
}


def main() -> None:
    arguments = _parse_arguments()
    tasks = Tasks(arguments.data, Fold(arguments.fold, arguments.salt))
    start_time = time.monotonic()
    print(f"Fold {arguments.fold}, salt {arguments.salt!r}, {count_cores()} cores\n")
    if not arguments.tune:
        print(*(line.to_markdown() for line in HEADER), sep="\n")
    for name in arguments.rows:
        lines = tuning.SEARCHES[name](tasks) if arguments.tune else (line.to_markdown() for line in ROWS[name](tasks))
        for line in lines:
            print(line, flush=True)
        print(f"{name} done at {time.monotonic() - start_time:.0f} s", file=sys.stderr)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(ROWS)}")
    parser.add_argument("--fold", type=int, choices=range(FOLDS), help=f"0, or {settings.TUNING_FOLD} with --tune")
    parser.add_argument("--salt", default="", help="any text gives another split")
    parser.add_argument("--tune", action="store_true", help="search the grids of these rows' peers instead")
    arguments = parser.parse_intermixed_args()
    names = tuning.SEARCHES if arguments.tune else ROWS
    if unknown := [name for name in arguments.rows if name not in names]:
        parser.error(f"no row {', '.join(unknown)}: choose from {', '.join(names)}")
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a directory")
    arguments.rows = arguments.rows or list(names)
    if arguments.fold is None:
        arguments.fold = settings.TUNING_FOLD if arguments.tune else 0
    return arguments


if __name__ == "__main__":
    main()
