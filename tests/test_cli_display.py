"""The commands' JSON form of protobuf messages."""

import json

from lineartag.cli import display
from lineartag.v1 import resources_pb2 as messages
from lineartag.v1 import tagging_pb2 as tagging


def encode_and_parse(value, capsys):
    display.print_json(value)
    return json.loads(capsys.readouterr().out)


def test_nested_enums_are_shortened_and_attributes_are_unchanged(capsys):
    attributes = {"state": "PAGE_STATE_TAGGED", "source": [1, 2]}
    item = messages.Item(
        attributes=attributes,
        tags=[messages.ItemTag(source=messages.TAG_SOURCE_PREDICTED)],
        page=messages.PageStatus(state=messages.PAGE_STATE_TAGGED),
    )
    fields = encode_and_parse(item, capsys)
    assert fields["tags"][0]["source"] == "predicted"
    assert fields["page"]["state"] == "tagged"
    assert fields["attributes"] == attributes


def test_repeated_multiword_and_unspecified_enums(capsys):
    entry = tagging.DictionaryEntry(
        status=tagging.DICTIONARY_STATUS_TOO_RARE, sources=[tagging.DICTIONARY_SOURCE_PAGES]
    )
    fields = encode_and_parse({"entry": entry, "tag": tagging.PageTag()}, capsys)
    assert fields["entry"]["status"] == "too_rare"
    assert fields["entry"]["sources"] == ["pages"]
    assert fields["tag"]["verdict"] is None
