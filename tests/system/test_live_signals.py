"""The demo's model follows the stream, through the whole stack and without a refit."""

import json
from contextlib import contextmanager

import pytest

from lineartag.client import Feedback, Item
from lineartag.v1 import resources_pb2 as messages
from support import wait_until


@contextmanager
def add_readers(demo, name, count, *item_ids):
    """Add the items, and `count` users who have viewed them in that order. Yields the users."""
    users = [f"{name}-{index}" for index in range(count)]
    demo.client.write_items(Item(id=item_id) for item_id in item_ids)
    try:
        for item_id in item_ids:
            views = (Feedback(user_id=user, item_id=item_id, kind="FEEDBACK_KIND_VIEW") for user in users)
            demo.client.write_feedback(views)
        demo.wait_for_weights(users[-1])
        yield users
    finally:
        for user in users:
            demo.client.erase_user(user)
        demo.client.delete_items(item_ids)


def get_main_reason(recommendation):
    assert sum(reason.contribution for reason in recommendation.reasons) == pytest.approx(
        recommendation.score, abs=1e-4
    )
    return max(recommendation.reasons, key=lambda reason: reason.contribution)


def test_a_surge_of_views_reaches_other_users_lists_and_ends_with_its_users(demo):
    with add_readers(demo, "surge", 60, "breaking-news") as users:
        wait_until(lambda: demo.recommend_ids("demo", 1) == ["breaking-news"])
        (recommendation,) = demo.client.recommend("demo", 1).recommendations
        reason = get_main_reason(recommendation)
        assert (reason.kind, reason.label) == (messages.REASON_KIND_TREND, "recent popularity")
        exported = map(json.loads, demo.run("export", "lists", "--json", "-n", 1).stdout.splitlines())
        assert next(row for row in exported if row["user"] == "demo")["items"][0]["id"] == "breaking-news"
        for user in users:
            demo.client.erase_user(user)
        wait_until(lambda: "breaking-news" not in demo.recommend_ids("demo"))


def test_a_visitor_gets_what_others_have_just_chosen_after_their_latest_item(demo):
    def find_second_part(*history):
        recommendations = demo.client.recommend_for_visitor(history, count=1_000).recommendations
        return next(entry for entry in recommendations if entry.item.id == "part-2")

    with add_readers(demo, "series", 5, "part-1", "part-2"):
        wait_until(lambda: get_main_reason(find_second_part("alien", "part-1")).item_id == "part-1")
        assert find_second_part("alien", "part-1").score > find_second_part("part-1", "alien").score + 0.3
