"""Reading, editing, previewing and undoing profile edits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lineartag.errors import ConflictError, PreconditionError
from lineartag.sample import DEMO_USER
from lineartag.v1 import resources_pb2 as messages

from .helpers import count_with_tag, get_ids, get_names, get_scores, make_edit


def test_profile_is_sorted_and_has_evidence(client, fan):
    profile = client.get_profile(fan)
    tags = {tag.name: tag for tag in profile.tags}
    weights = [tag.weight for tag in profile.tags]
    assert weights == sorted(weights, reverse=True)
    assert 1 >= tags["space"].weight > 0 > tags["romance"].weight >= -1
    assert [(evidence.rating, evidence.has_tag) for evidence in tags["space"].evidence] == [(5, True)] * 3
    assert {tag.source for tag in profile.tags} == {messages.WEIGHT_SOURCE_LEARNED}
    short = client.get_profile(fan, tags_per_side=2, explained_per_side=0)
    assert get_names(short.tags) == get_names([*profile.tags[:2], *profile.tags[-2:]])
    assert (short.tag_count, any(tag.evidence for tag in short.tags)) == (len(weights), False)


def test_deleting_top_evidence_lowers_the_weight(films, client, fan):
    (space,) = [tag for tag in client.get_profile(fan).tags if tag.name == "space"]
    client.delete_feedback(fan, space.evidence[0].item_id)
    assert films.wait_for_weights(fan)["space"] < space.weight


def test_extreme_weights_apply_on_every_worker(films, client, fan):
    client.edit_profile(
        fan, [make_edit("crime", weight=1), make_edit("drama", weight=1), make_edit("thriller", weight=-1)]
    )
    for _ in range(8):
        with films.connect() as other_client:
            reply = other_client.recommend(fan)
        assert count_with_tag(reply, "crime") >= 8
        assert count_with_tag(reply, "thriller") == 0


# On the unmodified sample, this user's highest-scoring items outrank all but seven musicals. The count rises after a
# test has deleted many items, because `compute_score_margin` includes their zero scores in its mean.
@pytest.mark.parametrize(("tag", "min_count"), [("western", 9), ("romance", 9), ("musical", 7)])
def test_weight_of_one_dominates_other_preferences(client, tag, min_count):
    assert count_with_tag(client.preview(DEMO_USER, [make_edit(tag, weight=1)]), tag) >= min_count


@pytest.mark.parametrize("weight", [-1, -0.75, -0.5, -0.1, 0, 0.3, 1])
def test_set_weight_is_returned_with_learned_weight(films, client, fan, weight):
    learned = films.wait_for_weights(fan)["space"]
    (tag,) = [tag for tag in client.set_tag(fan, "space", weight).tags if tag.name == "space"]
    assert (tag.weight, tag.learned_weight, tag.source) == (weight, pytest.approx(learned), messages.WEIGHT_SOURCE_SET)


def test_setting_displayed_weights_changes_no_score(films, client, fan):
    before = get_scores(client.recommend(fan, 50))
    client.edit_profile(fan, [make_edit(tag, weight=weight) for tag, weight in films.wait_for_weights(fan).items()])
    assert get_scores(client.recommend(fan, 50)) == pytest.approx(before)


def test_moved_tag_is_between_its_neighbours(client, fan):
    first, second, *rest, last = get_names(client.get_profile(fan).tags)
    assert get_names(client.move_tag(fan, last, after=first, before=second).tags) == [first, last, second, *rest]
    assert get_names(client.move_tag(fan, second, before=first).tags) == [second, first, last, *rest]


def test_undo_reverts_one_call_at_a_time_including_reset(client, fan):
    steps = [client.get_profile(fan)]
    steps.append(client.edit_profile(fan, [make_edit("war", weight=0.7), make_edit("space", "remove")]))
    steps.append(client.edit_profile(fan, [make_edit("horror", "block")], visible_only=True))
    assert list(client.edit_profile(fan, reset_all=True).blocked_tags) == []
    for earlier in reversed(steps):
        undone = client.undo_edit(fan)
        assert (undone.etag, undone.tags, undone.visible_only) == (earlier.etag, earlier.tags, earlier.visible_only)
    assert not undone.can_undo
    with pytest.raises(PreconditionError):
        client.undo_edit(fan)


def test_retried_edit_is_one_undo_step(client, fan):
    client.set_tag(fan, "war", 0.5)
    client.set_tag(fan, "war", 0.5)
    assert not client.undo_edit(fan).can_undo


def test_etag_admits_one_concurrent_edit_and_ignores_ratings(client, fan):
    etag = client.get_profile(fan).etag
    client.rate(fan, get_ids(client.recommend(fan))[0], 4)

    def try_set_weight(weight):
        try:
            return client.set_tag(fan, "war", weight, etag=etag) and weight
        except ConflictError:
            return None

    with ThreadPoolExecutor() as pool:
        (winner,) = filter(None, pool.map(try_set_weight, [0.1, 0.2, 0.3, 0.4, 0.5]))
    assert {tag.name: tag.weight for tag in client.get_profile(fan).tags}["war"] == winner
    with pytest.raises(ConflictError):
        client.undo_edit(fan, etag=etag)


def test_preview_matches_the_edit_and_stores_nothing(client, fan):
    edits = [
        make_edit("western", weight=0.4),
        make_edit("action", "block"),
        make_edit("war", "move", before_tag="western"),
    ]
    before = client.get_profile(fan)
    preview = client.preview(fan, edits, visible_only=True)
    assert client.get_profile(fan) == before
    client.edit_profile(fan, edits, visible_only=True)
    assert client.recommend(fan).recommendations == preview.recommendations


def test_visible_only_leaves_tag_and_baseline_reasons(client, fan):
    assert 0 < client.recommend(fan).tag_share < 1
    client.edit_profile(fan, visible_only=True)
    reply = client.recommend(fan, full_reasons=True)
    kinds = {reason.kind for row in reply.recommendations for reason in row.reasons}
    assert (reply.tag_share, kinds) == (1, {messages.REASON_KIND_TAG, messages.REASON_KIND_STANDING})


def test_interests_seed_a_profile_and_match_later_tags(client):
    reply = client.set_interests("curious", ["WESTERN", "bee-keeping"])
    assert (get_names(reply.profile.tags), reply.profile.tags[0].source) == (["western"], messages.WEIGHT_SOURCE_STATED)
    assert reply.unmatched == ["bee-keeping"]
    assert count_with_tag(client.recommend("curious"), "western") >= 7
    client.write_items([messages.Item(id="hives", tags=[{"name": "Bee-keeping"}])])
    assert "Bee-keeping" in get_names(client.get_profile("curious").tags)


def test_set_tag_drives_list_of_user_without_ratings(client):
    client.set_tag("chooser", "musical", 1)
    assert count_with_tag(client.recommend("chooser"), "musical") == 10


def test_suggestions_exclude_edited_tags(client, fan):
    first, second, *_ = suggested = get_names(client.suggest_profile_tags(fan, 5))
    assert len(suggested) == 5
    assert "space" not in suggested
    client.edit_profile(fan, [make_edit(first, "block"), make_edit(second, weight=0.1)])
    assert not {first, second} & set(get_names(client.suggest_profile_tags(fan, 1000)))
