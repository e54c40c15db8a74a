"""The gRPC API on a deployment that has never been refitted."""

from datetime import UTC, datetime

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from lineartag.client import Feedback, Item
from lineartag.errors import InvalidInputError, NotFoundError
from lineartag.v1 import resources_pb2 as messages
from support import AuthenticatedChannel, wait_until

from .helpers import make_item

GENRES = ("space", "romance", "western")
FILMS = [f"{genre}-{index}" for genre in GENRES for index in range(12)]
TRAINER_PROCESSES = ("trainer", "trainer-profiles", "trainer-jobs")


def get_genres(item_ids):
    return {item_id.partition("-")[0] for item_id in item_ids}


@pytest.fixture(scope="module")
def client(site):
    site.client.write_items(make_item(film, film.partition("-")[0], title=film.title()) for film in FILMS)
    return site.client


def rate_genres(client, user, **ratings):
    client.write_feedback(
        Feedback(user_id=user, item_id=f"{genre}-{index}", value=value)
        for genre, value in ratings.items()
        for index in range(2)
    )


def test_health_and_reflection(site):
    with grpc.insecure_channel(site.client.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
        descriptors = ProtoReflectionDescriptorDatabase(AuthenticatedChannel(channel, site.metadata))
        assert "lineartag.v1.RecommenderService" in descriptors.get_services()


def test_opposite_ratings_give_opposite_lists(site, client):
    rate_genres(client, "stargazer", space=5, romance=1)
    rate_genres(client, "romantic", space=1, romance=5)
    for user, liked, disliked in (("stargazer", "space", "romance"), ("romantic", "romance", "space")):
        weights = site.wait_for_weights(user)
        assert weights[liked] > 0 > weights[disliked]
        recommendations = client.recommend(user).recommendations
        assert get_genres(row.item.id for row in recommendations) == {liked}
        for row in recommendations:
            assert row.reasons[0].label == liked
            assert sum(reason.contribution for reason in row.reasons) == pytest.approx(row.score, abs=1e-5)


def test_ratings_and_edits_apply_without_the_trainer(site, client):
    with site.paused(*TRAINER_PROCESSES):
        first = site.recommend_ids("hasty")[0]
        client.rate("hasty", first, 5)
        assert first not in site.recommend_ids("hasty", 1000)
        assert client.recommend("hasty").learning
        client.set_tag("hasty", "Space", 0.5)
        assert get_genres(site.recommend_ids("hasty")) == {"space"}
        client.block_tag("hasty", "space")
        assert "space" not in get_genres(site.recommend_ids("hasty", 1000))
    assert site.wait_for_weights("hasty")


def test_removed_tag_has_no_effect_until_reset(site, client):
    rate_genres(client, "editor", space=5, romance=1)
    learned = site.wait_for_weights("editor")
    profile = client.remove_tag("editor", "space")
    assert ([tag.name for tag in profile.removed_tags], [tag.name for tag in profile.tags]) == (["space"], ["romance"])
    reasons = [reason.label for row in client.recommend("editor", 1000).recommendations for reason in row.reasons]
    assert "space" not in reasons
    client.reset_tag("editor", "space")
    assert site.wait_for_weights("editor") == learned


def test_setting_displayed_weight_changes_no_score(site, client):
    rate_genres(client, "steady", space=4.5, western=2)
    weight = site.wait_for_weights("steady")["space"]
    before = client.recommend("steady", 30).recommendations
    client.set_tag("steady", "space", weight)
    after = client.recommend("steady", 30).recommendations
    assert [row.score for row in after] == pytest.approx([row.score for row in before])


def test_deleting_a_rating_restores_the_profile(site, client):
    rate_genres(client, "fickle", space=5)
    before = site.wait_for_weights("fickle")
    client.rate("fickle", "western-0", 1)
    assert site.wait_for_weights("fickle") != before
    client.delete_feedback("fickle", "western-0")
    assert site.wait_for_weights("fickle") == pytest.approx(before)
    assert "western-0" in site.recommend_ids("fickle", 1000)


def test_predictions_stay_in_scale_and_ignore_edits(site, client):
    rate_genres(client, "critic", space=5)
    site.wait_for_weights("critic")
    predicted = client.predict("critic", ["space-9", "romance-9"])
    assert all(0.5 <= rating <= 5 for rating in predicted)
    client.set_tag("critic", "romance", 1)
    assert client.predict("critic", ["space-9", "romance-9"]) == predicted
    with pytest.raises(NotFoundError, match="'nope'"):
        client.predict("critic", ["nope"])


@pytest.mark.parametrize("kind", ["LIKE", "VIEW", "CLICK", "SAVE"])
def test_implicit_feedback_is_learned(site, client, kind):
    client.write_feedback(
        Feedback(user_id=kind, item_id=f"western-{n}", kind=f"FEEDBACK_KIND_{kind}") for n in range(2)
    )
    assert site.wait_for_weights(kind)["western"] > 0
    assert get_genres(site.recommend_ids(kind)) == {"western"}


def test_viewed_item_is_excluded(site, client):
    client.write_feedback([Feedback(user_id="viewer", item_id="space-3", kind=messages.FEEDBACK_KIND_VIEW)])
    assert "space-3" not in site.recommend_ids("viewer", 1000)


def test_list_is_short_if_few_items_remain(site, client):
    client.write_feedback(
        Feedback(user_id="veteran", item_id=film, value=3) for film in site.recommend_ids("nobody", 1000)[3:]
    )
    assert len(site.recommend_ids("veteran")) == 3


def test_ids_are_strings_and_unknown_ids_are_reported(client):
    client.rate("007", "space-0", 5)
    assert (client.recommend("007").new_user, client.recommend("7").new_user) == (False, True)
    for call, expected_message in [
        (lambda: client.get_profile("7"), "user: '7'"),
        (lambda: client.get_item("nope"), "item: 'nope'"),
        (lambda: client.rate("7", "nope", 3), "item: 'nope'"),
        (lambda: client.set_tag("7", "nope", 1), "tag: 'nope'"),
    ]:
        with pytest.raises(NotFoundError, match=expected_message):
            call()
    assert client.recommend("7").new_user


def test_invalid_batch_is_reported_and_not_stored(client):
    rows = [Feedback(user_id="clumsy", item_id="space-0", value=value) for value in [3] + [float("nan")] * 1000]
    with pytest.raises(InvalidInputError, match=r"feedback\[1\].value: the value must be a number.*and 990 more"):
        client.write_feedback(rows)
    with pytest.raises(InvalidInputError, match="needs a value"):
        client.write_feedback([Feedback(user_id="clumsy", item_id="space-0")])
    with pytest.raises(InvalidInputError, match="limit is 10,000"):
        client.write_feedback(rows[:1] * 10_001)
    assert client.recommend("clumsy").new_user


def test_hidden_and_expired_items_are_excluded_and_lists_stay_full(site, client):
    hidden, expired = site.recommend_ids("nobody")[:2]
    client.write_items([Item(id=hidden, hidden=True), Item(id=expired, expire_time=datetime.now(UTC))])
    assert len(site.recommend_ids("nobody")) == 10
    assert not {hidden, expired} & set(site.recommend_ids("nobody", 1000))
    client.write_items([Item(id=hidden), Item(id=expired)], fields=["hidden", "expire_time"])
    assert site.recommend_ids("nobody")[:2] == [hidden, expired]


def test_item_round_trip(client):
    fields = {"title": "Ünï", "urls": ["https://example.org/x"], "language": "pt-BR", "hidden": True}
    fields |= {"attributes": {"year": 1999, "cast": ["a"], "free": True}, "publish_time": datetime.now(UTC)}
    client.write_items([Item(id="whole", **fields)])
    assert client.get_item("whole") == Item(id="whole", **fields)


def test_new_items_apply_immediately_and_retagging_updates_profiles(site, client):
    client.write_items([make_item("fresh-1", "a", "b"), make_item("fresh-2", "a")])
    client.rate("pioneer", "fresh-1", 5)
    assert site.wait_for_weights("pioneer").keys() == {"a", "b"}
    assert site.recommend_ids("pioneer")[0] == "fresh-2"
    client.write_items([make_item("fresh-1", "b", "c")])
    wait_until(lambda: site.wait_for_weights("pioneer").keys() == {"b", "c"})
