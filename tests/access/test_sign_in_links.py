"""Sign-in links, and the sessions that they are exchanged for."""

import time
from datetime import timedelta

import grpc
import psycopg
import pytest

from lineartag.errors import PermissionDeniedError
from lineartag.runtime import credentials
from lineartag.runtime.credentials import SignInClaims
from lineartag.storage.backends.postgres import apply_migrations
from lineartag.v1 import access_pb2 as api
from lineartag.v1.access_pb2_grpc import AccessServiceStub
from support import is_unauthenticated, wait_until


def create_session(stack, token):
    with grpc.insecure_channel(stack.client.address) as channel:
        metadata = [("authorization", f"Bearer {token}")]
        return AccessServiceStub(channel).CreateSession(api.CreateSessionRequest(), metadata=metadata)


def test_links_are_short_lived_store_no_key_and_are_revoked_with_the_owner_key(demo):
    key_ids = [key.id for key in demo.client.list_keys()]
    tokens = [demo.run(*command).stdout.split()[-1].partition("token=")[2] for command in (["link"], ["up", "-d"])]
    session = create_session(demo, tokens[0])
    with demo.connect(tokens[0]) as first, demo.connect(tokens[1]) as second, demo.connect(session.secret) as browser:
        for client in (first, second):
            assert client.get_caller().expire_time.seconds <= time.time() + 15 * 60 + 1
        assert 11 * 3600 < browser.get_caller().expire_time.seconds - time.time() <= 12 * 3600
        assert [key.id for key in browser.list_keys()] == key_ids
        with demo.connect(browser.create_token("demo").token) as user:
            assert user.recommend("demo").recommendations
            demo.client.revoke_key(credentials.parse_key_id(demo.owner_key))
            wait_until(lambda: all(map(is_unauthenticated, (first, second, browser, user))))


def test_link_or_session_cannot_be_renewed_or_outlive_its_key(demo):
    key = demo.client.create_key("contractor", "admin", lifetime=timedelta(hours=1))
    with demo.connect(key.secret) as contractor:
        token = contractor.create_sign_in_token().token
    session = create_session(demo, token)
    assert session.expire_time == key.key.expire_time
    for secret in (token, session.secret):
        with demo.connect(secret) as client, pytest.raises(PermissionDeniedError):
            client.create_sign_in_token()
    with demo.connect(token) as client, pytest.raises(PermissionDeniedError):
        client.create_token("demo")

    valid_claims = SignInClaims(expiry=int(time.time()) + 600, purpose="sign-in")
    expired_claims = SignInClaims(expiry=int(time.time()) - 1, purpose="sign-in")
    for secret, expected_code in (
        (session.secret, "PERMISSION_DENIED"),
        (credentials.sign_token(session.secret, valid_claims), "PERMISSION_DENIED"),
        (credentials.sign_token(demo.client.create_key("shop", "write").secret, valid_claims), "PERMISSION_DENIED"),
        (demo.client.create_token("demo").token, "PERMISSION_DENIED"),
        (credentials.sign_token(key.secret, expired_claims), "UNAUTHENTICATED"),
    ):
        with pytest.raises(grpc.RpcError) as error:
            create_session(demo, secret)
        assert error.value.code().name == expected_code


def test_migration_revokes_only_week_long_link_keys(new_servers):
    with psycopg.connect(new_servers()["postgres_url"], autocommit=True) as connection:
        apply_migrations(connection, only=["0005_keys.sql"])
        connection.execute(
            """
            insert into keys values
                ('link', 'sign-in link', 'admin', '', '', 0, now(), now() + interval '7 days'),
                ('namesake', 'sign-in link', 'admin', '', '', 0, now(), null),
                ('trial', 'trial', 'admin', '', '', 0, now(), now() + interval '7 days')
            """
        )
        apply_migrations(connection)
        assert connection.execute("select id from keys order by id").fetchall() == [("namesake",), ("trial",)]
