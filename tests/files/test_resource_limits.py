"""Small files that expand enormously are rejected or read within limits on memory and CPU time."""

import gzip
import json
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

MAX_RESIDENT_BYTES = 330 << 20
# It imports the reader once, and forks for each path on standard input. The limits stop a runaway reader. They are
# loose, as the threads of Polars reserve memory that they never touch.
SERVER_SCRIPT = """
import json, os, resource, sys
from pathlib import Path

from lineartag.errors import InvalidInputError
from lineartag.files.loaders import read_items

for line in sys.stdin:
    if os.fork():
        _, status = os.wait()
        if status:
            print(json.dumps([f"the reader crashed with wait status {status}", 0]), flush=True)
        continue
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    try:
        outcome = f"item count: {len(read_items(Path(line.strip())))}"
    except InvalidInputError as error:
        outcome = str(error)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "linux":  # Its unit is KiB, and only there is the memory of the workbook parser limited.
        peak = max(peak, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) << 10
    print(json.dumps([outcome, peak]), flush=True)
    os._exit(0)
"""


@pytest.fixture(scope="module")
def read_with_limits():
    """A function that returns the item count or the error message for a path, after checking the peak memory."""
    command = [sys.executable, "-c", SERVER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def read_path(path):
            print(path, file=server.stdin, flush=True)
            outcome, peak_bytes = json.loads(server.stdout.readline())
            assert peak_bytes < MAX_RESIDENT_BYTES
            return outcome

        yield read_path


@pytest.mark.parametrize(
    ("prefix", "repeated", "count", "suffix", "expected"),
    [
        ('id,tags\n1,"[', "'a', ", 720_000, ']"\n', "line 2: a list in one cell exceeds"),
        ('id,tags\n1,"[', "'a' ", 900_000, ']"\n', "line 2: a list in one cell exceeds"),
        ("id,tags\n1,", "a|", 1_800_000, "\n", "line 2: a list in one cell exceeds"),
        ('id,attributes\n1,"{""a"":[', "[],", 900_000, '0]}"\n', "line 2: the attributes exceed"),
        ("id,title\n1,a", ",", 15_000_000, "\n", "line 2: its row exceeds"),
        ("id,title\n1,a", ",", 500_000, "\n", "line 2: it has 500,002 cells"),
        ("id,title\n1,", '"\n"' + "," * 1_000, 15_000, "\n", "line 2: its row exceeds"),
        (",".join(["id", *map(str, range(1_999))]), "\n1", 100_000, "\n", "item count: 1"),
        ("", "x", 15_000_000, "\n", "no header"),
        ('{"id": 1, "tags": [', "[],", 5_000_000, "[]]}\n", "line 1: it exceeds"),
        ('{"id": 1, "tags": ', "[", 500_000, "\n", "line 1: not one JSON object"),
        ('{"id": 1, "tags": ' + "[" * 700, "]", 700, "}\n", "nested too deeply"),
        ('{"id": 1', "0", 400, "}\n", "longer than 255"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_oversized_text_row_uses_bounded_memory(read_with_limits, tmp_path, prefix, repeated, count, suffix, expected):
    path = tmp_path / "items.gz"
    path.write_bytes(gzip.compress((prefix + repeated * count + suffix).encode(), compresslevel=1))
    assert expected in read_with_limits(path)


@pytest.mark.parametrize(
    ("last_row", "last_column", "expected"),
    [(2, 999, "item count: 1"), (300_000, 2, "item count: 1"), (30_000, 999, "stray cell")],
)
def test_stray_cell_in_a_workbook_uses_bounded_memory(read_with_limits, tmp_path, last_row, last_column, expected):
    with xlsxwriter.Workbook(tmp_path / "items.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["id", "a"])
        sheet.write(last_row, last_column, "note")
    assert expected in read_with_limits(tmp_path / "items.xlsx")


def test_long_shared_string_in_many_cells_is_rejected(read_with_limits, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "items.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", *["x" * 32_000] * 20_000])
    assert "memory limit" in read_with_limits(tmp_path / "items.xlsx")


def test_huge_cell_in_a_workbook_is_rejected(read_with_limits, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "small.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", "PLACEHOLDER"])
    with (
        zipfile.ZipFile(tmp_path / "small.xlsx") as small,
        zipfile.ZipFile(tmp_path / "items.xlsx", "w", zipfile.ZIP_DEFLATED) as huge,
    ):
        for name in small.namelist():
            huge.writestr(name, small.read(name).replace(b"PLACEHOLDER", b"x" * 150_000_000 * ("Strings" in name)))
    assert "memory limit" in read_with_limits(tmp_path / "items.xlsx")


@pytest.mark.parametrize(
    ("row_count", "column", "expected"),
    [
        (1, pl.lit("x" * 20_000_000).alias("title"), "row 1: it exceeds"),
        (1, pl.lit("tag").repeat_by(2_000_000).alias("tags"), "row 1: it exceeds"),
        (600, pl.lit("x" * 1_000_000).alias("title"), "the title has 1,000,000 characters"),
    ],
    ids=["text", "list", "dictionary"],
)
def test_oversized_parquet_value_is_rejected(read_with_limits, tmp_path, row_count, column, expected):
    pl.DataFrame({"id": range(row_count)}).with_columns(column).write_parquet(tmp_path / "items", statistics=False)
    assert expected in read_with_limits(tmp_path / "items")
