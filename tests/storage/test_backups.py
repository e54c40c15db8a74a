import io

import pytest
from click.testing import CliRunner

from feedback_support import store_feedback
from lineartag.cli import main
from lineartag.errors import InvalidInputError, PreconditionError, UnavailableError
from lineartag.records import Feedback
from lineartag.runtime.logs import Trace, current_trace
from lineartag.storage.admin.backups import restore_backup, write_backup
from lineartag.storage.admin.restores import detect_restore
from lineartag.storage.backends.postgres import fetch_value
from lineartag.storage.store import Store
from lineartag.storage.users.erasures import erase_user
from lineartag.storage.users.merging import merge_users

SPECIAL_ID = "ann\\N '"  # Contains COPY's null marker and a quote.


def rate_item(store, user):
    store_feedback(store, Feedback(user, "item", 3))


def query_value(store, query="select array_agg(id order by key) from users"):
    with store.database.connection() as connection:
        return fetch_value(connection, query)


def create_backup(store):
    with store.database.snapshot() as snapshot:
        file = io.BytesIO()
        write_backup(snapshot, file)
    return file.getvalue()


def restore_content(store, content, replace=True):
    with store.database.transaction() as transaction:
        restore_backup(transaction, io.BytesIO(content), lambda done, total: None, replace=replace)


def test_rejected_or_corrupt_backup_changes_nothing(store):
    rate_item(store, SPECIAL_ID)
    content = create_backup(store)
    rate_item(store, "bob")
    with pytest.raises(PreconditionError, match="--replace"):
        restore_content(store, content, replace=False)
    users_offset = content.index(b"users") + 30
    for corrupt in (b"", content[:-200], content[:users_offset] + b"????" + content[users_offset + 4 :]):
        with pytest.raises(InvalidInputError, match="not a complete LinearTag backup"):
            restore_content(store, corrupt)
    rate_item(store, "cy")
    assert query_value(store) == [SPECIAL_ID, "bob", "cy"]


def test_restore_keeps_revocations_and_fences_old_processes(store):
    rate_item(store, SPECIAL_ID)
    add_key = "insert into keys values ('{}', '', 'read', '', '', 0) returning id"
    query_value(store, add_key.format("revoked"))
    content = create_backup(store)
    query_value(store, "delete from keys returning id")
    query_value(store, add_key.format("new"))
    restore_content(store, content)
    with pytest.raises(UnavailableError, match="restored"):
        rate_item(store, "bob")
    assert (query_value(store), query_value(store, "select array_agg(id) from keys")) == ([SPECIAL_ID], ["new"])


def test_restore_applies_only_erasures_later_than_the_backup(store):
    def run_write(function, *arguments):
        with store.write() as transaction:
            function(transaction, *arguments)

    run_write(erase_user, "returned")
    for user in ("ann", "ann as a guest", "returned", "bob"):
        rate_item(store, user)
    content = create_backup(store)
    run_write(merge_users, "ann as a guest", "ann")
    run_write(erase_user, "ann")
    for _ in range(2):
        restore_content(store, content)
        assert query_value(store) == ["returned", "bob"]
        assert query_value(store, "select count(*) from feedback") == 2


def test_external_restore_is_detected_despite_new_writes(store):
    store.cache.activate_version(0, store.cache.begin_publishing(0))
    detect_restore(store)
    with store.database.connection() as connection:
        connection.execute("create table earlier as select * from history_mark")
        rate_item(store, "lost")
        detect_restore(store)
        connection.execute("delete from users; delete from history_mark; insert into history_mark table earlier")
    for _ in range(5):
        rate_item(store, "new")
    with pytest.raises(UnavailableError, match="restored"):
        detect_restore(store)
    with Store(store.settings) as successor:
        detect_restore(successor)
        assert successor.database.site_id != store.database.site_id
        assert store.cache.read_active_version().version is None
        assert successor.cache.read_active_version().version is None


def test_write_is_not_committed_after_its_deadline(store):
    class AbandonedTrace(Trace):
        def is_abandoned(self):
            return True

    token = current_trace.set(AbandonedTrace(["late"]))
    with pytest.raises(UnavailableError, match="stopped waiting"):
        rate_item(store, "ann")
    current_trace.reset(token)
    assert query_value(store) is None


def test_commands_restore_a_backup_from_a_private_file(store, tmp_path):
    def run_command(*arguments):
        urls = {"LINEARTAG_POSTGRES_URL": store.settings.postgres_url, "LINEARTAG_REDIS_URL": store.settings.redis_url}
        result = CliRunner().invoke(main, arguments, env=urls, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    path = tmp_path / "backup.zip"
    path.write_text("an earlier backup")
    rate_item(store, "ann")
    run_command("backup", str(path))
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
    rate_item(store, "bob")
    run_command("restore", str(path), "--replace")
    assert query_value(store) == ["ann"]
