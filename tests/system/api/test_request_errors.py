"""Invalid requests get errors that name the field, and write nothing."""

import grpc
import pytest
from google.protobuf import message_factory

from lineartag.client import Feedback, Item
from lineartag.errors import InvalidInputError, LinearTagError, NotFoundError
from lineartag.v1 import recommender_pb2

from .helpers import make_edit, make_item

NAN = float("nan")
OVERLONG_ID = "x" * 256
VALID_FEEDBACK = Feedback(user_id="refused", item_id="alien", value=3)
INVALID_CASES = [
    ("user_id", lambda client: client.recommend("")),
    ("user_id", lambda client: client.recommend(OVERLONG_ID)),
    ("user_id", lambda client: client.set_tag("a\0b", "war", 1)),
    ("page_size", lambda client: client.recommend("u", 1001)),
    ("page_size", lambda client: client.browse("popular", -1)),
    ("options.diversity", lambda client: client.recommend("u", diversity=NAN)),
    ("options.filter.languages[0]", lambda client: client.recommend("u", filter={"languages": ["in English"]})),
    (
        "options.filter.attributes[0].min",
        lambda client: client.recommend("u", filter={"attributes": [{"name": "a", "min": 2, "max": 1}]}),
    ),
    ("query", lambda client: client.search(" ")),
    ("query", lambda client: client.search("a" * 501)),
    ("item_ids", lambda client: client.rank("u", ["alien"] * 10_001)),
    ("items[0].rating", lambda client: client.recommend_for_visitor({"alien": 9})),
    ("tags[0].weight", lambda client: client.recommend_for_visitor(tags={"war": NAN})),
    (
        "edits[1].weight",
        lambda client: client.edit_profile("refused", [make_edit("war", weight=1), make_edit("spy", weight=2)]),
    ),
    ("edits[0].weight", lambda client: client.edit_profile("refused", [make_edit("war")])),
    ("edits[0].action", lambda client: client.edit_profile("refused", [make_edit("war", "unspecified")])),
    ("interests[0]", lambda client: client.set_interests("refused", [OVERLONG_ID])),
    ("list_id", lambda client: client.report_shown("refused", ["alien"], "")),
    (
        "feedback[1].value",
        lambda client: client.write_feedback([VALID_FEEDBACK, Feedback(user_id="u", item_id="alien", value=6)]),
    ),
    ("items[1].title", lambda client: client.write_items([make_item("refused"), Item(id="b", title="x" * 2_001)])),
    ("items[1].id", lambda client: client.write_items([make_item("refused"), make_item(" padded")])),
]
NOT_FOUND_CASES = [
    ("user_id", lambda client: client.get_profile("nobody")),
    ("item_id", lambda client: client.explain("u", "nope")),
    ("item_ids[1]", lambda client: client.rank("u", ["alien", "nope"])),
    ("options.filter.no_tags[0]", lambda client: client.recommend("u", filter={"no_tags": ["nope"]})),
    (
        "edits[1].tag",
        lambda client: client.edit_profile("refused", [make_edit("war", "block"), make_edit("nope", "block")]),
    ),
    ("edits[0].after_tag", lambda client: client.move_tag("refused", "war", after="nope")),
    ("add_item_ids[1]", lambda client: client.edit_wish_list("refused", add=["alien", "nope"])),
    (
        "feedback[1].item_id",
        lambda client: client.write_feedback([VALID_FEEDBACK, Feedback(user_id="u", item_id="nope", value=3)]),
    ),
    ("merges[0].sources[1]", lambda client: client.merge_tags(["war", "nope"], "history")),
]


@pytest.mark.parametrize(
    ("error", "field", "call"),
    [(InvalidInputError, *case) for case in INVALID_CASES] + [(NotFoundError, *case) for case in NOT_FOUND_CASES],
)
def test_error_names_its_field_and_nothing_is_written(client, error, field, call):
    with pytest.raises(error) as raised:
        call(client)
    assert list(raised.value.fields) == [field]
    assert client.recommend("refused").new_user
    assert client.get_tags(["war"])[0].name == "war"
    with pytest.raises(NotFoundError):
        client.get_item("refused")


@pytest.mark.parametrize("character", ["ж", "😀"])
@pytest.mark.parametrize("length", [250, 300])
def test_error_for_many_non_ascii_rows_is_truncated(client, character, length):
    with pytest.raises(LinearTagError, match=r"feedback\[0\].item_id: .* and 990 more") as raised:
        client.write_feedback(Feedback(user_id="u", item_id=f"{n}{character * length}", value=3) for n in range(1000))
    assert len(raised.value.fields) == 10


@pytest.mark.parametrize(
    "method",
    [*recommender_pb2.DESCRIPTOR.services_by_name["RecommenderService"].methods],
    ids=lambda method: method.name,
)
def test_every_method_handles_an_empty_request(films, client, method):
    request = message_factory.GetMessageClass(method.input_type)().SerializeToString()
    with grpc.insecure_channel(client.address) as channel:
        call = channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")
        future = call.future(request, metadata=films.metadata)
        assert future.code() in (grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT), future.details()
