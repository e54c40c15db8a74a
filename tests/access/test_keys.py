"""The creation, use, expiry and revocation of keys and tokens."""

import json
import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import jwt
import psycopg
import pytest
from click.testing import CliRunner

from lineartag.cli import main
from lineartag.client import Filter
from lineartag.errors import InvalidInputError, NotFoundError, PermissionDeniedError, UnauthenticatedError
from lineartag.runtime import credentials
from lineartag.storage.admin.keys import create_key
from lineartag_recommender.access.authenticator import Authenticator
from servers import suspend_process
from support import wait_until

# The kernel balances connections between the two workers, so this many almost certainly reach both.
CONNECTION_COUNT = 8


def run_in_process(stack, *arguments):
    result = CliRunner().invoke(main, arguments, env=stack.environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def is_rejected(client):
    try:
        client.recommend("bob")
    except UnauthenticatedError:
        return True
    return False


def test_cli_creates_lists_and_revokes_a_key(locked, connect):
    secret = run_in_process(locked, "keys", "create", "shop", "--scope", "write", "--days", "30")
    clients = [connect(secret) for _ in range(CONNECTION_COUNT)]
    assert not any(map(is_rejected, clients))
    clients += [connect(clients[0].create_token("bob").token) for _ in range(CONNECTION_COUNT)]
    assert not any(map(is_rejected, clients))
    listed_key = json.loads(run_in_process(locked, "keys", "list", "--json"))["keys"][-1]
    assert (listed_key["name"], listed_key["scope"], listed_key["id"]) == ("shop", "write", secret.split("_")[1])

    run_in_process(locked, "keys", "revoke", listed_key["id"])
    deadline = time.monotonic() + 5
    wait_until(lambda: all(map(is_rejected, clients)))
    assert time.monotonic() < deadline
    with pytest.raises(NotFoundError) as raised:
        locked.client.revoke_key(secret)
    assert secret[-40:] not in str(raised.value)


def test_keys_and_revocations_apply_while_postgres_is_unavailable(locked, connect):
    kept, revoked = (locked.client.create_key(name, "read") for name in ("kept", "revoked"))
    valid_clients, revoked_clients = ([connect(key.secret) for _ in range(CONNECTION_COUNT)] for key in (kept, revoked))
    assert not any(map(is_rejected, revoked_clients))
    token = valid_clients[0].create_token("bob").token
    locked.client.revoke_key(revoked.key.id)
    with suspend_process(locked.postgres):
        wait_until(lambda: all(map(is_rejected, revoked_clients)))
        assert not any(map(is_rejected, [*valid_clients, connect(token)]))
        assert is_rejected(connect(credentials.generate_secret()))
        assert is_rejected(connect(""))


def test_expired_keys_and_tokens_are_rejected(locked, connect):
    secret = locked.client.create_key("brief", "read", lifetime=timedelta(seconds=1)).secret
    clients = [connect(secret), connect(locked.client.create_token("bob", timedelta(seconds=1)).token)]
    wait_until(lambda: all(map(is_rejected, clients)))
    assert "brief" not in [key.name for key in locked.client.list_keys()]
    with pytest.raises(InvalidInputError, match="86,400 seconds"):
        locked.client.create_token("bob", timedelta(days=2))
    key = locked.client.create_key("short", "read", lifetime=timedelta(minutes=10))
    assert connect(key.secret).create_token("bob").expire_time.seconds <= key.key.expire_time.seconds + 1


def test_cached_credentials_expire(store, monkeypatch):
    with store.database.connection() as connection:
        _, secret = create_key(connection, "backend", credentials.Scope.READ, lifetime=timedelta(hours=2))
    now = int(time.time())
    clock = SimpleNamespace(time=lambda: now, monotonic=time.monotonic)
    monkeypatch.setattr("lineartag_recommender.access.authenticator.time", clock)
    monkeypatch.setattr("lineartag_recommender.access.authenticator._poll_forever", lambda poll: None)
    authenticator = Authenticator(store)
    short_token, long_token = (
        credentials.sign_token(secret, credentials.Claims("bob", now + hours * 3600, False, False)) for hours in (1, 9)
    )
    for credential in (secret, short_token, long_token):
        authenticator.authenticate(f"Bearer {credential}")
    now += 3600
    with pytest.raises(UnauthenticatedError):
        authenticator.authenticate(f"Bearer {short_token}")
    authenticator.authenticate(f"Bearer {long_token}")
    now += 7200
    for credential in (secret, long_token):
        with pytest.raises(UnauthenticatedError):
            authenticator.authenticate(f"Bearer {credential}")


def test_altered_or_overprivileged_token_is_rejected(locked, connect):
    reader = locked.client.create_key("reader", "read")
    ann, bob = (connect(reader.secret).create_token(user).token.split(".") for user in ("ann", "bob"))
    claims = {"sub": "bob", "exp": int(time.time()) + 60, "writes": True, "adds_pages": True}
    unsigned = jwt.encode(claims, None, "none", {"kid": reader.key.id})
    hashed = jwt.encode(
        claims, jwt.Key.load(credentials.derive_public_key(reader.secret), "HS256"), headers={"kid": reader.key.id}
    )
    for token in (".".join([ann[0], bob[1], ann[2]]), unsigned, hashed, "a.b.c", "."):
        assert is_rejected(connect(token))
    with pytest.raises(PermissionDeniedError):
        connect(credentials.sign_token(reader.secret, credentials.Claims(*claims.values()))).rate("bob", "cube", 1)


def test_token_cannot_read_other_users_or_hidden_items(locked, connect):
    ann = connect(run_in_process(locked, "token", "ann"))
    ann.rate("ann", "alien", 2)
    assert [row.user_id for row in ann.list_feedback(item="alien")] == ["ann"]
    assert (ann.get_item("draft").title, ann.get_item("cube").title) == ("", "Cube")
    assert [item.title for item in ann.get_items(["draft", "cube"])] == ["", "Cube"]
    with pytest.raises(PermissionDeniedError):
        ann.recommend("ann", filter=Filter(include_hidden=True))


def test_secrets_are_not_logged_or_stored(locked, connect):
    key = locked.client.create_key("logged", "write").secret
    token = locked.client.create_token("ann").token
    for secret in (key, token):
        connect(secret).rate("ann", "brazil", 3)
        assert is_rejected(connect(secret + "x"))
    with closing(locked.https()) as connection:
        connection.request("GET", "/health", headers={"Authorization": f"Bearer {key}\x01"})
        assert connection.getresponse().status == 400
    passwords = [locked.get_url(server).partition("@")[0].rpartition(":")[2] for server in ("postgres", "redis")]
    with psycopg.connect(locked.get_url("postgres")) as connection:
        stored = str(connection.execute("select to_jsonb(keys) from keys").fetchall())
    output = locked.run("logs", "-n", 10_000).stdout + locked.run("status", "--json", status=None).stdout + stored
    assert "named 'logged'" in output
    assert [
        secret for secret in (key, token, locked.owner_key, locked.sign_in_link, *passwords) if secret[-40:] in output
    ] == []
    assert (locked.home / "owner.json").stat().st_mode & 0o777 == 0o600
