"""Every kind of ranked list, with its filters, paging and explanations."""

from datetime import UTC, datetime, timedelta

import pytest

from lineartag.client import Feedback, Item
from lineartag.errors import InvalidInputError
from lineartag.v1 import lists_pb2 as lists
from lineartag.v1 import resources_pb2 as messages
from support import wait_until

from .helpers import count_with_tag, get_ids, get_scores, get_tag_sets, make_edit, make_item

ITEMIZED_KINDS = (messages.REASON_KIND_TAG, messages.REASON_KIND_HISTORY)


def request_all_lists(client, user, count=10, **options):
    return {
        "personal": client.recommend(user, count, **options),
        "batch": next(client.recommend_for_each([user], count, **options)),
        "preview": client.preview(user, [make_edit("space", weight=0.2)], count, **options),
        "visitor": client.recommend_for_visitor(["alien"], ["space"], count, **options),
        "ranked": client.rank(user, [item.id for item in client.list_items(include_hidden=True)], count, **options),
        "similar": client.similar("alien", count, user=user, **options),
        "search": client.search("sci", count, user=user, **options),
    } | {order: client.browse(order, count, user=user, **options) for order in ("popular", "trending", "newest")}


def get_obstacle_kinds(explanation):
    return [
        lists.ObstacleKind.Name(obstacle.kind).removeprefix("OBSTACLE_KIND_").lower()
        for obstacle in explanation.obstacles
    ]


@pytest.mark.parametrize("options", [{}, {"full_reasons": True}, {"max_reasons": 1}, {"diversity": 0.5}])
def test_every_list_is_full_and_reasons_sum_to_scores(client, fan, options):
    for name, reply in request_all_lists(client, fan, **options).items():
        sums = {row.item.id: sum(reason.contribution for reason in row.reasons) for row in reply.recommendations}
        assert (len(sums), sums) == (10, pytest.approx(get_scores(reply), abs=1e-4)), name


def test_remainder_equals_the_sum_of_omitted_reasons(client, fan):
    short, full = (client.recommend(fan, **options) for options in ({"max_reasons": 1}, {"full_reasons": True}))
    for short_row, full_row in zip(short.recommendations, full.recommendations, strict=True):
        largest, *omitted = sorted(
            (reason.contribution for reason in full_row.reasons if reason.kind in ITEMIZED_KINDS), key=abs
        )[::-1]
        remainder = sum(
            reason.contribution for reason in short_row.reasons if reason.kind == messages.REASON_KIND_REMAINDER
        )
        assert (short_row.reasons[0].contribution, remainder) == pytest.approx((largest, sum(omitted)))
        assert messages.REASON_KIND_REMAINDER not in {reason.kind for reason in full_row.reasons}


def test_hidden_items_appear_in_no_reply_and_pages_stay_full(client, fan):
    rated_id = next(client.list_feedback(fan, kind=messages.FEEDBACK_KIND_RATING)).item_id
    hidden = {get_ids(reply)[0] for reply in request_all_lists(client, fan).values()} - {"alien"} | {rated_id}
    client.edit_wish_list("collector", add=hidden)
    client.write_items(Item(id=item_id, hidden=True) for item_id in hidden)
    try:
        replies = request_all_lists(client, fan, full_reasons=True)
        assert {len(reply.recommendations) for reply in replies.values()} == {10}
        all_replies = [*replies.values(), client.get_profile(fan), *client.wish_list("collector"), *client.list_items()]
        all_replies += [client.explain(fan, item_id) for item_id in hidden]
        assert not [item_id for item_id in hidden if f'id: "{item_id}"' in "".join(map(str, all_replies))]
        assert hidden <= set(get_ids(client.recommend("nobody", 1000, filter={"include_hidden": True})))
    finally:
        client.write_items((Item(id=item_id) for item_id in hidden), ["hidden"])


def test_blocked_tag_is_excluded_from_every_list(client, fan):
    client.block_tag(fan, "action")
    replies = request_all_lists(client, fan, 1000)
    del replies["visitor"]
    assert {count_with_tag(reply, "action") for reply in replies.values()} == {0}


def test_tag_filters_apply_to_every_list(client, fan):
    item_filter = {"any_tags": ["space", "robots"], "all_tags": ["Sci-Fi"], "no_tags": ["horror"]}
    for name, reply in request_all_lists(client, fan, filter=item_filter).items():
        matches = [
            bool({"space", "robots"} & tags) and {"sci-fi", "horror"} & tags == {"sci-fi"}
            for tags in get_tag_sets(reply)
        ]
        assert matches == [True] * 10, name


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({}, "abc"),
        ({"include_expired": True}, "abcd"),
        ({"languages": ["EN"]}, "ab"),
        ({"languages": ["en-GB", "ru"]}, "bc"),
        ({"excluded_ids": ["shop-a", "no such item"]}, "bc"),
        ({"max_age": timedelta(days=2)}, "ac"),
        ({"min_age": timedelta(hours=12)}, "ab"),
        ({"attributes": [{"name": "price"}]}, "ab"),
        ({"attributes": [{"name": "price", "min": 1, "max": 9.5}]}, "a"),
        ({"attributes": [{"name": "price", "max": 9.5, "negate": True}]}, "bc"),
        ({"attributes": [{"name": "price", "any_of": [{"bool_value": True}]}]}, ""),
        ({"attributes": [{"name": "colours", "any_of": [{"string_value": "red"}]}, {"name": "price"}]}, "b"),
        ({"attributes": [{"name": "nothing has this"}]}, ""),
    ],
)
def test_filters_by_language_id_age_and_attribute(client, conditions, expected):
    now = datetime.now(UTC)
    day = timedelta(days=1)
    client.write_items(
        [
            make_item("shop-a", "shop", language="en", publish_time=now - day, attributes={"price": 1}),
            make_item(
                "shop-b",
                "shop",
                language="en-GB",
                publish_time=now - 3 * day,
                attributes={"price": 20, "colours": ["red", "blue"]},
            ),
            make_item("shop-c", "shop", language="ru", attributes={"colours": "red"}),
            make_item("shop-d", "shop", expire_time=now),
        ]
    )
    item_filter = conditions | {"all_tags": ["shop"]}
    expected = [f"shop-{letter}" for letter in expected]
    assert sorted(get_ids(client.recommend("nobody", filter=item_filter))) == expected
    assert [item.id for item in client.list_items(**item_filter)] == expected


def test_paging_during_writes_returns_each_item_once(client, fan):
    expected_ids = get_ids(client.recommend(fan, 1000))
    shown = []
    token = ""
    for tag in ("war", "comedy", "drama", "crime", "family", "horror", "spy", "heist"):
        page = client.recommend(fan, 50, page_token=token)
        shown += get_ids(page)
        client.rate(fan, shown[-1], 5)
        client.set_tag(fan, tag, 1)
        token = page.next_page_token
        if not token:
            break
    assert (sorted(shown), token) == (sorted(expected_ids), "")


def test_page_token_is_bound_to_its_request(client, fan):
    token = client.recommend(fan).next_page_token
    for user, page_token in (("another", token), (fan, token[:-8]), (fan, "é")):
        with pytest.raises(InvalidInputError, match="page_token"):
            client.recommend(user, page_token=page_token)


def test_batch_and_rank_match_recommend(client, fan):
    expected = client.recommend(fan)
    first, stranger = client.recommend_for_each([fan, "stranger"])
    assert (first.recommendations, stranger.user_id, stranger.new_user) == (expected.recommendations, "stranger", True)
    assert get_ids(client.rank(fan, sorted(get_ids(expected)) * 2)) == get_ids(expected)


def test_visitor_list_approximates_user_list_and_stores_nothing(client, fan):
    users = list(client.list_users())
    ratings = {row.item_id: row.value for row in client.list_feedback(fan)}
    visitor_ids = set(get_ids(client.recommend_for_visitor(ratings)))
    assert len(visitor_ids & set(get_ids(client.recommend(fan)))) >= 8
    assert not visitor_ids & set(ratings)
    assert count_with_tag(client.recommend_for_visitor(tags="western"), "western") >= 8
    assert list(client.list_users()) == users


def test_similar_items_and_search(client):
    assert "aliens" in get_ids(client.similar("alien", 3))
    assert "alien" not in get_ids(client.similar("alien", 1000))
    client.write_items(
        [make_item("amelie-2", "whimsy", title="Le Fabuleux Destin d'Amélie"), make_item("ru", title="Ёжик в тумане")]
    )
    assert get_ids(client.search("alien"))[:2] == ["alien", "aliens"]
    for query, expected_ids in {"FABUL whim": ["amelie-2"], "ежик": ["ru"], "%": [], "alien whimsy": []}.items():
        assert get_ids(client.search(query)) == expected_ids


def test_popular_trending_and_newest(client):
    client.write_items([make_item("classic", "charts"), make_item("craze", "charts"), make_item("flop", "charts")])
    old_time = datetime.now(UTC) - timedelta(days=400)
    chart_filter = {"all_tags": ["charts"]}
    for film, count, rating, time in (("classic", 9, 5, old_time), ("craze", 4, 5, None), ("flop", 12, 1, None)):
        client.write_feedback(
            Feedback(user_id=f"crowd-{n}", item_id=film, value=rating, event_time=time) for n in range(count)
        )
    wait_until(
        lambda: get_scores(client.browse("popular", filter=chart_filter)) == {"classic": 9, "craze": 4, "flop": 0}
    )
    assert get_ids(client.browse("trending", filter=chart_filter))[0] == "craze"
    client.write_items([make_item("premiere")])
    assert get_ids(client.browse("newest"))[0] == "premiere"


def test_explain_item_reports_exclusion_reasons(client, fan):
    reply = client.recommend(fan, 30)
    rated_id = next(client.list_feedback(fan)).item_id
    best, *_, last = get_ids(reply)
    assert (client.explain(fan, best).shown, client.explain(fan, best).rank) == (True, 1)
    explanation = client.explain(fan, last)
    assert (get_obstacle_kinds(explanation), explanation.rank) == (["outranked"], 30)
    assert explanation.recommendation.score == get_scores(reply)[last]
    assert explanation.score_needed == reply.recommendations[9].score
    assert get_obstacle_kinds(client.explain(fan, rated_id))[0] == "seen"
    assert get_obstacle_kinds(client.explain(fan, best, filter={"excluded_ids": [best]})) == ["filtered"]
    tag = min(get_tag_sets(reply)[0])
    client.block_tag(fan, tag)
    explanation = client.explain(fan, best)
    assert (get_obstacle_kinds(explanation)[0], explanation.obstacles[0].tag) == ("blocked", tag)


def test_ignored_item_is_penalized_once_per_list(client, fan):
    first = client.recommend(fan)
    best = get_ids(first)[0]
    penalties = []
    for list_id in (first.list_id, first.list_id, "second"):
        client.report_shown(fan, [best], list_id)
        reasons = client.explain(fan, best).recommendation.reasons
        penalties += [reason.contribution for reason in reasons if reason.kind == messages.REASON_KIND_IGNORED]
    assert penalties[0] < 0
    assert penalties == pytest.approx([penalties[0], penalties[0], 2 * penalties[0]])
    for index in range(10):
        client.report_shown(fan, [best], f"list-{index}")
    assert best not in get_ids(client.recommend(fan))


def test_new_item_share_reserves_positions(client, fan):
    client.write_items([make_item("debut-1", "romance", "debut"), make_item("debut-2", "romance", "debut")])
    item_filter = {"any_tags": ["debut", "space"]}
    assert count_with_tag(client.recommend(fan, filter=item_filter), "debut") == 0
    assert count_with_tag(client.recommend(fan, filter=item_filter, new_item_share=0.2), "debut") == 2
