"""Ambiguous input is parsed if it has one plausible interpretation, and is otherwise rejected with the cause."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter
from hypothesis import example, given
from hypothesis import strategies as st

from file_support import SCALE, read_interests, read_items, read_ratings
from lineartag.errors import InvalidInputError
from lineartag.files import loaders, sources
from lineartag.files.cells.escaping import RESERVED_VALUES
from lineartag.files.movielens import read_movielens
from lineartag.files.writing import write_csv, write_json_lines
from lineartag.records import ANY_SCALE, FeedbackKind, Item, ItemTag, RatingScale


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_text(content, encoding)
        return path

    return write


@pytest.fixture(params=["one batch", "a batch for each line"])
def batching(request, monkeypatch):
    if request.param != "one batch":
        monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 1)


def get_tag_names(items):
    return {item.id: [tag.name for tag in item.tags or ()] for item in items}


def test_rows_of_one_item_are_merged(write_file, batching):
    content = 'sku,name,tag,size\nk,Kettle,steel,\np,Pan,iron,28\nk,Kettle,"tea, coffee",2\nk,,steel,\n'
    kettle_tags = [ItemTag("steel"), ItemTag("tea, coffee")]
    assert read_items(write_file(content)) == [
        Item("p", "Pan", tags=[ItemTag("iron")], added_attributes={"size": 28}),
        Item("k", "Kettle", tags=kettle_tags, added_attributes={"size": 2}),
    ]


@pytest.mark.parametrize(("column", "key"), [("id", "p1"), ("url", "https://blog.example/1")])
def test_rows_of_one_page_are_merged(write_file, batching, column, key):
    (page,) = loaders.read_pages(write_file(f"{column},text,tag\n{key},On rye,bread\n{key},,rye\n"))
    assert (page.text, get_tag_names([page.item])) == ("On rye", {key: ["bread", "rye"]})


def test_conflicting_rows_of_one_item_are_reported(write_file, capsys):
    assert read_items(write_file("id,title\n1,Old\n1,New\n")) == [Item("1", "New")]
    assert "line 3 replaces 'Old' with 'New' for '1'" in capsys.readouterr().err


def test_valid_rows_are_merged_if_the_last_row_is_skipped(write_file, batching):
    path = write_file("id,tag,hidden\n1,a,no\n1,b,no\n1,c,perhaps\n")
    assert get_tag_names(read_items(path, skip_bad_rows=True)) == {"1": ["a", "b"]}


@pytest.mark.parametrize(
    ("header", "values", "message"),
    [
        ("value", ["1", "1"], "'value' is 1.*--kind like"),
        ("rating", ["1.0"] * 10, "--kind like"),
        ("rating", ["0.8", "0.95"], "is 0.95.*Convert fractions"),
        ("score", ["4", "80%"], "line 3: the rating '80%' is a percentage"),
    ],
)
def test_values_that_are_not_on_the_scale_are_rejected(write_file, header, values, message):
    path = write_file(f"user,item,{header}\n" + "".join(f"u,{i},{value}\n" for i, value in enumerate(values)))
    with pytest.raises(InvalidInputError, match=message):
        read_ratings(path)


def test_values_of_one_are_accepted_where_their_meaning_is_declared(write_file, batching):
    path = write_file("user,item,value\nu,a,1\nu,b,1\n")
    assert [like.kind for like in read_ratings(path, kind=FeedbackKind.LIKE)] == ["like", "like"]
    assert [rating.value for rating in read_ratings(path, columns={"rating": "value"})] == [1, 1]
    assert len(read_ratings(path, RatingScale(0, 1))) == len(read_ratings(path, ANY_SCALE)) == 2
    assert len(read_ratings(write_file("user,item,value,kind\nu,a,1,rating\n"))) == 1
    assert len(read_ratings(write_file("user,item,value\nu,a,1\nu,b,4\nu,c,1\n"))) == 3


@pytest.mark.parametrize(("high", "expected"), [(100, 80), (1, 0.8)])
def test_percentage_is_read_on_a_scale_of_percentages_or_fractions(write_file, high, expected):
    assert read_ratings(write_file("user,item,score\nu,a,80%\n"), RatingScale(0, high))[0].value == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('item,tag\n1,folk|blues\n2,"Crosby, Stills"\n', {"1": ["folk", "blues"], "2": ["Crosby, Stills"]}),
        ('item,tags\n1,"folk, blues"\n2,jazz\n', {"1": ["folk", "blues"], "2": ["jazz"]}),
        ('item,tag\n1,"{folk,blues}"\n2,[live]\n3,\\N\n', {"1": ["folk", "blues"], "2": ["[live]"]}),
        ('{"item": 1, "tags": ["folk", "a|b"]}\n', {"1": ["folk", "a|b"]}),
        ("item,tag,relevance,source\n1,a|b,1.0,applied\n", {"1": ["a|b"]}),
    ],
)
def test_tags_file_may_have_lists(write_file, batching, content, expected):
    assert get_tag_names(loaders.read_tags(write_file(content))) == expected


@pytest.mark.parametrize("separator", ["|", ";"])
def test_one_separator_applies_to_the_whole_file(write_file, batching, separator, capsys):
    path = write_file(f'id,tags\n1,"Home, Garden"\n2,"Home, Garden{separator}Tools"\n')
    assert get_tag_names(read_items(path)) == {"1": ["Home, Garden"], "2": ["Home, Garden", "Tools"]}
    assert f"split at '{separator}' only" in capsys.readouterr().err
    path = write_file(f'user,films\na,"I, Robot"\nb,"I, Robot{separator}Up"\n')
    assert read_interests(path) == [("a", ["I, Robot"]), ("b", ["I, Robot", "Up"])]


def test_array_literal_does_not_determine_the_separator(write_file):
    path = write_file("id\ttags\n1\t['a|b']\n2\tc, d\n")
    assert get_tag_names(read_items(path)) == {"1": ["a|b"], "2": ["c", "d"]}


@pytest.mark.parametrize("cell", ["23/11/07", "23.11.07", "23-11-07 10:00"])
def test_two_digit_year_requires_a_date_order(write_file, cell):
    path = write_file(f"user,item,rating,date\nu,a,4,{cell}\n")
    with pytest.raises(InvalidInputError, match=r"line 2: .*--dates dmy or ymd"):
        read_ratings(path)
    assert read_ratings(path, dates="ymd")[0].time.date().isoformat() == "2023-11-07"
    assert read_ratings(path, dates="dmy")[0].time.date().isoformat() == "2007-11-23"


def test_two_digit_year_above_31_determines_the_date_order(write_file):
    ratings = read_ratings(write_file("user,item,rating,date\nu,a,4,03/02/01\nu,b,4,99/12/31\n"))
    assert [rating.time for rating in ratings] == [datetime(2003, 2, 1, tzinfo=UTC), datetime(1999, 12, 31, tzinfo=UTC)]


@pytest.mark.parametrize("cell", ["3/25/65", "25-Mar-65"])
def test_two_digit_year_is_not_read_as_decades_ahead(write_file, cell):
    with pytest.raises(InvalidInputError, match="may be in 1965 or 2065"):
        read_items(write_file(f"id,published\n1,{cell}\n"))


@pytest.mark.parametrize("cell", ["9.78014E+12", "9,78014E+12", "1e+05", "1.2345678901234568e+17"])
def test_id_in_exponent_notation_is_rejected(write_file, cell):
    with pytest.raises(InvalidInputError, match=r"line 3: the item .* loses digits"):
        read_ratings(write_file(f"user;item;rating\nu;1e5;4\nu;{cell};4\n"))


@pytest.mark.parametrize("cell", [1234567890123456, "9.78014E+12"])
def test_rounded_id_in_a_workbook_is_rejected(tmp_path, cell):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", 123456789012345, cell])
    with pytest.raises(InvalidInputError, match=r"row 3: the item .* loses digits"):
        read_items(tmp_path / "a.xlsx")


def test_id_with_a_zero_fraction_is_reported(write_file, capsys):
    assert read_items(write_file("id\n12.0\n")) == [Item("12.0")]
    assert "7.0 differs from 7" in capsys.readouterr().err


@pytest.mark.parametrize("label", ["TOTAL", "Grand Total", "Subtotal:", "Total (2 items)", "Итого", "(2 rows)"])
def test_summary_row_is_a_bad_row(write_file, label):
    path = write_file(f"id,title,stock\ntotal,Total Recall,4\n{label},,4\n")
    with pytest.raises(InvalidInputError, match=r"line 3: .* summary row"):
        read_items(path)
    assert [item.id for item in read_items(path, skip_bad_rows=True)] == ["total"]
    with pytest.raises(InvalidInputError, match=r"line 3: .* summary row"):
        read_ratings(write_file(f"user,item,rating\nu,a,4\n{label},1,4\n"))


@pytest.mark.parametrize("marker", ["\\N", "NULL", "NA", "nan", "NaN", "None", "<NA>"])
def test_null_marker_is_an_empty_cell(write_file, marker, capsys):
    path = write_file(f"id,title,tags,price\n1,{marker},{marker},{marker}\n2,B,b,3\n")
    assert read_items(path)[0] == Item("1")
    assert f"reading {marker} as an empty cell" in capsys.readouterr().err
    assert read_ratings(write_file(f"user,item,rating,event_id\nu,a,4,{marker}\n"))[0].event_id is None
    with pytest.raises(InvalidInputError, match=r"line 2: the user is empty .* null marker"):
        read_ratings(write_file(f"user,item,rating\n{marker},a,4\n"))


def test_text_that_resembles_a_null_marker_is_kept(write_file):
    assert read_items(write_file("id,region\n1,NA\n2,EU\n"))[0].added_attributes == {"region": "NA"}
    assert read_items(write_file('{"id": "NA", "title": "None"}')) == [Item("NA", "None")]
    assert loaders.read_dictionary(write_file("tag\nnull\n")) == ["null"]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('{jazz,"rock, pop",NULL}', ["jazz", "rock, pop"]),
        ('{"12\\" single",it\'s}', ['12" single', "it's"]),
        ('c("jazz", "rock, pop", NA)', ["jazz", "rock, pop"]),
        ("['jazz', \"it's\", nan, None]", ["jazz", "it's"]),
        ("['jazz' 'rock, pop']", ["jazz", "rock, pop"]),
        ("('jazz',)", ["jazz"]),
        ("{'jazz'}", ["jazz"]),
        ("[jazz, hard rock]", ["jazz", "hard rock"]),
        ("{}", []),
        ("character(0)", []),
    ],
)
def test_array_literals_of_dumps_are_lists(write_file, cell, expected):
    (item,) = read_items(write_file(f"id\ttags\tmoods\n1\t{cell}\t{cell}\n"))
    assert get_tag_names([item]) == {"1": expected}
    assert item.added_attributes == {"moods": expected}


def test_python_list_of_objects_is_read_as_tag_names(write_file):
    assert get_tag_names(read_items(write_file("id\ttags\n1\t[{'id': 3, 'name': 'War'}]\n"))) == {"1": ["War"]}


@pytest.mark.parametrize("cell", ["['jazz', 'ro", '{"jazz": 1}', "{{a,b},{c,d}}", "#REF!"])
def test_malformed_list_is_not_a_tag(write_file, cell):
    with pytest.raises(InvalidInputError, match="line 2: the tags"):
        read_items(write_file(f"id\ttags\n1\t{cell}\n"))


@pytest.mark.parametrize("cell", ["n/a", "NaN", "NULL", "high"])
def test_unreadable_relevance_is_rejected(write_file, cell):
    with pytest.raises(InvalidInputError, match=f"line 3: the relevance '{cell}' is not a number"):
        loaders.read_tags(write_file(f"item,tag,relevance\n1,a,40%\n1,b,{cell}\n"))


def test_nan_relevance_in_parquet_is_rejected(tmp_path):
    pl.DataFrame({"item": [1], "tag": ["a"], "relevance": [float("nan")]}).write_parquet(tmp_path / "a")
    with pytest.raises(InvalidInputError, match="row 1: the relevance 'NaN'"):
        loaders.read_tags(tmp_path / "a")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id;price\n1;2.500\n2;9,90\n", 2500),
        ("id;price\n1;2,500\n2;9,90\n", 2.5),
        ("id;price\n1;1 200 000\n2;9,90\n", 1_200_000),
        ("id;price;weight\n1;2.500;\n2;;0,75\n", 2500),
        ("id;price\n1;2.500\n2;9.90\n", 2.5),
        ('id,price\n1,"2,500"\n2,9.90\n', 2500),
        ("id,price\n1,2.500\n", 2.5),
        ("id;price\n1;2.500\n", "2.500"),
        ('id,price\n1,2.500\n2,"9,90"\n', "2.500"),
    ],
)
def test_grouped_number_follows_the_decimal_mark_of_its_file(write_file, batching, content, expected, capsys):
    assert read_items(write_file(content))[0].added_attributes == {"price": expected}
    assert ("bounds will not match" in capsys.readouterr().err) == isinstance(expected, str)


def test_grouped_value_beside_decimal_commas_is_rejected(write_file, batching):
    path = write_file("user;item;value\nu;a;2.000\nu;b;1,5\n")
    with pytest.raises(InvalidInputError, match=r"line 3: .*'2\.000' may have a thousands separator"):
        read_ratings(path, kind=FeedbackKind.VIEW, skip_bad_rows=True)


@pytest.mark.parametrize("cell", ["(7.25)", "about 7", "inf"])
def test_text_among_the_numbers_of_an_attribute_is_reported(write_file, cell, capsys):
    prices = [item.added_attributes["price"] for item in read_items(write_file(f"id,price\n1,−2.5\n2,{cell}\n3,4\n"))]
    assert prices == [-2.5, cell, 4]
    assert "text among the numbers in the column 'price'" in capsys.readouterr().err


def test_attributes_object_is_merged_under_the_other_columns(write_file):
    (item,) = read_items(write_file('{"id": 1, "attributes": {"a": 1, "b": null, "c": 1}, "c": 2}'))
    assert item == Item("1", added_attributes={"a": 1, "b": None, "c": 2})


def test_json_lines_are_recognized_under_a_fence_or_a_comment(write_file):
    assert read_items(write_file('```jsonl\n{"id": 1}\n```\n')) == [Item("1")]
    with pytest.raises(InvalidInputError, match="line 1: not one JSON object"):
        read_items(write_file('// May\n{"id": 1}\n'))


def test_file_names_of_a_movielens_release_may_have_capitals(write_file):
    write_file("movieId,title\n1,Up\n", "Movies.csv")
    write_file("userId,movieId,rating\n9,1,4\n", "ratings.CSV")
    films, _ = read_movielens(write_file("movieId,tag\n1,NA\n", "tags.CSV").parent, SCALE)
    assert get_tag_names(films) == {"1": ["NA"]}


def test_encoding_option_overrides_the_encoding_of_movielens(write_file):
    write_file("", "users.dat")
    path = write_file("1::Léon::Crime\n", "movies.dat", "latin-1")
    assert read_items(path)[0].title == "Léon"
    path = write_file("1::Léon::Crime\n", "movies.dat")
    assert read_items(path, encoding="utf-8")[0].title == "Léon"


# The second UUID is also valid UTF-8.
UUIDS = [uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479"), uuid.UUID(bytes=b"0123456789abcdef")]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([value.bytes for value in UUIDS], list(map(str, UUIDS))),
        ([bytes.fromhex("507f1f77bcf86cd799439011")], ["507f1f77bcf86cd799439011"]),
        ([b"0123456789abcdef"], ["0123456789abcdef"]),
        (pl.Series([2**64 - 1], dtype=pl.UInt64), [str(2**64 - 1)]),
        ([Decimal(10**30 + 1)], [str(10**30 + 1)]),
    ],
)
def test_parquet_ids_are_read_as_their_canonical_text(tmp_path, ids, expected):
    pl.DataFrame({"id": ids}).write_parquet(tmp_path / "a")
    assert [item.id for item in read_items(tmp_path / "a")] == expected


def test_binary_attributes_in_parquet_are_text_or_uuids(tmp_path):
    columns = {"id": [1], "vendor": [UUIDS[0].bytes], "brand": [b"Acme"], "photo": [b"\xff" * 500]}
    pl.DataFrame(columns).write_parquet(tmp_path / "a")
    assert read_items(tmp_path / "a")[0].added_attributes == {"vendor": str(UUIDS[0]), "brand": "Acme"}


@pytest.mark.parametrize(
    ("ids", "message"),
    [(pl.Series([123456789], dtype=pl.Float32), "loses digits"), ([b"zo\xeb", b"ann-marie"], "neither UTF-8")],
)
def test_parquet_ids_without_an_exact_text_are_rejected(tmp_path, ids, message):
    pl.DataFrame({"id": ids}).write_parquet(tmp_path / "a")
    with pytest.raises(InvalidInputError, match=message):
        read_items(tmp_path / "a")


FRAGMENTS = [*sorted(RESERVED_VALUES), "Total", "1E+17", "c(", "set()", "a", *"'\"|,;[]{}() "]
reserved_names = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=3).map("".join).map(str.strip).filter(bool)


@pytest.mark.parametrize("write_table", [write_csv, write_json_lines])
@given(names=st.lists(reserved_names, min_size=1, max_size=3, unique=True))
@example(names=["NULL", "Total", "1E+17"])
@example(names=["{a", "a}"])
def test_values_with_a_reserved_spelling_survive_an_export(tmp_path, write_table, names):
    def export_table(header, rows):
        with (tmp_path / "export").open("w", newline="") as file:
            write_table(file, header, rows)
        return tmp_path / "export"

    tags = list(map(ItemTag, names))
    path = export_table(("item", "title", "tags"), [(name, name, names) for name in names])
    assert read_items(path) == [Item(name, name, tags=tags) for name in names]
    path = export_table(("item", "tag", "relevance", "source"), [(names[0], name, 1, "applied") for name in names])
    assert loaders.read_tags(path) == [Item(names[0], tags=tags)]
    path = export_table(("user", "interest"), [(name, name) for name in names])
    assert read_interests(path) == [(name, [name]) for name in names]
