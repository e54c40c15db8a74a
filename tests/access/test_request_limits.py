"""Oversized requests are rejected before they are parsed, and a token has one rate limit."""

import gzip
import json
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import grpc
import psutil
import pytest

from lineartag.errors import RateLimitError, UnauthenticatedError
from lineartag.runtime import credentials
from lineartag.runtime.credentials import Claims, Scope
from lineartag.storage.admin.keys import create_key
from lineartag_recommender.access import authenticator, token_bucket

WRITE_FEEDBACK = "/lineartag.v1.RecommenderService/WriteFeedback"
MAX_CPU_SECONDS = 1.0
MAX_MEMORY_GROWTH_BYTES = 300 << 20


def make_body(row_count):
    return b'{"feedback":[' + b"{}," * row_count + b"{}]}"


def post_json(stack, secret, body, headers=None, path=WRITE_FEEDBACK):
    headers = {"Content-Type": "application/json"} | (headers or {})
    if secret:
        headers["Authorization"] = f"Bearer {secret}"
    with closing(HTTPConnection(stack.web_url.removeprefix("http://"))) as connection:
        with suppress(ConnectionError):  # The server may reply before the body is sent.
            connection.request("POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


@contextmanager
def assert_low_resource_usage(stack, service):
    """Fail if the block costs `service` more than MAX_CPU_SECONDS or MAX_MEMORY_GROWTH_BYTES."""
    process = psutil.Process(stack.get_pid(service))
    start_cpu_seconds = sum(process.cpu_times()[:2])
    memory_samples = [process.memory_info().rss]
    finished = threading.Event()

    def sample_memory():
        while not finished.wait(0.01):
            memory_samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield
    finally:
        finished.set()
        sampler.join()
    assert sum(process.cpu_times()[:2]) - start_cpu_seconds < MAX_CPU_SECONDS
    assert max(memory_samples) - memory_samples[0] < MAX_MEMORY_GROWTH_BYTES


@pytest.mark.parametrize("encoding", ["plain", "chunked", "gzip"])
@pytest.mark.parametrize(("sender", "expected_status"), [("token", 413), ("none", 401), ("wrong", 401), ("key", 400)])
def test_large_json_body_is_rejected_cheaply(demo, sender, expected_status, encoding):
    secrets = {
        "token": demo.client.create_token("ann").token,
        "wrong": credentials.generate_secret(),
        "key": demo.owner_key,
    }
    body = make_body(1_000_000)
    encoded_body = {"plain": body, "chunked": iter([body]), "gzip": gzip.compress(body)}[encoding]
    headers = {"Content-Encoding": "gzip"} if encoding == "gzip" else {}
    with assert_low_resource_usage(demo, "web"):
        status, _ = post_json(demo, secrets.get(sender), encoded_body, headers)
    assert status == expected_status


def test_decompression_bomb_and_deep_nesting_are_rejected_cheaply(demo):
    token = demo.client.create_token("ann").token
    bomb = gzip.compress(b" " * (20 << 20))
    with assert_low_resource_usage(demo, "web"):
        assert post_json(demo, token, bomb, {"Content-Encoding": "gzip"})[0] == 413
        assert post_json(demo, token, b"not gzip", {"Content-Encoding": "gzip"})[0] == 400
        assert post_json(demo, token, b'{"feedback":' + b"[" * 200_000)[0] == 400
        assert post_json(demo, token, make_body(80_000))[0] == 400


def test_large_json_body_counts_once_against_the_rate_limit_of_its_key(demo):
    secret = demo.client.create_key("nightly", "read", rate_limit=1).secret
    body = b'{"userId": "demo"}' + b" " * 300_000
    status, reply = post_json(demo, secret, body, path="/lineartag.v1.RecommenderService/Recommend")
    assert (status, len(reply.get("recommendations", ()))) == (200, 10)


def test_compressed_body_within_the_limit_is_served(demo):
    path = "/lineartag.v1.RecommenderService/Recommend"
    status, reply = post_json(
        demo, demo.owner_key, gzip.compress(b'{"userId": "demo"}'), {"Content-Encoding": "gzip"}, path
    )
    assert (status, reply["newUser"]) == (200, False)


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_large_grpc_request_with_a_token_is_rejected_unparsed(demo, compression):
    metadata = [("authorization", f"Bearer {demo.client.create_token('ann').token}")]
    empty_rows = b"\x0a\x00" * 10_000_000
    with grpc.insecure_channel(demo.client.address) as channel, assert_low_resource_usage(demo, "recommender"):
        future = channel.unary_unary(WRITE_FEEDBACK).future(empty_rows, metadata=metadata, compression=compression)
        assert future.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "262,144 bytes" in future.details()


def test_every_encoding_of_a_token_shares_one_rate_limit(store, monkeypatch):
    monkeypatch.setattr(token_bucket, "time", SimpleNamespace(monotonic=lambda: 0.0))  # The bucket never refills.
    monkeypatch.setattr(authenticator, "CALLER_CACHE_SIZE", 3)  # So that the encodings evict each other.
    monkeypatch.setattr(authenticator, "_poll_forever", lambda poll: None)  # Its threads would outlive the store.
    with store.database.connection() as connection:
        _, secret = create_key(connection, "backend", Scope.WRITE)
    expiry = int(time.time()) + 600
    token = credentials.sign_token(secret, Claims("ann", expiry, may_write=True, may_add_pages=False))
    # The last character of a base64 Ed25519 signature has four unused bits.
    encodings = [token, token + "==", token[:-1] + chr(ord(token[-1]) + 1), f"  {token} "]
    headers = [f"{scheme} {encoding}" for scheme in ("Bearer", "bearer", "BEARER") for encoding in encodings]
    authenticate = authenticator.Authenticator(store).authenticate
    admitted_count = 0
    for header in headers * authenticator.TOKEN_RATE_LIMIT:
        with suppress(RateLimitError, UnauthenticatedError):
            authenticate(header)
            admitted_count += 1
    assert admitted_count == authenticator.TOKEN_RATE_LIMIT
    other_token = credentials.sign_token(secret, Claims("bob", expiry, may_write=True, may_add_pages=False))
    assert authenticate(f"Bearer {other_token}").user == "bob"
