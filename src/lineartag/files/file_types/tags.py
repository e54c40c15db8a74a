"""Files of items' tags, including the Tag Genome's, and dictionary files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

from lineartag.errors import InvalidInputError, quote
from lineartag.files.cells.values import Column, parse_relevance, parse_text
from lineartag.files.file_types.columns import ID, ITEM, ITEM_OR_ID, TAG, TAG_LIST, parse_tag, parse_tag_list
from lineartag.files.formats.table import Columns
from lineartag.files.reading.reader import Reader, Row
from lineartag.files.schema import ColumnSpec, FileSchema, NullPolicy
from lineartag.files.sources import Source, get_sibling
from lineartag.files.writing import get_format_suffix
from lineartag.records import Item, ItemTag, TagSource

MAX_DICTIONARY_ROWS = 1_000_000
_DICTIONARY_ACTIONS = ("add", "exclude", "reset")
_LIST_SYNTAX = frozenset("|[{(")


class DictionaryRow(NamedTuple):
    tag: str
    action: str
    synonyms: list[str]


def _parse_tag_or_list(cell: Any, column: Column) -> str | list[str]:
    """Return a string for one plain tag, which is the fast and usual case, and otherwise a list."""
    headers = column.dialect.headers
    # An export has one tag in each row, whatever characters its name has.
    is_export = "source" in headers and "relevance" in headers and headers[column.name] == "tag"
    if is_export or (isinstance(cell, str) and not column.list_separator and _LIST_SYNTAX.isdisjoint(cell)):
        return parse_tag(cell, column)
    return parse_tag_list(cell, column)


_RELEVANCE = ColumnSpec(parse_relevance, null_policy=NullPolicy.REJECT)
TAGS = FileSchema(
    {
        "item": ITEM_OR_ID,
        "tag": replace(TAG, parse=_parse_tag_or_list, is_list_if_plural=True, null_policy=NullPolicy.EMPTY),
        "relevance": _RELEVANCE,
        "source": ColumnSpec(lambda cell, _: str(cell).casefold()),
    },
    required=("item", "tag"),
    movielens_header=("user", "item", "tag", "time"),
)
# The Tag Genome of 2021 has tag names, and its relevance column is "score".
_GENOME_2021 = replace(TAGS, columns={**TAGS.columns, "tag": TAG, "relevance": replace(_RELEVANCE, aliases="score")})
_GENOME_VOCABULARY = FileSchema({"tag_id": ID, "tag": TAG}, required=("tag_id", "tag"))
DICTIONARY = FileSchema(
    {"tag": replace(TAG, aliases="tags name tagname"), "action": ColumnSpec(parse_text), "synonyms": TAG_LIST},
    required=("tag",),
)


def read_tag_columns(reader: Reader, source: Source, min_relevance: float = 0) -> Iterator[Columns]:
    """Yield batches of the columns `item`, `tag` and `relevance`, with one tag in each row.

    Rows below `min_relevance` are omitted. So are those that an export marked as predicted, which the tagger recreates.
    """
    for columns in _read_by_file_name(reader, source):
        empty = [None] * len(columns["item"])
        relevances = [1.0 if value is None else value for value in columns.get("relevance", empty)]
        pairs = zip(relevances, columns.get("source", empty), strict=True)
        is_kept = [relevance >= min_relevance and tag_source != TagSource.PREDICTED for relevance, tag_source in pairs]
        selected = {"item": columns["item"], "tag": columns["tag"], "relevance": relevances}
        yield _expand_tag_lists({name: list(compress(values, is_kept)) for name, values in selected.items()})


def build_tagged_items(rows: Iterable[tuple[str, str, float]]) -> Iterator[Item]:
    """Yield one item for all its (item, tag, relevance) `rows`. Of two rows for one tag, the later is used."""
    relevances_by_item: dict[str, dict[str, float]] = {}
    for item_id, name, relevance in rows:
        relevances_by_item.setdefault(item_id, {})[name] = relevance
    for item_id, relevances in relevances_by_item.items():
        try:
            yield Item(item_id, tags=[ItemTag(name, relevance) for name, relevance in relevances.items()])
        except InvalidInputError as error:
            raise InvalidInputError(f"item {quote(item_id)}: {error}") from None


def read_dictionary_rows(reader: Reader, path: Path) -> list[DictionaryRow]:
    """Return the rows of a file that has one tag on each line, or of a table with a `tag` column."""
    options = reader.options
    has_header = get_format_suffix(path) in (".csv", ".tsv", ".zip") or bool(options.columns or options.header)
    records = reader.read_records(path, DICTIONARY, _build_dictionary_row, has_header=has_header)
    rows = list(islice(records, MAX_DICTIONARY_ROWS + 1))
    if len(rows) > MAX_DICTIONARY_ROWS:
        raise InvalidInputError(f"{path.name}: a dictionary has at most {MAX_DICTIONARY_ROWS:,} tags")
    return rows


def _expand_tag_lists(columns: Columns) -> Columns:
    """Return `columns` with one row for each tag of a list, and no row for a null marker."""
    if set(map(type, columns["tag"])) <= {str}:
        return columns
    rows = [
        (item, tag, relevance)
        for item, tags, relevance in zip(*columns.values(), strict=True)
        for tag in ([tags] if isinstance(tags, str) else tags or ())
    ]
    return {name: [row[index] for row in rows] for index, name in enumerate(columns)}


def _build_dictionary_row(row: Row) -> DictionaryRow:
    action = row.get("action", "add").casefold()
    if action not in _DICTIONARY_ACTIONS:
        raise InvalidInputError(f"the action {quote(action)} is none of {', '.join(_DICTIONARY_ACTIONS)}")
    return DictionaryRow(row["tag"], action, row.get("synonyms", []))


def _read_by_file_name(reader: Reader, source: Source) -> Iterator[Columns]:
    """Read `source` as the release of the Tag Genome that has its name, or else as a TAGS file."""
    if source.name.startswith("genome-scores"):
        header = reader.options.header
        return _read_genome(reader, source, source.name.replace("scores", "tags", 1), header, header)
    if source.name.startswith("tag_relevance.dat"):
        headers = ["item", "tag_id", "relevance"], ["tag_id", "tag", "popularity"]
        return _read_genome(reader, source, source.name.replace("tag_relevance", "tags", 1), *headers)
    return reader.read_columns(source, _GENOME_2021 if source.name.startswith(("tagdl.", "glmer.")) else TAGS)


def _read_genome(
    reader: Reader, source: Source, vocabulary_name: str, header: Sequence[str], vocabulary_header: Sequence[str]
) -> Iterator[Columns]:
    """Read the scores of a Tag Genome from before 2021, whose tag ids the file `vocabulary_name` maps to names."""
    vocabulary = get_sibling(source, vocabulary_name)
    if not vocabulary.exists():
        raise InvalidInputError(f"{source.name} needs {vocabulary_name} in the same directory, for the tags' names")
    names: dict[str, str] = {}
    for columns in reader.read_columns(vocabulary, _GENOME_VOCABULARY, columns={}, header=vocabulary_header):
        names |= zip(columns["tag_id"], columns["tag"], strict=True)

    def parse_tag_id(cell: Any, column: Column) -> str:
        tag_id = parse_text(cell, column)
        if tag_id not in names:
            raise InvalidInputError(f"the tag {quote(tag_id)} is not in {vocabulary_name}")
        return names[tag_id]

    specs = {"item": ITEM, "tag": ColumnSpec(parse_tag_id, "tagid"), "relevance": _RELEVANCE}
    return reader.read_columns(source, FileSchema(specs, required=tuple(specs)), header=header)
