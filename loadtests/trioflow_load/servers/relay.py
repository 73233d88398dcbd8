"""A TCP relay on loopback, whose connections can be cut while the server behind it runs on."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import trio

_LOOPBACK = "127.0.0.1"


class Relay:
    def __init__(self, server_port: int, listener: socket.socket) -> None:
        self.url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        self._server_port, self._listener = server_port, listener
        self._connections: set[trio.CancelScope] = set()
        self._is_cut = False
        self._serving = trio.CancelScope()

    @contextmanager
    def cut(self) -> Iterator[None]:
        """Ends every connection, and each new one for as long as the context is open."""
        self._is_cut = True
        trio.from_thread.run_sync(self._end_connections, trio_token=self._token)
        try:
            yield
        finally:
            self._is_cut = False

    @contextmanager
    def running(self) -> Iterator["Relay"]:
        ready = Event()
        thread = Thread(target=trio.run, args=(self._serve, ready), daemon=True)
        thread.start()
        ready.wait()
        try:
            yield self
        finally:
            trio.from_thread.run_sync(self._serving.cancel, trio_token=self._token)
            thread.join()

    def _end_connections(self) -> None:
        for connection in self._connections:
            connection.cancel()

    async def _serve(self, ready: Event) -> None:
        self._token = trio.lowlevel.current_trio_token()
        ready.set()
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._listener))
        with self._serving:
            await trio.serve_listeners(self._connect, [listener])

    async def _connect(self, client: trio.SocketStream) -> None:
        if self._is_cut:
            return
        # The connection fails while the server is down, and the client then sees its own being closed.
        with suppress(OSError):
            server = await trio.open_tcp_stream(_LOOPBACK, self._server_port)
            async with server, trio.open_nursery() as nursery:
                self._connections.add(connection := nursery.cancel_scope)
                nursery.start_soon(self._copy, client, server, connection)
                nursery.start_soon(self._copy, server, client, connection)

    async def _copy(
        self, source: trio.SocketStream, sink: trio.SocketStream, connection: trio.CancelScope
    ) -> None:
        try:
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(data)
        finally:
            connection.cancel()
            self._connections.discard(connection)


@contextmanager
def relay_to(server_port: int) -> Iterator[Relay]:
    with (
        socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN) as listener,
        Relay(server_port, listener).running() as relay,
    ):
        yield relay
