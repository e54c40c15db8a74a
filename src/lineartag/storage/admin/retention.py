"""Deleting data whose retention period has passed."""

from datetime import timedelta

from lineartag.storage.backends.postgres import Connection, fetch_column, fetch_value, iter_chunks, to_array_param
from lineartag.storage.jobs.subtasks import delete_subtasks
from lineartag.storage.messaging.staged_imports import delete_old_imports
from lineartag.storage.messaging.transaction import KEYS_PER_MESSAGE
from lineartag.storage.store import Store
from lineartag.storage.users.locks import lock_existing_users

JOB_RETENTION_DAYS = 30
MAX_JOB_COUNT = 10_000


def expire_views(store: Store, days: float) -> int:
    """Delete the views, with their event ids, and the impressions that are older than `days`. Return the view count."""
    with store.database.connection() as connection:
        cutoff = fetch_value(connection, "select now() - %s", [timedelta(days=days)])
        query = """
            select user_key from feedback where kind = 'view' and time < %(cutoff)s
            union select user_key from showings where time < %(cutoff)s order by 1
        """
        user_keys = fetch_column(connection, query, {"cutoff": cutoff})
    view_count = 0
    for keys in iter_chunks(user_keys, KEYS_PER_MESSAGE):
        with store.write() as transaction:
            lock_existing_users(transaction, keys)
            query = """
                with views as (
                    delete from feedback
                    where user_key = any(%(keys)s::bigint[]) and kind = 'view' and time < %(cutoff)s
                    returning user_key, event_id
                ),
                ids as (delete from event_ids where (user_key, event_id) in (select * from views)),
                shown as (delete from showings where user_key = any(%(keys)s::bigint[]) and time < %(cutoff)s)
                select count(*) from views
            """
            view_count += fetch_value(transaction.connection, query, {"keys": to_array_param(keys), "cutoff": cutoff})
    return view_count


def delete_expired_records(connection: Connection) -> None:
    """Delete old finished jobs, subtasks and staged imports, and the impression counts of deleted model versions."""
    delete_subtasks(connection)
    delete_old_imports(connection)
    connection.execute(f"""
        delete from jobs where state not in ('queued', 'running') and (
            create_time < now() - interval '{JOB_RETENTION_DAYS} days'
            or create_time <= (select create_time from jobs order by create_time desc offset {MAX_JOB_COUNT} limit 1)
        )
    """)
    connection.execute("""
        delete from showing_counts
        where model_version not in (select version from model_versions where purpose = 'recommender')
    """)
