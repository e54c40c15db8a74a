"""One worker process: a gRPC server with health checks and reflection, and its snapshot loader."""

from collections.abc import Callable, Iterable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from lineartag.application.service import DRAIN_SECONDS
from lineartag.application.snapshot_loader import SnapshotLoader
from lineartag.errors import LinearTagError
from lineartag.runtime.ports import format_address
from lineartag.runtime.tls import read_key_and_chain
from lineartag.storage.store import Store
from lineartag.v1.wire import MAX_MESSAGE_BYTES, list_services
from lineartag_recommender.access.authenticator import Authenticator
from lineartag_recommender.rpc import ServiceContext, add_services, build_status
from lineartag_recommender.telemetry import get_header
from lineartag_recommender.thread_pools import LoadSheddingExecutor, reject_if_overloaded


class _AuthenticatedReflection(reflection.ReflectionServicer):
    def __init__(self, service_names: Iterable[str], authenticator: Authenticator) -> None:
        super().__init__([*service_names, health.SERVICE_NAME, reflection.SERVICE_NAME])
        self._authenticator = authenticator

    def ServerReflectionInfo(self, request_iterator: Any, context: Any) -> Any:  # noqa: N802
        try:
            reject_if_overloaded()
            self._authenticator.authenticate(get_header(context, "authorization"))
        except LinearTagError as error:
            context.abort_with_status(build_status(error))
        return super().ServerReflectionInfo(request_iterator, context)


class Server:
    def __init__(self, store: Store) -> None:
        self._settings = store.settings
        self._snapshot_loader = SnapshotLoader(store)
        self._health = health.HealthServicer()
        self._service_names = [service.full_name for service in list_services()]
        options = [("grpc.so_reuseport", 1), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
        self._server = grpc.server(LoadSheddingExecutor(), options=options)  # This pool runs health and reflection.
        authenticator = Authenticator(store)
        add_services(self._server, ServiceContext(store, self._snapshot_loader), authenticator)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        servicer = _AuthenticatedReflection(self._service_names, authenticator)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(servicer, self._server)  # type: ignore[no-untyped-call]
        self._is_ready = True  # The health servicer's initial state.
        self._set_health(is_ready=False)

    def listen(self, port: int) -> int:
        """Start to accept calls on `port`, and return the port that was bound."""
        address = format_address(self._settings.host, port)
        key_and_chain = read_key_and_chain(self._settings)
        try:
            if key_and_chain:
                port = self._server.add_secure_port(address, grpc.ssl_server_credentials([key_and_chain]))
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise LinearTagError(f"Cannot listen on {address}. Is the port taken?") from None
        self._server.start()
        return port

    def run(self, on_ready: Callable[[], object]) -> None:
        """Run the snapshot loader until interrupted. Call `on_ready` after each poll at which lists can be served."""

        def report_readiness(is_ready: bool) -> None:
            self._set_health(is_ready)
            if is_ready:
                on_ready()

        try:
            self._snapshot_loader.run(report_readiness)
        finally:
            self._health.enter_graceful_shutdown()
            self._server.stop(DRAIN_SECONDS).wait()

    def _set_health(self, is_ready: bool) -> None:
        if is_ready != self._is_ready:
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *self._service_names):
                self._health.set(name, statuses.SERVING if is_ready else statuses.NOT_SERVING)
        self._is_ready = is_ready
