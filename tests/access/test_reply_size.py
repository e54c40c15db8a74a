"""Replies fit a channel with gRPC's default limit of 4 MiB, and none is truncated silently."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from lineartag.client import Feedback, Item, ItemTag, TagChange
from lineartag.v1.wire import list_services

METHODS = {method.name: method for service in list_services() for method in service.methods}
ITEM_IDS = [f"report-{index:03}" for index in range(300)]
USER_IDS = [f"reader-{index}" for index in range(40)]
HISTORY_LENGTH = 9_000


@pytest.fixture(scope="module")
def large_site(site):
    """6 MB of items, a user who has saved them all, and a user with 4.7 MB of feedback."""
    site.client.write_items(Item(id=item, summary="x" * 20_000, tags=[ItemTag(name="annual")]) for item in ITEM_IDS)
    site.client.edit_wish_list("collector", add=ITEM_IDS)
    view = {"user_id": "archivist", "item_id": ITEM_IDS[0], "kind": "FEEDBACK_KIND_VIEW", "list_id": "l" * 250}
    site.client.write_feedback(Feedback(**view, event_id=f"{index:0250}") for index in range(HISTORY_LENGTH))
    return site


@pytest.fixture
def call(large_site):
    """Return a function that calls a method on a channel with default options."""
    with grpc.insecure_channel(large_site.client.address) as channel:

        def call_method(name, **fields):
            method = METHODS[name]
            request = GetMessageClass(method.input_type)(**fields)
            send = channel.unary_unary(f"/{method.containing_service.full_name}/{name}")
            reply = send(request.SerializeToString(), metadata=large_site.metadata)
            return GetMessageClass(method.output_type).FromString(reply)

        yield call_method


def read_pages(call, name, **fields):
    """Return all pages merged into one reply, after checking that there are several."""
    reply = call(name, **fields)
    page_token = reply.next_page_token
    assert page_token
    while page_token:
        page = call(name, **fields, page_token=page_token)
        reply.MergeFrom(page)
        page_token = page.next_page_token
    reply.next_page_token = ""
    return reply


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("ListItems", {}),
        ("GetWishList", {"user_id": "collector"}),
        ("Recommend", {"user_id": "stranger", "options": {"diversity": 0.5}}),
        ("RankItems", {"user_id": "collector", "item_ids": ITEM_IDS, "page_size": 0}),
        ("SearchItems", {"query": "annual"}),
        ("BrowseItems", {}),
    ],
)
def test_large_page_is_shortened_and_no_item_is_lost(call, name, fields):
    reply = read_pages(call, name, **{"page_size": 1_000} | fields)
    items = reply.items if hasattr(reply, "items") else [row.item for row in reply.recommendations]
    assert sorted(item.id for item in items) == ITEM_IDS


@pytest.mark.parametrize(
    ("name", "fields", "expected_fix"),
    [
        ("BatchRecommend", {"user_ids": USER_IDS}, "allow_paging"),
        ("BatchGetItems", {"ids": ITEM_IDS}, "allow_paging"),
        ("ExportUser", {"user_id": "archivist"}, "allow_paging"),
        ("PreviewProfileEdit", {"user_id": "stranger", "page_size": 1_000}, "Lower page_size"),
    ],
)
def test_large_reply_without_paging_is_an_error_that_names_the_fix(call, name, fields, expected_fix):
    with pytest.raises(grpc.RpcError) as error:
        call(name, **fields)
    assert error.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert expected_fix in error.value.details()


def test_batches_are_paged_on_request(call):
    lists = read_pages(call, "BatchRecommend", user_ids=USER_IDS, allow_paging=True).lists
    assert [(row.user_id, len(row.recommendations)) for row in lists] == [(user, 10) for user in USER_IDS]
    user_ids = [f"subscriber-{index}" for index in range(1_000)]
    lists = read_pages(call, "BatchRecommend", user_ids=user_ids, page_size=1, allow_paging=True).lists
    assert [row.user_id for row in lists] == user_ids
    items = read_pages(call, "BatchGetItems", ids=ITEM_IDS[::-1], allow_paging=True).items
    assert [item.id for item in items] == ITEM_IDS[::-1]
    assert not call("BatchGetItems", ids=ITEM_IDS[:3], allow_paging=True).next_page_token


def test_export_pages_merge_into_the_whole_unless_the_data_changes(large_site, call):
    large_site.wait_for_weights("archivist")
    expected = large_site.client.export_user("archivist")
    assert len(expected.feedback) == HISTORY_LENGTH
    assert read_pages(call, "ExportUser", user_id="archivist", allow_paging=True) == expected

    page_token = call("ExportUser", user_id="archivist", allow_paging=True).next_page_token
    large_site.client.report_shown("archivist", ITEM_IDS[1], "list-1")
    with pytest.raises(grpc.RpcError) as error:
        call("ExportUser", user_id="archivist", allow_paging=True, page_token=page_token)
    assert error.value.code() is grpc.StatusCode.ABORTED


def test_write_with_a_large_reply_says_that_it_was_stored(large_site, call):
    synonyms = [f"{index:03}" + "s" * 240 for index in range(100)]
    large_site.client.write_tags([TagChange(name="verbose", add_synonyms=synonyms)])
    with pytest.raises(grpc.RpcError) as error:
        call("WriteTags", tags=[{"name": "terse"}, *[{"name": "verbose"}] * 200])
    assert error.value.code() is grpc.StatusCode.OUT_OF_RANGE
    assert "was stored" in error.value.details()
    assert large_site.client.get_tags("terse")


def test_python_client_and_json_return_whole_replies(large_site):
    client = large_site.client
    assert [item.id for item in client.get_items(ITEM_IDS)] == ITEM_IDS
    assert len(client.recommend("stranger", 1_000).recommendations) == len(ITEM_IDS)
    assert [row.user_id for row in client.recommend_for_each(USER_IDS)] == USER_IDS
    request = Request(
        f"{large_site.web_url}/lineartag.v1.RecommenderService/BatchGetItems",
        json.dumps({"ids": ITEM_IDS}).encode(),
        {"Content-Type": "application/json", "Authorization": f"Bearer {large_site.owner_key}"},
    )
    with build_opener(ProxyHandler({})).open(request) as response:
        assert len(json.load(response)["items"]) == len(ITEM_IDS)
