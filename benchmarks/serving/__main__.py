"""Starts a site on a new data directory, loads and trains it, and times it from this process. Prints a Markdown table.

    ./run python -m benchmarks.serving DIRECTORY [ROW...] [--home HOME]

DIRECTORY has items.csv, tags.csv and ratings.csv, as `benchmarks.generated` writes them. The row `warm` loads
events.csv into an empty --home instead, and `trend` needs such a site with times. Times are wall-clock, so run
nothing else meanwhile.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.serving import calls, commands, lists, pages, ratings, scan, sizes, warm
from benchmarks.serving.site import CRAWLED_HOST, Site, run_command, time_command
from benchmarks.table import HEADER, Line

ROWS = {
    "load": sizes.measure_load,
    "refit": sizes.measure_refit,
    "warm": warm.measure_warm_refit,
    "footprint": sizes.measure_footprint,
    "scan": scan.compare_with_scan,
    "new-items": scan.measure_new_items,
    "cost": lists.measure_cost,
    "freshness": lists.measure_freshness,
    "trend": lists.measure_trend_delay,
    "pages": pages.measure_screens,
    "commands": commands.measure_commands,
    "tasks": commands.measure_tasks,
    "exports": commands.measure_exports,
    "calls": calls.measure_calls,
    "memory": ratings.measure_memory,
    "sustained": ratings.measure_throughput,
    "backups": commands.measure_backups,
}


def run_rows(directory: Path, rows: list[str]) -> Iterator[Line]:
    yield from HEADER
    yield time_command("up", "--detach")
    site = Site(directory)
    for name in rows:
        yield from ROWS[name](site)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"all but warm and trend by default: {', '.join(ROWS)}")
    parser.add_argument("--home", help="a data directory that is kept, so that later runs can leave out load and refit")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no row {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {f"LINEARTAG_{name}": "0" for name in ("GRPC_PORT", "WEB_PORT", "REFIT_MINUTES")}
        os.environ |= {"LINEARTAG_HOME": arguments.home or home, "LINEARTAG_PRIVATE_HOSTS": CRAWLED_HOST}
        try:
            default_rows = [name for name in ROWS if name not in ("warm", "trend")]
            first = [] if arguments.home else ["load", "refit"]
            for line in run_rows(arguments.directory, list(dict.fromkeys(first + (arguments.rows or default_rows)))):
                print(line.to_markdown(), flush=True)
        finally:
            run_command("down")
