"""The baseline for Recommend's cost: a gRPC handler that reads one Redis key and returns it."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection

import grpc
import redis
from google.protobuf.wrappers_pb2 import BytesValue

from lineartag.v1.recommender_pb2 import RecommendRequest

METHOD = "/bare.Bare/Read"
KEY = "benchmark:bare"
VALUE_BYTES = 1_000
THREADS = 32


@contextmanager
def bare_server(redis_url: str) -> Iterator[tuple[str, int]]:
    """Run the server in a new process, and yield its address and pid."""
    context = multiprocessing.get_context("spawn")
    parent_end, child_end = context.Pipe()
    process = context.Process(target=_serve, args=(redis_url, child_end))
    process.start()
    try:
        yield parent_end.recv(), process.pid or 0
    finally:
        process.kill()


def _serve(redis_url: str, parent: Connection) -> None:
    client = redis.Redis.from_url(redis_url)
    client.set(KEY, bytes(VALUE_BYTES), ex=3_600)
    handler = grpc.unary_unary_rpc_method_handler(
        lambda request, context: BytesValue(value=client.get(KEY)),
        RecommendRequest.FromString,
        BytesValue.SerializeToString,
    )
    server = grpc.server(ThreadPoolExecutor(THREADS))
    _, service, method = METHOD.split("/")
    server.add_registered_method_handlers(service, {method: handler})
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    parent.send(f"127.0.0.1:{port}")
    server.wait_for_termination()
