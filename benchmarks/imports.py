"""Times imports against Postgres's own COPY, and exports, on a stack that it starts in a temporary directory.

./run python benchmarks/imports.py RATINGS.csv [COPIES | ROW]

The file has the columns user, item and rating, all numbers. ROW starts the names of the rows to run, or is "again".
With COPIES, it imports that many copies of the users, in random order, and nothing else.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
import psutil
import psycopg
import xlsxwriter

from lineartag.runtime.settings import load_settings

ROUNDS = 3
COPY = "copy feedback (user_key, item_key, value, time, kind, occurrence) from stdin (format csv)"
# Not the child's own figure from the kernel, which starts at the size of the process that it was forked from.
SAMPLE_SECONDS = 0.02


def run_command(*arguments: object) -> tuple[float, float]:
    """The whole process's seconds, and its greatest resident size in MB."""
    start_time = time.perf_counter()
    peak = 0
    command = [sys.executable, "-m", "lineartag", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        sys.exit(process.stderr.read().decode())
    return time.perf_counter() - start_time, peak / 1e6


@contextmanager
def empty_site(postgres_url: str) -> Iterator[psycopg.Connection]:
    """It has no services, which would start learning the profiles on the same cores."""
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute("create database benchmark")
        os.environ["LINEARTAG_POSTGRES_URL"] = url = f"{postgres_url.rpartition('/')[0]}/benchmark"
        run_command("export", "ratings")  # Creates the tables.
        server.execute("checkpoint")
        with psycopg.connect(url, autocommit=True) as connection:
            yield connection
        server.execute("drop database benchmark with (force)")


def time_copy(postgres_url: str, ratings: pl.DataFrame, path: Path) -> float:
    """The rows are ready as the table holds them, with keys for ids."""
    event_time = pl.from_epoch("timestamp") if "timestamp" in ratings.columns else pl.lit("2024-01-31")
    rows = ratings.select("user", "item", "rating", time=event_time, kind=pl.lit("rating"), occurrence=pl.lit(""))
    rows.write_csv(path, include_header=False, datetime_format="%F %T")
    with empty_site(postgres_url) as connection, path.open("rb") as file:
        start_time = time.perf_counter()
        with connection.cursor().copy(COPY) as copy:
            while block := file.read(1 << 20):
                copy.write(block)
        return time.perf_counter() - start_time


def write_xlsx(ratings: pl.DataFrame, path: Path) -> None:
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([ratings.columns, *ratings.iter_rows()]):
            sheet.write_row(number, 0, row)


def compare_with_copy(postgres_url: str, name: str, ratings: pl.DataFrame, path: Path, rounds: int) -> None:
    writers = {".csv": pl.DataFrame.write_csv, ".jsonl": pl.DataFrame.write_ndjson, ".xlsx": write_xlsx}
    writers.get(path.suffix, pl.DataFrame.write_parquet)(ratings, path)
    our_result = []
    copies = []
    for _ in range(rounds):
        copies.append(time_copy(postgres_url, ratings, path.with_name("copy")))
        with empty_site(postgres_url) as connection:
            our_result.append(run_command("import", "ratings", path))
            assert connection.execute("select count(*) from feedback").fetchone() == (len(ratings),)
    seconds = median(entry for entry, _ in our_result)
    copy = median(copies)
    print(
        f"| {name} | {seconds:.1f} s | {copy:.1f} s | {seconds / copy:.2f} | {our_result[0][1]:,.0f} MB |", flush=True
    )


def run_rows(postgres_url: str, ratings: pl.DataFrame, directory: Path, copies: int, name_prefix: str) -> None:
    print("| File | Import | COPY | Ratio | Memory |\n|---|---|---|---|---|")
    if copies:
        ratings = pl.concat(ratings.with_columns(pl.col("user") * copies + copy) for copy in range(copies))
    times = np.sort(np.random.default_rng(0).integers(10**9, 17 * 10**8, len(ratings)))
    logged = ratings.sample(fraction=1, shuffle=True, seed=0).with_columns(timestamp=times)
    if copies:
        compare_with_copy(
            postgres_url, f"CSV, {len(logged):,} rows in random order, with times", logged, directory / "a.csv", 1
        )
        return
    for name, frame, suffix, rounds in (
        ("CSV, by user", ratings, ".csv", ROUNDS),
        ("CSV, in random order, with times", logged, ".csv", ROUNDS),
        ("Parquet", ratings, ".parquet", 1),
        ("JSON Lines", ratings, ".jsonl", 1),
        ("xlsx", ratings, ".xlsx", 1),
    ):
        if name.startswith(name_prefix):
            compare_with_copy(postgres_url, name, frame, directory / f"a{suffix}", rounds)
    if "again".startswith(name_prefix):
        ratings.write_csv(path := directory / "a.csv")
        with empty_site(postgres_url):
            run_command("import", "ratings", path)
            for command in (("import", "ratings", path), ("export", "ratings", "-o", directory / "out.csv")):
                print("| Then `{} {}` | {:.1f} s | | | {:,.0f} MB |".format(*command[:2], *run_command(*command)))


def main() -> None:
    ratings = pl.read_csv(sys.argv[1])
    selection = sys.argv[2] if sys.argv[2:] else ""
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"LINEARTAG_HOME": f"{directory}/home", "LINEARTAG_GRPC_PORT": "0", "LINEARTAG_WEB_PORT": "0"}
        Path(directory).chmod(0o755)
        run_command("up", "--detach")
        try:
            settings = load_settings()
            os.environ |= {"LINEARTAG_HOME": f"{directory}/other", "LINEARTAG_REDIS_URL": settings.redis_url}
            copies, name_prefix = (int(selection), "") if selection.isdigit() else (0, selection)
            run_rows(settings.postgres_url, ratings, Path(directory), copies, name_prefix)
        finally:
            os.environ["LINEARTAG_HOME"] = f"{directory}/home"
            run_command("down")


if __name__ == "__main__":
    main() if len(sys.argv) in (2, 3) else sys.exit(__doc__)
