"""A TCP proxy on loopback, which imitates a load balancer, a NAT gateway or a firewall in front of a server."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
BUFFER_BYTES = 1 << 16


@dataclass(eq=False)
class _ProxiedConnection:
    writers: list
    is_blackholed: bool = False

    def close(self):
        for writer in self.writers:
            writer.close()


class TcpProxy:
    """A context manager that forwards connections to the loopback port of `target_url`.

    Attributes:
        port: The port on which the proxy listens.
        url: `target_url` with the proxy's address in place of the server's.
    """

    def __init__(self, target_url):
        self._target = urlsplit(target_url)
        self._target_port = self._target.port
        self._connections = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tcp-proxy", daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve_connection, LOOPBACK, 0))
        self.port = self._server.sockets[0].getsockname()[1]
        credentials, separator, _ = self._target.netloc.rpartition("@")
        self.url = self._target._replace(netloc=f"{credentials}{separator}{LOOPBACK}:{self.port}").geturl()
        return self

    def __exit__(self, *exception):
        self._run(self._shut_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def switch_target(self, target_url):
        """Send new connections to the port of `target_url`. Open connections stay on the previous server."""
        self._target_port = urlsplit(target_url).port

    def blackhole_connections(self):
        """Discard all further data on the open connections, and return their count. New connections work.

        Neither end sees the other end close, and TCP keepalives are still acknowledged.
        """
        connections = list(self._connections)
        for connection in connections:
            connection.is_blackholed = True
        return len(connections)

    def close_connections(self):
        """Close both ends of every open connection, including the blackholed ones."""
        self._run(self._close_connections())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _serve_connection(self, client_reader, client_writer):
        connection = _ProxiedConnection(writers=[client_writer])
        self._connections.add(connection)
        try:
            server_reader, server_writer = await asyncio.open_connection(LOOPBACK, self._target_port)
            connection.writers.append(server_writer)
            await asyncio.gather(
                _forward(connection, client_reader, server_writer),
                _forward(connection, server_reader, client_writer),
            )
        except (OSError, asyncio.CancelledError):  # The server refused the connection, or the proxy is stopping.
            pass
        finally:
            connection.close()
            self._connections.discard(connection)

    async def _close_connections(self):
        for connection in self._connections:
            connection.close()

    async def _shut_down(self):
        self._server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _forward(connection, reader, writer):
    with suppress(OSError):
        while data := await reader.read(BUFFER_BYTES):
            if not connection.is_blackholed:
                writer.write(data)
                await writer.drain()
    if not connection.is_blackholed:
        connection.close()
