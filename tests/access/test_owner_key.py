"""Keys are required by default, and clients on the host find the owner's."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from lineartag.client import Client
from lineartag.errors import UnauthenticatedError
from lineartag.runtime import credentials
from lineartag.runtime.ports import find_free_port
from support import Stack, wait_until


@contextmanager
def record_authorization(address):
    """Run a mock server on `address`, and yield the list of the `authorization` values that it receives."""
    received = []

    def get_caller(request, context):
        received.append(dict(context.invocation_metadata()).get("authorization"))
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "A key is required")

    server = grpc.server(ThreadPoolExecutor(1))
    handlers = {"GetCaller": grpc.unary_unary_rpc_method_handler(get_caller)}
    server.add_registered_method_handlers("lineartag.v1.AccessService", handlers)
    server.add_insecure_port(address)
    server.start()
    try:
        yield received
    finally:
        server.stop(None).wait()


def test_default_settings_reject_calls_without_a_key(demo):
    with Client(demo.client.address) as anonymous:
        for call in (
            lambda: anonymous.get_profile("demo"),
            lambda: anonymous.create_key("intruder", "admin"),
            lambda: anonymous.revoke_key(credentials.parse_key_id(demo.owner_key)),
        ):
            with pytest.raises(UnauthenticatedError, match="lineartag keys create"):
                call()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "dns:///localhost", "0.0.0.0"])
def test_client_finds_the_owner_key_for_each_alias_of_the_listener(demo, host):
    port = demo.client.address.rpartition(":")[2]
    with demo.connect(address=f"{host}:{port}") as client:
        assert client.get_caller().key_id == credentials.parse_key_id(demo.owner_key)


def test_owner_key_is_not_sent_to_another_port(demo):
    port = find_free_port(0)
    with record_authorization(f"127.0.0.1:{port}") as received:
        for host in ("127.0.0.1", "localhost"):
            with demo.connect(address=f"{host}:{port}") as client, pytest.raises(UnauthenticatedError):
                client.get_caller()
    assert received == [None, None]


def test_open_client_follows_the_replacement_of_the_owner_key(demo):
    old_key = demo.owner_key
    demo.client.revoke_key(credentials.parse_key_id(old_key))
    assert demo.owner_key != old_key
    wait_until(lambda: demo.client.get_caller().key_id == credentials.parse_key_id(demo.owner_key))
    with demo.connect(old_key) as client, pytest.raises(UnauthenticatedError):
        client.get_caller()


def test_recommender_started_manually_with_keys_optional(new_servers, tmp_path, monkeypatch):
    port = find_free_port(0)
    stack = Stack(tmp_path / "home", require_keys="false", grpc_port=port, **new_servers())
    monkeypatch.setenv("LINEARTAG_GRPC_PORT", str(port))
    command = [sys.executable, "-m", "lineartag_recommender"]
    with Client(f"localhost:{port}") as early_client, subprocess.Popen(command, env=stack.environment) as recommender:
        try:
            wait_until((stack.home / "owner.json").exists)
            assert [key.name for key in wait_until(early_client.list_keys)] == ["owner"]
            with Client() as owner:
                owner_key_id = owner.get_caller().key_id
            assert owner_key_id == credentials.parse_key_id(stack.owner_key)
            with Client(key="") as anonymous:
                assert list(anonymous.list_users()) == []
                assert anonymous.create_token("ann").token
                for call in (
                    anonymous.list_keys,
                    lambda: anonymous.create_key("intruder", "admin"),
                    lambda: anonymous.revoke_key(owner_key_id),
                ):
                    with pytest.raises(UnauthenticatedError):
                        call()
        finally:
            recommender.terminate()

    # The port is free now, so any account could be listening on it.
    address = f"127.0.0.1:{port}"
    with record_authorization(address) as received, Client(address) as client, pytest.raises(UnauthenticatedError):
        client.get_caller()
    assert received == [None]
