"""Tracing, dead letters, erasure, metrics and backups on a running stack."""

import subprocess
from functools import partial

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from faults import audit
from faults.traffic import make_page
from lineartag.client import Feedback
from lineartag.v1 import recommender_pb2 as api
from lineartag.v1.recommender_pb2_grpc import RecommenderServiceStub
from support import wait_until


def get_trace_messages(cluster, trace_id):
    return {
        event["service"]: event["message"] for event in cluster.read_log_events() if trace_id in event.get("ids", ())
    }


def wait_for_idle_tagger(cluster):
    """Wait until the tagger has a version and is idle. It has none until the site has a page."""
    if not cluster.client.get_tagger().versions:
        cluster.client.write_pages([make_page("first", "astronomy")])
        wait_until(lambda: cluster.client.get_tagger().versions)
    cluster.wait_for_tagger()


def test_trace_id_is_logged_by_each_service(cluster):
    wait_for_idle_tagger(cluster)  # A training would tag the page again, without its trace.
    with grpc.insecure_channel(cluster.settings.address) as channel:
        stub = RecommenderServiceStub(channel)
        rating = api.WriteFeedbackRequest(feedback=[Feedback(user_id="traced", item_id=cluster.items[0], value=5)])
        stub.WriteFeedback(rating, metadata=[*cluster.metadata, ("x-request-id", "mine-1")])
        pages = api.WritePagesRequest(pages=[make_page("traced", "jazz")])
        _, call = stub.WritePages.with_call(pages, metadata=[*cluster.metadata, ("x-request-id", "not an id] [")])
    generated_id = dict(call.trailing_metadata())["x-request-id"]
    assert generated_id.isalnum()
    wait_until(
        lambda: (
            "trainer-profiles" in get_trace_messages(cluster, "mine-1")
            and "tagger" in get_trace_messages(cluster, generated_id)
        )
    )
    assert get_trace_messages(cluster, "mine-1")["recommender"].startswith("WriteFeedback OK in ")
    assert get_trace_messages(cluster, "mine-1")["trainer-profiles"].startswith("Learned ")
    assert get_trace_messages(cluster, generated_id)["tagger"].startswith("Tagged ")


def test_dead_letter_blocks_no_other_user_and_can_be_replayed(cluster):
    cluster.client.rate("spoiled", cluster.items[0], 5)
    cluster.query_rows(
        "update feedback set item_key = 1e6 from users where key = user_key and id = 'spoiled' returning 1"
    )
    cluster.client.write_feedback(
        Feedback(user_id=user, item_id=cluster.items[1], value=5) for user in ("spoiled", "sound")
    )
    assert cluster.wait_for_weights("sound")
    wait_until(lambda: cluster.query_rows("select from set_aside"))
    (row,) = cluster.run_json("set-aside", "list")["set_aside"]
    assert (row["topic"], row["id"]) == ("feedback", "spoiled")
    assert "item" in row["reason"]
    assert "`lineartag set-aside replay`" in cluster.run("status", status=1).stdout

    cluster.store.redis.delete_keys("serving")  # Nor does it block a rebuild.
    wait_until(lambda: cluster.store.cache.read_active_version().version)
    cluster.query_rows("update feedback set item_key = 0 where item_key = 1e6 returning 1")
    assert cluster.run("set-aside", "replay").stdout == "Replayed 1 message.\n"
    assert cluster.wait_for_weights("spoiled")
    wait_until(lambda: cluster.client.get_status().problems == [])


def test_erased_user_leaves_no_data_despite_queued_work(cluster):
    user = "zq-erased"
    audit.wait_until_drained(cluster.store)
    with cluster.store.redis.client() as redis:
        hashes = set(redis.scan_iter(f"{cluster.store.redis.prefix}user:*"))
        with cluster.paused("trainer-profiles"):
            cluster.client.write_feedback([Feedback(user_id=user, item_id=cluster.items[0], value=5, event_id=user)])
            cluster.client.set_interests(user, ["jazz"])
            cluster.client.set_tag(user, "chess", 1)
            cluster.client.report_shown(user, cluster.items[1:3], list_id=user)
            ((key,),) = cluster.query_rows("select key from users where id = %s", user)
            cluster.client.erase_user(user)
        audit.wait_until_drained(cluster.store)
        (mark,) = set(redis.scan_iter(f"{cluster.store.redis.prefix}user:*")) - hashes
        assert (redis.hkeys(mark), redis.ttl(mark) > 0) == ([b"owner"], True)
    query = "select table_name, bool_or(column_name = 'user_key') from information_schema.columns"
    for table, has_key in cluster.query_rows(f"{query} where table_schema = 'public' group by 1"):
        condition = f"strpos(row::text, '{user}') > 0" + (f" or user_key = {key}" if has_key else "")
        assert cluster.query_rows(f"select from {table} as row where {condition}") == [], table
    assert user not in str(cluster.read_log_events())
    assert cluster.client.recommend(user).new_user


def test_metrics_cover_every_process(cluster):
    def read_samples():
        families = text_string_to_metric_families(cluster.client.get_metrics())
        return [sample for family in families for sample in family.samples]

    def sum_samples(name, **labels):
        return sum(
            entry.value for entry in read_samples() if entry.name == name and labels.items() <= entry.labels.items()
        )

    cluster.clients[1].rate("counted", cluster.items[0], 5)
    wait_until(lambda: sum_samples("lineartag_call_seconds_count", method="WriteFeedback", code="OK"))
    wait_until(lambda: sum_samples("lineartag_consumed_total", stream="feedback", service="trainer-profiles"))
    assert sum_samples("lineartag_database_up") == 2
    assert sum_samples("lineartag_processes", service="recommender") >= 2
    assert (
        sum_samples("lineartag_model_version", model="recommender") == cluster.client.recommend("counted").model_version
    )


def read_site_state(cluster):
    """Return each user's recommended scores, the model versions and all feedback, once no background work is left."""
    wait_for_idle_tagger(cluster)  # A training that is due would change the pages' tags, and so the scores.
    audit.wait_until_drained(cluster.store)
    scores = {}
    for user in cluster.users[:8]:
        reply = wait_until(partial(cluster.client.recommend, user, 1_000))
        scores |= {(user, entry.item.id): entry.score for entry in reply.recommendations}
    versions = [(version.version, version.served) for version in cluster.client.list_model_versions()]
    return scores, versions, cluster.query_rows("select * from feedback order by user_key, item_key, kind, occurrence")


def test_restore_reproduces_the_state_at_the_backup(cluster, tmp_path):
    expected_scores, expected_versions, expected_feedback = read_site_state(cluster)
    path = tmp_path / "site.zip"
    cluster.run("backup", path)
    assert path.stat().st_mode & 0o777 == 0o600
    best_item = cluster.client.recommend(cluster.users[0]).recommendations[0].item
    cluster.client.rate(cluster.users[0], best_item.id, 1)
    cluster.client.block_tag(cluster.users[1], best_item.tags[0].name)
    cluster.client.rate("later", cluster.items[0], 5)
    # Through a pipe, as with `docker compose exec`.
    subprocess.run(
        cluster.build_command("restore", "-", "--replace"), env=cluster.environment, input=path.read_bytes(), check=True
    )
    with cluster.store.redis.client() as redis:
        assert list(redis.scan_iter(f"{cluster.store.redis.prefix}user:*")) == []
    cluster.reconnect()
    scores, versions, feedback = read_site_state(cluster)
    # The profiles are recomputed in other batches, which changes their rounding.
    assert scores == pytest.approx(expected_scores, abs=1e-4)
    assert versions == expected_versions
    assert feedback == expected_feedback
    assert cluster.client.recommend("later").new_user
    cluster.client.rate("later", cluster.items[0], 5)
    assert cluster.wait_for_weights("later")
