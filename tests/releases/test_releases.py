"""The databases of earlier releases, made by tools/make_fixture.py, upgrade whole."""

import json
import time
from pathlib import Path

import psycopg
import pytest

from lineartag.application.profiles.publishing import publish_version
from lineartag.ranking.snapshot import ListOptions
from lineartag.runtime.settings import Settings
from lineartag.storage.admin.backups import load_backup
from lineartag.storage.models.snapshots import load_snapshot
from lineartag.storage.store import Store
from lineartag.tagging import Document
from releases.interface import describe_interface
from releases.replies import read_replies
from support import Stack, wait_until
from tagger_support import TaggerHarness, generate_text

RELEASES = sorted(Path(__file__).parent.glob("*.zip"))


def read_expected(release):
    return json.loads(release.with_suffix(".json").read_text())


def read_tables(connection, columns):
    return {
        table: sorted(map(repr, connection.execute(f"select {', '.join(names)} from {table}")))
        for table, names in columns.items()
    }


def read_scores(store, snapshot, user):
    (view,) = store.cache.read_user_views([user], snapshot.version)[1]
    profile = snapshot.build_profile(view.profile.to_parameters(), view.state)
    page = snapshot.rank_items(snapshot.score_items(profile), profile, ListOptions(), 100, time.time())
    return {snapshot.catalogue.items[key].id: score for key, score in zip(page.items, page.scores, strict=True)}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_upgrade_keeps_every_row_and_every_models_scores(release, new_servers):
    settings = Settings(**new_servers())
    with psycopg.connect(settings.postgres_url) as connection, release.open("rb") as file:
        connection.execute("set time zone 'UTC'")
        manifest = load_backup(connection, file)
        query = "select table_name, array_agg(column_name::text) from information_schema.columns"
        query += " where table_name = any(%s) group by 1"
        columns = dict(connection.execute(query, [list(manifest.rows)]).fetchall())
        before = read_tables(connection, columns)
    before["keys"] = [row for row in before["keys"] if "sign-in link" not in row]  # The upgrade revokes it.
    assert len(before["feedback"]) == manifest.rows["feedback"] > 480

    with Store(settings) as store:
        with store.database.connection() as connection:
            assert read_tables(connection, columns) == before
        for version, scores in read_expected(release)["lists"].items():
            publish_version(store, int(version), lambda done, total: None)
            snapshot = load_snapshot(store, int(version))
            assert read_scores(store, snapshot, "user-0") == pytest.approx(scores, abs=1e-3)
            assert {item.partition("-")[0] for item in read_scores(store, snapshot, "user-1")} == {
                "baking",
                "sailing",
                "шитьё",
            }
        harness = TaggerHarness(store)
        tags = harness.get_tag_origins("chess-14")
        assert not harness.loader.load_current().model_is_unreadable
        assert set(harness.get_tag_origins("chess-14")) == set(tags) == {"chess"}
        (predictions,) = harness.loader.load_current().tagger.suggest_tags(
            [Document("", generate_text("chess", 99), "")]
        )
        assert [snapshot.catalogue.tags.names[tag.key] for tag in predictions if tag.is_assigned] == ["chess"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_restored_backup_gives_the_replies_of_its_release(release, new_servers, tmp_path):
    stack = Stack(tmp_path, **new_servers())
    stack.run("restore", release)
    with stack.running():
        replies = wait_until(lambda: read_replies(stack.client))
    assert json.loads(json.dumps(replies)) == read_expected(release)["replies"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_released_commands_options_and_methods_still_exist(release):
    interface = describe_interface()
    for name, expected_parameters in read_expected(release)["interface"].items():
        kept_parameters = [parameter for parameter in interface[name] if parameter in expected_parameters]
        assert kept_parameters == expected_parameters, name
