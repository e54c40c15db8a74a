"""Formats, compression, options and batching."""

import os
import threading
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from file_support import read_ratings
from lineartag.application.imports import spool
from lineartag.errors import InvalidInputError
from lineartag.files import sources
from lineartag.files.file_types.items import read_items
from lineartag.files.options import ReadOptions
from lineartag.files.reading.reader import Reader
from lineartag.files.writing import write_csv
from lineartag.records import Feedback

DAY = datetime(2024, 1, 31, tzinfo=UTC)
EXPECTED = [Feedback("7", "007", 4.1, time=DAY), Feedback("8", "7", 1)]
HEADER = ["userId", "movieId", "rating", "date"]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


def write_xlsx_sample(path):
    rows = [[], ["Ratings"], HEADER, [7, "007", 4.1, DAY.date()], [], [8.0, 7, "1"]]
    write_workbook(path, notes=[["From the shop"]], data=rows)


def write_parquet_sample(path):
    cells = [[7.0, 8.0], pl.Series([b"007", b"7"]), pl.Series([4.1, 1], dtype=pl.Float32), [date(2024, 1, 31), None]]
    pl.DataFrame(dict(zip(HEADER, cells, strict=True))).write_parquet(path)


def write_zoned_parquet_sample(path):
    times = pl.Series([DAY, None]).dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns")
    cells = [[7, 8], pl.Series(["007", "7"], dtype=pl.Categorical), [Decimal("4.1"), Decimal("1.0")], times]
    pl.DataFrame(dict(zip(HEADER, cells, strict=True))).write_parquet(path)


def write_csv_sample(path):
    path.write_text("user,item,rating,time\n7,007,4.1,2024-01-31\n8,7,1,\n")


def write_json_lines_sample(path):
    path.write_text('{"user":7.0,"item":"007","rating":4.1,"time":1706659200}\n{"user":8,"item":7,"rating":1}\n')


@pytest.mark.parametrize("container", ["", "gz", "bz2", "xz", "zst", "zip", "pipe"])
@pytest.mark.parametrize(
    "write_sample",
    [write_csv_sample, write_json_lines_sample, write_xlsx_sample, write_parquet_sample, write_zoned_parquet_sample],
)
def test_format_and_compression_are_detected_from_content(tmp_path, write_sample, container):
    plain_path = tmp_path / "plain"
    write_sample(plain_path)
    path = tmp_path / "packed[1]" if container else plain_path
    if container == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(plain_path, "directory/table")
            archive.writestr("__MACOSX/directory/._table", "")
    elif container == "pipe":
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=[plain_path.read_bytes()]).start()
    elif container:
        with xopen(path, "wb", format=container, threads=0) as file:
            file.write(plain_path.read_bytes())
    assert read_ratings(path) == EXPECTED


def test_workbook_errors_name_the_sheets_and_the_row(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", may=[HEADER, [8, 7, 1]], june=[[], HEADER, [], [12345678901234567, 7, 1]]
    )
    with pytest.raises(InvalidInputError, match="'may', 'june' all have the columns"):
        read_ratings(path)
    assert read_ratings(path, sheet="may") == EXPECTED[1:]
    with pytest.raises(InvalidInputError, match=r"row 4: the user .* loses digits"):
        read_ratings(path, sheet="june")


def test_read_options_override_detection(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes("Leser;item;Buch;rating;date\nzoë;x;b;3;01.02.24\n".encode("cp1252"))
    options = {"columns": {"user": "leser", "item": "Buch"}, "encoding": "cp1252", "dates": "dmy"}
    assert read_ratings(path, **options) == [Feedback("zoë", "b", 3, time=datetime(2024, 2, 1, tzinfo=UTC))]
    assert read_ratings(path, **options, ignore=["Date"]) == [Feedback("zoë", "b", 3)]
    with pytest.raises(InvalidInputError, match="no header with the columns leser, Buch, Sterne"):
        read_ratings(path, **options | {"columns": options["columns"] | {"rating": "Sterne"}})
    with pytest.raises(InvalidInputError, match="--column takes user, item"):
        read_ratings(path, columns={"stars": "rating"})
    path.write_text("7\t8\t1\n")
    assert read_ratings(path, header=["item", "user", "rating"]) == EXPECTED[1:]


def test_skip_bad_rows_still_rejects_all_bad_files_and_ambiguous_dates(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("user,item,rating\na,b,9\n8,7,1\n,,x\na,b,1,2\n")
    reader = Reader(ReadOptions(skip_bad_rows=True))
    assert read_ratings(path, reader=reader) == EXPECTED[1:]
    assert reader.skipped_count == 3
    assert [error[:13] for error in reader.row_errors] == [f"a.csv: line {number}" for number in "245"]
    for rows, message in (("a,b,9,", "every row is bad"), ("a,b,1,\na,c,1,1/2/2024", "--dates")):
        path.write_text(f"user,item,rating,time\n{rows}\n")
        with pytest.raises(InvalidInputError, match=message):
            read_ratings(path, skip_bad_rows=True)


@given(st.lists(st.text('a\n\r",', max_size=8), max_size=12), st.integers(12, 40))
def test_block_size_does_not_affect_cells_or_line_numbers(tmp_path, monkeypatch, titles, block_size):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", block_size)
    titles = [f"<{title}>" for title in [*titles, ""]]
    path = tmp_path / "a.csv"
    with path.open("w", newline="") as file:
        write_csv(file, ("item", "title"), [*enumerate(titles), ("", "bad")])
    reader = Reader(ReadOptions(skip_bad_rows=True))
    assert [item.title for item in read_items(reader, path)] == titles
    assert reader.row_errors == [f"a.csv: line {len(path.read_bytes().splitlines())}: the item is empty"]


@pytest.mark.parametrize(
    ("limit", "write_sample", "message"),
    [("MAX_LINE_CHARACTERS", write_csv_sample, "characters long"), ("MAX_WORKBOOK_BYTES", write_xlsx_sample, "limit")],
)
def test_file_over_a_size_limit_is_rejected(tmp_path, monkeypatch, limit, write_sample, message):
    monkeypatch.setattr(sources, limit, 10)
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 1)
    write_sample(tmp_path / "a")
    with pytest.raises(InvalidInputError, match=message):
        read_ratings(tmp_path / "a")


@given(st.lists(st.lists(st.sampled_from(["a", "B", "é", "10", "9", "😀", "\uffff"]), min_size=1), max_size=5))
def test_spool_yields_each_key_in_one_group_in_order(monkeypatch, batches):
    monkeypatch.setattr(spool, "ROWS_PER_SAMPLE", 2)
    with spool.open_spool("key", max_rows=4) as rows:
        for keys in batches:
            rows.add_rows(pl.DataFrame({"key": keys, "index": range(rows.row_count, rows.row_count + len(keys))}))
        groups = [group.sort("key", maintain_order=True).rows() for group in rows.iter_groups()]
    expected = sorted((key, index) for index, key in enumerate(key for keys in batches for key in keys))
    assert [row for group in groups for row in group] == expected
    assert sum(len({key for key, _ in group}) for group in groups) == len({key for key, _ in expected})
