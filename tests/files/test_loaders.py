"""Reading each type of file with the default options."""

import csv
import gzip
import zipfile
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from file_support import SCALE, read_interests
from lineartag.errors import InvalidInputError
from lineartag.files import loaders
from lineartag.files.movielens import read_movielens
from lineartag.files.writing import write_csv
from lineartag.records import Feedback, FeedbackKind, Item, ItemTag


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        "user,item,rating\n7,007,4.5\nzoë,b,1\n",
        "\ufeffuser,item,rating\r\n7,007,4.5\r\nzoë,b,1",
        "user,item,rating\r7,007,4.5\rzoë,b,1\r",
        "userId;movieId;Rating\n7;007;4,5\nzoë;b;1\n",
        "RATING\tuser_id\tbook_id\n4.5\t7\t007\n1\tzoë\tb\n",
        'Ratings, March\n\nuser, item, rating,\n 7 , "007", 4.5,\n,,,\n\nzoë,b,1,\n',
        "user\titem\trating\r\n7\t007\t4.5\r\nzoë\tb\t1".encode("utf-16"),
        'sep=;\nUser-ID;ISBN;Book-Rating (1-5);time\n"7" ;"007";4,5;NULL\nzoë;b;1\n\x1a',
        "7::007::4.5::\nzoë::b::1::\n",
        "user,item,rating\n7,007,4.5\nuser,item,rating\nzoë,b,1\n",
        '{"user": 7, "item": "007", "rating": 4.5}\n\n{"userId": "zoë", "item": "b", "rating": "1", "time": null}\n',
    ],
)
def test_dialects_parse_to_the_same_feedback(write_file, content):
    assert loaders.read_feedback(write_file(content), SCALE) == [Feedback("7", "007", 4.5), Feedback("zoë", "b", 1)]


def test_feedback_kind_comes_from_a_column_or_the_default(write_file):
    view = Feedback("a", "b", kind=FeedbackKind.VIEW)
    save = Feedback("a", "b", kind=FeedbackKind.SAVE)
    assert loaders.read_feedback(write_file("user,item,kind\na,b,View\na,b,save\n"), SCALE) == [view, save]
    assert loaders.read_feedback(write_file("user,item\na,b\n"), SCALE, FeedbackKind.VIEW) == [view]


@pytest.mark.parametrize(("unambiguous_date", "month"), [("25/01/2024", 2), ("01/25/2024", 1)])
def test_unambiguous_date_determines_the_date_order(write_file, unambiguous_date, month):
    ratings = loaders.read_feedback(
        write_file(f"user,item,rating,time\na,b,3,01/02/2024\na,c,3,{unambiguous_date}\n"), SCALE
    )
    assert ratings[0].time == datetime(2024, month, 3 - month, tzinfo=UTC)


@pytest.mark.parametrize(
    "cell",
    [
        *("1706659200", "1706659200.0", "1706659200000", "1706659200000000000", "20240131", "20240131000000"),
        *("2024-01-31", "2024-01-31T03:00+03:00", "2024/1/31 0:00", "2024-01-31 00:00:00 UTC", "31.01.2024"),
        *("1/31/24", "1/31/2024 12:00 AM", "31 Jan 2024", "31-Jan-24", '"January 31, 2024 at 3:00 am GMT+3"'),
        *('"Wed, 31 Jan 2024 01:00:00 +0100"', "Wed Jan 31 00:00:00 UTC 2024"),
    ],
)
def test_timestamp_formats_are_parsed(write_file, cell):
    (rating,) = loaders.read_feedback(write_file(f"user,item,rating,time\na,b,3,{cell}\n"), SCALE)
    assert rating.time == datetime(2024, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("1,2,3\n", "no header with the columns user, item"),
        ("user,item,rating\na,b,3\na,c,good\n", "line 3: the rating 'good' is not a number"),
        ("user,item,kind\na,b,poke\n", "'poke' is none of rating, like"),
        ("user,item,rating\na,b,nan\n", "line 2: the rating is empty"),
        ("user,item,rating\na,b,inf\n", "line 2: the value must be a number"),
        ("user,item,rating\na,,3\n", "line 2: the item is empty"),
        ('user,item,rating,note\na,b,3,"two\nlines"\n\na,b,x,\n', "line 5: the rating 'x'"),
        ('user,item,rating\na,"b"c,4\n', "line 2: text follows a closing quote"),
        ("user,item,rating,time\na,b,4,2999-01-01\n", "line 2: .* in the future"),
        ("user,item,rating,time\na,b,4,25/01/2024\na,c,4,01/25/2024\n", "line 3: .* this file's order, dmy"),
        ("user,item,rating,time\na,b,4,24-01-13\n", "more than one date"),
        ("user,item,rating,time\na,b,4,45322\n", "line 2: the time '45322' is not a time"),
        ('{"user": 1e17, "item": "b", "rating": 3}', "loses digits"),
        ('{"user": 1, "item": "b", "rating": 1}\n{"user": true, "item": "b", "rating": 1}', "line 2: .* must be text"),
        ('[\n  {"user": 1}\n]', "JSON array"),
        (gzip.compress(b"user,item,rating\na,b,3\n", mtime=0)[:-9], "cannot be unpacked"),
        (b"\x28\xb5\x2f\xfd broken", "cannot be unpacked"),
        (b"PK\x03\x04 broken", "cannot be unpacked"),
        (b"PAR1 broken", "Parquet file cannot be read"),
        (b"\xd0\xcf\x11\xe0 broken", "workbook cannot be read"),
        ("user,item,rating\na,b,7\n", "line 2: rating 7 is outside the scale"),
        ("user,item,rating\na,b\n", "line 2: the rating is empty"),
        ("user,item,rating\na,b,4,5\n", "line 2: 4 cells under 3 columns"),
        ('user,item,rating\na,"b,4\nc,d,3\n', "line 2: .* quote left open"),
        ("user,item,rating,time\na,b,4,01/02/2024\n", "more than one date"),
        ("user,item,rating,time\na,b,4,March 2024\n", "more than one date"),
        ("user,movieId,bookId,rating\na,b,c,4\n", "'movieId' and 'bookId' could each be the item"),
        ('{"user": "a", "item": "b", "rating": 3}\n{"user": ', "line 2: not one JSON object"),
        ('{"user": "a", "item": "b", "rating": true}', "not a number"),
        ("user,item,rating\nzoë,b,1\n".encode("cp1252"), "line 2: this is not UTF-8 text.*--encoding"),
        ("user,item,rating\na,b,1\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_invalid_file_error_names_the_cause(write_file, content, message):
    with pytest.raises(InvalidInputError, match=f"data.csv: .*{message}"):
        loaders.read_feedback(write_file(content), SCALE)


def test_error_lists_at_most_ten_rows(write_file):
    with pytest.raises(InvalidInputError) as raised:
        loaders.read_feedback(write_file("user,item,rating\n" + "a,b,x\n" * 5_000), SCALE)
    assert str(raised.value).count("line") == 10


def test_empty_item_cells_are_unset(write_file):
    items = loaders.read_items(write_file('id,title,genres,hidden\n1,"Up, Up",Drama|War,no\n2,,a|b,\n'))
    assert items == [
        Item("1", title="Up, Up", hidden=False, tags=[ItemTag("Drama"), ItemTag("War")]),
        Item("2", tags=[ItemTag("a"), ItemTag("b")]),
    ]


def test_other_columns_of_items_become_attributes(write_file):
    content = ",id,year,isbn,price,new,cast,tags\n0,1,1995,0140,\"1,5\",TRUE,\"['a, b', 'c']\",[]\n"
    added = {"year": 1995, "isbn": "0140", "price": "1,5", "new": True, "cast": ["a, b", "c"]}
    assert loaders.read_items(write_file(content)) == [Item("1", tags=[], added_attributes=added)]
    assert loaders.read_items(write_file("id;price\n1;1,5\n"))[0].added_attributes == {"price": 1.5}


@pytest.mark.parametrize("cell", ["1,250.75", "1.250,75", "1\u00a0250,75", "1'250.75", "1.25075E+03"])
def test_attribute_with_thousands_separators_is_a_number(write_file, cell):
    assert loaders.read_items(write_file(f"id\tprice\n1\t{cell}\n"))[0].added_attributes == {"price": 1250.75}


@pytest.mark.parametrize(
    ("cell", "is_reported"), [("$12.50", True), ("12 €", True), ("1,250", True), ("007", False), ("1e5", False)]
)
def test_amount_kept_as_text_is_reported(write_file, capsys, cell, is_reported):
    assert loaders.read_items(write_file(f"id\tprice\n1\t{cell}\n"))[0].added_attributes == {"price": cell}
    assert ("bounds will not match" in capsys.readouterr().err) == is_reported


def test_markdown_fence_is_skipped(write_file):
    assert [item.id for item in loaders.read_items(write_file("```csv\nid,title\n1,Up\n```\n"))] == ["1"]
    assert [item.id for item in loaders.read_items(write_file("```\nid\n1\n```\n"))] == ["1"]


def test_nested_attribute_is_dropped_with_a_warning(write_file, capsys):
    (item,) = loaders.read_items(write_file('{"id": 1, "zip": "10115", "meta": {"a": 1}}'))
    assert item.added_attributes == {"zip": "10115"}
    assert "leaving out nested or very long values of the column 'meta'" in capsys.readouterr().err


def test_quotes_inside_a_cell_are_text(write_file):
    items = loaders.read_items(write_file('id\ttitle\n1\t12" single\n2\t"Weird" Al\n3\t"a\tb"\n'))
    assert [item.title for item in items] == ['12" single', '"Weird" Al', "a\tb"]


def test_tags_are_grouped_by_item_without_predicted_rows(write_file):
    content = "item,tag,relevance,source\n1,a,,\n2,a,0.9,predicted\n1,b,0.25,applied\n"
    assert loaders.read_tags(write_file(content)) == [Item("1", tags=[ItemTag("a"), ItemTag("b", 0.25)])]


def test_genome_tag_names_come_from_the_vocabulary_file(write_file):
    scores = write_file("movieId,tagId,relevance\n1,1,0.025\n1,2,0.9\n", "genome-scores.csv")
    with pytest.raises(InvalidInputError, match=r"needs genome-tags\.csv"):
        loaders.read_tags(scores)
    write_file("tagId,tag\n1,007\n2,toys\n", "genome-tags.csv")
    assert loaders.read_tags(scores) == [Item("1", tags=[ItemTag("007", 0.025), ItemTag("toys", 0.9)])]


def test_genome_releases_of_2014_and_2021_are_read(write_file):
    write_file("0\t007\t61\n", "tags.dat")
    expected = [Item("1", tags=[ItemTag("007", 0.03)])]
    assert loaders.read_tags(write_file("1\t0\t0.03\n", "tag_relevance.dat")) == expected
    assert loaders.read_tags(write_file("tag,item_id,score\n007,1,0.03\n", "glmer.csv")) == expected


def test_dictionary_has_one_tag_per_line(write_file):
    assert loaders.read_dictionary(write_file("\ufeffsalt, pepper\r\n\r\n C++ \r\n", "tags.txt")) == [
        "salt, pepper",
        "C++",
    ]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffUser ID;Interest\r\n7;Lock, Stock\r\n7; jazz \r\n007;\r\n",
        'user,Favourite Movies,music\n7,"Lock, Stock|",jazz\n007,,\n',
        '{"user": 7, "films": ["Lock, Stock"], "groups": ["jazz"]}\n{"user": "007", "interests": []}\n',
    ],
)
def test_interests_are_read_from_rows_or_lists(write_file, content):
    interests = {}
    for user, names in read_interests(write_file(content)):
        interests.setdefault(user, []).extend(names)
    assert interests == {"7": ["Lock, Stock", "jazz"], "007": []}


def test_interests_file_without_a_known_column_is_rejected(write_file):
    with pytest.raises(InvalidInputError, match="no row has an interest"):
        read_interests(write_file("user,hobby\na,chess\n"))


ids = st.text("'=+-@,\";a1. ", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(ids, ids), min_size=1, max_size=5))
def test_exported_ids_round_trip_and_are_not_formulas(write_file, pairs):
    path = write_file("")
    with path.open("w", newline="") as output:
        write_csv(output, ("user", "item", "rating"), [(*pair, 3) for pair in pairs])
    assert [(rating.user, rating.item) for rating in loaders.read_feedback(path, SCALE)] == pairs
    cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
    assert not any(cell.startswith(("=", "+", "@", "-a")) for cell in cells)


CSV_RELEASE = {
    "movies.csv": "movieId,title,genres\n1,Amélie (2001),Comedy|Romance\n2,Bare,(no genres listed)\n".encode(),
    "ratings.csv": b"userId,movieId,rating,timestamp\n9,1,4.0,1706659200\n",
}
RELEASE_1M = {
    "movies.dat": "1::Amélie (2001)::Comedy|Romance\n2::Bare::(no genres listed)\n".encode("latin-1"),
    "ratings.dat": b"9::1::4::1706659200\n",
    "users.dat": b"",
}
RELEASE_10M = {
    "movies.dat": RELEASE_1M["movies.dat"].decode("latin-1").replace("|Romance", "").encode(),
    "ratings.dat": RELEASE_1M["ratings.dat"],
    "tags.dat": b"9::1::Romance::1\n9::2:: ::1\n",
}
RELEASE_100K = {
    "u.genre": b"unknown|0\nComedy|1\nRomance|2\n\n",
    "u.item": "1|Amélie (2001)|01-Jan-2001||http://films.example|0|1|1\n2|Bare||||1|0|0\n".encode("latin-1"),
    "u.data": b"9\t1\t4\t1706659200\n",
}


@pytest.mark.parametrize("release", [CSV_RELEASE, RELEASE_1M, RELEASE_10M, RELEASE_100K])
def test_movielens_is_read_from_a_directory_or_a_zip(tmp_path, write_file, release):
    with zipfile.ZipFile(tmp_path / "ml.zip", "w") as archive:
        for name, content in release.items():
            archive.write(write_file(content, name), f"ml/{name}")
    films = [Item("1", "Amélie (2001)", tags=[ItemTag("Comedy"), ItemTag("Romance")]), Item("2", "Bare", tags=[])]
    expected = films, [Feedback("9", "1", 4, time=datetime(2024, 1, 31, tzinfo=UTC))]
    assert read_movielens(tmp_path, SCALE) == read_movielens(tmp_path / "ml.zip", SCALE) == expected


def test_directory_without_movielens_files_is_rejected(tmp_path):
    with pytest.raises(InvalidInputError, match="not a MovieLens release"):
        read_movielens(tmp_path, SCALE)


@given(st.lists(st.text("'= \t\r\n\",a", max_size=5).filter(str.strip), min_size=1, max_size=4))
def test_exported_titles_round_trip(write_file, titles):
    path = write_file("")
    with path.open("w", newline="") as output:
        write_csv(output, ("item", "title"), enumerate(titles))
    assert [item.title for item in loaders.read_items(path)] == titles
