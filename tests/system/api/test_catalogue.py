"""Items, attributes and tags."""

import itertools

import pytest

from lineartag.client import Feedback, TagChange
from lineartag.errors import AlreadyExistsError, InvalidInputError, NotFoundError

from .helpers import count_with_tag, get_ids, get_names, get_scores, make_edit, make_item

tag_pair_indices = itertools.count()


@pytest.fixture
def tag_pair(films, client):
    """Two new tags on three items each, and a user who likes an item of each and has set the first."""
    user = f"pair{next(tag_pair_indices)}"
    first = f"{user} one"
    second = f"{user} two"
    client.write_items(make_item(f"{tag}-{index}", tag, "drama") for tag in (first, second) for index in range(3))
    client.write_feedback(Feedback(user_id=user, item_id=f"{tag}-0", value=5) for tag in (first, second))
    client.set_tag(user, first, 0.9)
    films.wait_for_weights(user)
    return user, first, second


def omit_tags(weights, *tags):
    return {name: weight for name, weight in weights.items() if name not in tags}


def test_renamed_tag_keeps_id_edits_and_old_name(films, client, tag_pair):
    user, first, _ = tag_pair
    (before,) = client.get_tags([first])
    weights = films.wait_for_weights(user)
    expected_scores = get_scores(client.recommend(user))
    for _ in range(2):
        renamed = client.rename_tag(first, "Renamed")
    assert (renamed.id, renamed.name, renamed.synonyms, renamed.item_count) == (before.id, "Renamed", [first], 3)
    assert films.wait_for_weights(user) == omit_tags(weights, first) | {"Renamed": 0.9}
    reply = client.recommend(user)
    assert (get_scores(reply), reply.recommendations[0].reasons[0].label) == (expected_scores, "Renamed")
    assert count_with_tag(client.recommend("nobody", filter={"all_tags": [first]}), "Renamed") == 3


def test_merge_moves_items_and_edits_and_keeps_other_weights(films, client, tag_pair, fan):
    user, first, second = tag_pair
    client.block_tag(fan, first)
    weights = films.wait_for_weights(user)
    for _ in range(2):
        merged = client.merge_tags([first], second)
    assert (merged.name, merged.synonyms, merged.item_count) == (second, [first], 6)
    assert films.wait_for_weights(user) == pytest.approx(omit_tags(weights, first) | {second: 0.9})
    assert get_names(client.get_profile(fan).blocked_tags) == [second]
    assert count_with_tag(client.recommend(fan, 1000), second) == 0
    assert not client.reset_tag(fan, second).blocked_tags


def test_deleted_tag_is_removed_everywhere_and_keeps_other_weights(films, client, tag_pair):
    user, first, _ = tag_pair
    weights = films.wait_for_weights(user)
    assert [client.delete_tags([first]) for _ in range(2)] == [1, 0]
    assert films.wait_for_weights(user) == pytest.approx(omit_tags(weights, first))
    assert get_names(client.get_item(f"{first}-1").tags) == ["drama"]
    assert first not in get_names([*client.list_tags(), *client.complete_tag(first)])
    with pytest.raises(NotFoundError):
        client.recommend(user, filter={"any_tags": [first]})


def test_removed_item_tag_no_longer_matches(client):
    client.write_items([make_item("retagged", "quill", "inkwell")])
    client.write_items([make_item("retagged", "inkwell", "blotter")])
    assert get_ids(client.search("quill")) == get_ids(client.recommend("nobody", filter={"any_tags": ["quill"]})) == []
    assert get_ids(client.search("blotter inkwell")) == ["retagged"]


def test_synonym_is_accepted_as_a_tag_name(client):
    client.write_tags([TagChange(name="sci-fi", add_synonyms=["Science Fiction"])])
    client.write_items([make_item("by-synonym", "science fiction")])
    assert get_names(client.get_item("by-synonym").tags) == get_names(client.complete_tag("fict")) == ["sci-fi"]
    assert get_names(client.edit_profile("reader", [make_edit("SCIENCE FICTION", weight=1)]).tags) == ["sci-fi"]
    client.write_tags([TagChange(name="sci-fi", remove_synonyms=["science fiction"])])
    assert client.complete_tag("fict") == []


@pytest.mark.parametrize("conflict", [{"new_name": "Drama"}, {"add_synonyms": ["drama"]}])
def test_name_conflict_rejects_the_whole_batch(client, conflict):
    with pytest.raises(AlreadyExistsError, match=r"tags\[1\]"):
        client.write_tags([TagChange(name="never made"), TagChange(name="comedy", **conflict)])
    assert client.complete_tag("never made") == []


def test_completion_orders_by_exact_match_then_frequency(client):
    client.write_tags(TagChange(name=name) for name in ("dra", "Dragons", "kitchen drama"))
    assert get_names(client.complete_tag("DRA")) == ["dra", "drama", "Dragons", "kitchen drama"]


def test_item_and_tag_lists_are_paged(client):
    written_ids = [f"bulk-{index:04}" for index in range(1_100)]
    client.write_items(make_item(name, name, "bulk") for name in written_ids)
    try:
        assert [item.id for item in client.list_items(all_tags=["bulk"])] == written_ids
        assert [tag.name for tag in client.list_tags() if tag.name.startswith("bulk-")] == written_ids
        assert [item.id for item in client.get_items(written_ids[2::-1])] == written_ids[2::-1]
    finally:
        assert (client.delete_items(written_ids), client.delete_tags(written_ids)) == (1_100, 1_100)


def test_deleted_item_loses_its_feedback_and_its_id_is_reusable(films, client, fan):
    before = films.wait_for_weights(fan)
    client.write_items([make_item("doomed", "western", title="First")])
    client.rate(fan, "doomed", 5)
    assert [client.delete_items(["doomed"]) for _ in range(2)] == [1, 0]
    assert films.wait_for_weights(fan) == pytest.approx(before)
    with pytest.raises(NotFoundError):
        client.similar("doomed")
    client.write_items([make_item("doomed")])
    assert (client.get_item("doomed").title, list(client.list_feedback(item="doomed"))) == ("", [])
    assert "doomed" in get_ids(client.recommend(fan, 1000))


@pytest.mark.parametrize(
    ("attributes", "fields", "expected"),
    [
        ({"stock": 0}, [], {"price": 9.5, "stock": 0}),
        ({"stock": None, "colour": "red"}, [], {"price": 9.5, "colour": "red"}),
        ({"stock": 0, "price": 1}, ["attributes.stock"], {"price": 9.5, "stock": 0}),
        ({}, ["attributes.stock"], {"price": 9.5}),
        ({"inStock": True}, ["attributes.in_stock"], {"price": 9.5, "stock": 3, "inStock": True}),
        ({"stock": 0}, ["attributes"], {"stock": 0}),
    ],
)
def test_attributes_merge_by_name_unless_the_mask_replaces_them(client, attributes, fields, expected):
    client.write_items([make_item("kettle", attributes={"price": 9.5, "stock": 3})], fields=["attributes"])
    client.write_items([make_item("kettle", attributes=attributes)], fields=fields)
    stored = dict(client.get_item("kettle").attributes)
    client.delete_items("kettle")
    assert stored == expected


def test_merged_attributes_respect_the_size_limit(client):
    client.write_items([make_item("manual", attributes={"first": "x" * 40_000})])
    with pytest.raises(InvalidInputError, match="'manual', with its stored attributes"):
        client.write_items([make_item("manual", attributes={"second": "x" * 40_000})])
    assert list(client.get_item("manual").attributes) == ["first"]
    client.delete_items("manual")
