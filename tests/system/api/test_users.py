"""Wish lists, feedback listings, and merging, exporting and erasing users."""

from datetime import UTC, datetime, timedelta

import pytest

from lineartag.client import Feedback
from lineartag.errors import InvalidInputError, NotFoundError, PermissionDeniedError
from lineartag.v1 import resources_pb2 as messages

from .helpers import get_ids, get_names, make_edit


def get_wish_list(client, user):
    return [item.id for item in client.wish_list(user)]


def get_ratings(client, user):
    return {row.item_id: row.value for row in client.list_feedback(user, kind=messages.FEEDBACK_KIND_RATING)}


def test_wish_list_is_unique_and_latest_first(client):
    for film in ("alien", "aliens", "alien"):
        client.edit_wish_list("wisher", add=film)
    assert get_wish_list(client, "wisher") == ["aliens", "alien"]
    assert "alien" not in get_ids(client.recommend("wisher", 1000))
    client.edit_wish_list("wisher", remove="alien")
    assert (get_wish_list(client, "wisher"), get_wish_list(client, "nobody")) == (["aliens"], [])
    assert "alien" in get_ids(client.recommend("wisher", 1000))
    client.edit_wish_list("wisher", add="alien")
    assert get_wish_list(client, "wisher") == ["alien", "aliens"]


def test_feedback_is_paged_and_deleted_in_batches(client):
    rows = [
        Feedback(user_id="binger", item_id="alien", kind="FEEDBACK_KIND_VIEW", event_id=str(n)) for n in range(1_005)
    ]
    rows.append(Feedback(user_id="binger", item_id="aliens", value=2))
    for _ in range(2):
        client.write_feedback(rows)
    assert sorted(row.event_id for row in client.list_feedback("binger")) == sorted(row.event_id for row in rows)
    assert len(list(client.list_feedback("binger", "aliens"))) == 1
    for _ in range(2):
        client.batch_delete_feedback(rows[-2:])
    assert (list(client.list_feedback("binger")), client.get_profile("binger").seen_count) == ([], 0)


def test_merged_account_equals_account_with_all_feedback(films, client):
    now = datetime.now(UTC)
    old = now - timedelta(days=1)
    ratings = {"guest": [("alien", 5, now), ("aliens", 1, old)], "member": [("alien", 2, old), ("aliens", 4, now)]}
    ratings["control"] = [("alien", 5, now), ("aliens", 4, now)]
    for user, rows in ratings.items():
        client.write_feedback(
            Feedback(user_id=user, item_id=item, value=value, event_time=time) for item, value, time in rows
        )
    client.edit_profile(
        "guest", [make_edit("war", "block"), make_edit("spy", weight=-1), make_edit("heist", weight=0.3)]
    )
    client.edit_profile("member", [make_edit("war", weight=1), make_edit("spy", weight=0.2)])
    client.edit_profile(
        "control", [make_edit("war", "block"), make_edit("spy", weight=0.2), make_edit("heist", weight=0.3)]
    )
    saved_id = get_ids(client.recommend("nobody"))[-1]
    for user in ("guest", "control"):
        client.edit_wish_list(user, add=saved_id)
        client.set_interests(user, ["musical"])
    for _ in range(2):
        client.merge_users("guest", "member")
    assert (get_ratings(client, "member"), get_wish_list(client, "member")) == ({"alien": 5, "aliens": 4}, [saved_id])
    assert films.wait_for_weights("member") == pytest.approx(films.wait_for_weights("control"), abs=1e-4)
    assert get_names(client.get_profile("member").blocked_tags) == ["war"]
    assert get_ids(client.recommend("guest")) == get_ids(client.recommend("member"))
    assert [user.id for user in client.list_users("guest")] == []


def test_merged_id_is_an_alias_even_if_unknown(client):
    client.merge_users("late-guest", "late-member")
    assert client.recommend("late-member").new_user
    client.rate("late-guest", "alien", 4)
    assert get_ratings(client, "late-member") == get_ratings(client, "late-guest") == {"alien": 4}
    assert client.export_user("late-member").aliases == ["late-guest"]
    assert "alien" not in get_ids(client.recommend("late-guest", 1000))


def test_accounts_that_share_a_visitor_id_stay_separate(client):
    for account, film in (("first-owner", "alien"), ("second-owner", "aliens")):
        client.merge_users("kiosk", account)
        client.rate("kiosk", film, 4)
    client.erase_user("kiosk")
    assert (get_ratings(client, "first-owner"), get_ratings(client, "second-owner")) == ({"alien": 4}, {"aliens": 4})
    assert client.recommend("kiosk").new_user


def test_visitor_token_can_only_add_feedback_to_the_account(films, client, fan):
    with films.connect(client.create_token("token-guest").token) as guest:
        client.merge_users("token-guest", fan)
        guest.rate("token-guest", "casablanca", 2)
        assert get_ratings(client, fan)["casablanca"] == 2
        assert guest.recommend("token-guest").new_user
        for read in (guest.export_user, guest.get_profile, lambda user: get_ratings(guest, user)):
            with pytest.raises(NotFoundError):
                read("token-guest")
        with pytest.raises(PermissionDeniedError, match="merged"):
            guest.block_tag("token-guest", "space")


def test_merging_a_user_into_itself_is_rejected(client, fan):
    before = get_ratings(client, fan)
    with pytest.raises(InvalidInputError, match="visitor_id"):
        client.merge_users(fan, fan)
    assert get_ratings(client, fan) == before


def test_export_is_complete_and_erasure_deletes_everything(films, client, fan):
    deleted, *kept = get_ratings(client, fan)
    client.delete_feedback(fan, deleted)
    client.set_tag(fan, "war", 0.5)
    client.block_tag(fan, "spy")
    client.set_interests(fan, ["chess"])
    client.report_shown(fan, ["aliens"], "list-1")
    export = client.export_user(fan)
    assert ([row.item_id for row in export.feedback], export.deleted_feedback[0].item_id) == (kept, deleted)
    assert export.edits == [make_edit("war", weight=0.5), make_edit("spy", "block")]
    assert [len(step.edits) for step in export.earlier_edits] == [1, 0]
    assert (export.profile.interests, export.showings[0].list_id) == (["chess"], "list-1")
    for _ in range(2):
        client.erase_user(fan)
    assert client.recommend(fan).recommendations == client.recommend("nobody").recommendations
    assert fan not in [user.id for user in client.list_users(fan)]
    with pytest.raises(NotFoundError):
        client.export_user(fan)
    client.rate(fan, "alien", 3)
    new_export = client.export_user(fan)
    assert (len(new_export.feedback), new_export.edits, new_export.showings, new_export.profile.interests) == (
        1,
        [],
        [],
        [],
    )


def test_user_id_prefix_has_no_wildcards(client):
    for user in ("50%_a", "50%_b", "50xyc"):
        client.rate(user, "alien", 3)
    assert [user.id for user in client.list_users("50%_")] == ["50%_a", "50%_b"]
