"""Connections: accepting them, dropping the stalled ones, and closing them all in time."""

import logging
import socket
import ssl
import struct
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from hypercorn.config import Config

from trioflow.errors import InvalidInput
from trioflow_server.auth.access import is_loopback
from trioflow_server.http.asgi import Application, Receive, Send
from trioflow_server.http.hypercorn_adapter import HttpProtocols, end_websocket
from trioflow_server.http.ordinary import OrdinaryConnection
from trioflow_server.settings import ServerSettings

_BACKLOG = 65_535
_ACCEPTED_AT_ONCE = 128
_ACCEPT_PAUSE_SECONDS = 0.25
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_logger = logging.getLogger("trioflow.server")


def listen(bind: str, *, loopback_only: bool = False) -> socket.socket:
    host, _, port = bind.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65_535:
        raise InvalidInput(f"--bind takes HOST:PORT, such as 127.0.0.1:8600, and not {bind!r}.")
    if loopback_only and not is_loopback(host):
        raise InvalidInput(f"With no tokens the server listens only on a loopback address, not on {bind}.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InvalidInput(f"Cannot listen on {bind}: {error}. Choose another with --bind.") from None


def tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    """None without a certificate. The context offers HTTP/2."""
    config = Config()
    config.certfile, config.keyfile = settings.tls_certificate, settings.tls_key
    try:
        return config.create_ssl_context()
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {config.certfile} and {config.keyfile} as a PEM certificate and its key: {error}"
        ) from None


class _Connection:
    __slots__ = ("_socket", "ordinary", "scope")

    def __init__(self, accepted: trio.SocketStream, ordinary: OrdinaryConnection) -> None:
        self._socket = accepted
        self.ordinary = ordinary
        self.scope = trio.CancelScope()

    def drop(self) -> None:
        """Closing the socket is what ends a shielded write. A reset also frees the kernel's unsent bytes."""
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._socket.socket.close()
        self.scope.cancel()


class Transport:
    def __init__(self, application: Application, settings: ServerSettings, message_bytes: int) -> None:
        self._application = application
        self._settings = settings
        config = Config()
        config.errorlog = _logger
        config.include_server_header = False
        config.keep_alive_timeout = settings.idle_seconds
        # Past this count Hypercorn closes an HTTP/2 connection, with the streams that are live on it.
        config.keep_alive_max_requests = 2**62
        # A message that is somewhat too long gets through, to be refused under its own id.
        config.websocket_max_message_size = 2 * message_bytes
        self._protocols = HttpProtocols(config)
        self._tls = tls_context(settings)
        self._accepting = trio.CancelScope()
        self._writes: dict[object, tuple[float, _Connection]] = {}
        self.connections: set[_Connection] = set()
        self.stalls = 0

    async def serve(self, listener: socket.socket) -> None:
        """Returns once `stop` has been called and the last connection has closed."""
        async with trio.open_nursery() as watching:
            watching.start_soon(self._drop_stalled_and_idle)
            async with trio.open_nursery() as connections:
                with self._accepting, listener:
                    await self._accept(listener, connections)
            watching.cancel_scope.cancel()

    async def _accept(self, listener: socket.socket, connections: trio.Nursery) -> None:
        """`trio.serve_listeners` takes one a turn, so a busy server would leave newcomers waiting."""
        listener.setblocking(False)
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                for _ in range(_ACCEPTED_AT_ONCE):
                    accepted, address = listener.accept()
                    stream = trio.SocketStream(trio.socket.from_stdlib_socket(accepted))
                    connections.start_soon(self._serve_one, stream, address[:2])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:  # Most likely, no descriptors are left.
                _logger.error("A connection could not be accepted: %s", error)
                await trio.sleep(_ACCEPT_PAUSE_SECONDS)

    async def stop(self) -> None:
        """Accept no more, and close each connection as soon as it has no request."""
        self._accepting.cancel()
        for connection in self.connections:
            connection.ordinary.close_when_idle()
        await self._protocols.close_when_idle()

    def drop_all(self) -> None:
        for connection in self.connections:
            connection.drop()

    async def _serve_one(self, accepted: trio.SocketStream, client: tuple[str, int]) -> None:
        stream: trio.abc.Stream = accepted
        if self._tls is not None:
            stream = trio.SSLStream(accepted, self._tls, server_side=True, https_compatible=True)
        ordinary = OrdinaryConnection(stream, accepted.socket, client)
        self.connections.add(connection := _Connection(accepted, ordinary))
        if self._accepting.cancel_called:
            ordinary.close_when_idle()
        try:
            with connection.scope:
                await self._speak(stream, connection)
        except Exception as error:
            _logger.warning("A connection was closed on %.300r.", error)
        finally:
            self.connections.remove(connection)
            accepted.socket.close()

    async def _speak(self, stream: trio.abc.Stream, connection: _Connection) -> None:
        if isinstance(stream, trio.SSLStream):
            try:
                with trio.fail_after(self._settings.stall_seconds):
                    await stream.do_handshake()
            except (trio.BrokenResourceError, trio.TooSlowError):
                return
        application = partial(self._call, connection)
        if (unread := await connection.ordinary.serve(application)) is not None:
            await self._protocols.serve(stream, application, unread)

    async def _call(self, connection: _Connection, scope: Any, receive: Receive, send: Send) -> None:
        async def watched_send(message: Any) -> None:
            # Noting the time costs a tenth of what a deadline on each write would.
            write = object()
            self._writes[write] = trio.current_time(), connection
            try:
                await send(message)
            except trio.BusyResourceError:
                # Hypercorn is closing this connection, as it does when the client sends what is not HTTP.
                connection.drop()
            finally:
                del self._writes[write]

        await self._application(scope, receive, watched_send)
        if scope["type"] == "websocket":
            await end_websocket(watched_send)

    async def _drop_stalled_and_idle(self) -> None:
        stall_seconds, idle_seconds = self._settings.stall_seconds, self._settings.idle_seconds
        while True:
            await trio.sleep(min(1, stall_seconds / 4, idle_seconds / 4))
            too_old = trio.current_time() - idle_seconds
            for connection in self.connections:
                if connection.ordinary.idle_since < too_old:
                    connection.ordinary.close()
            too_old = trio.current_time() - stall_seconds
            for connection in {each for since, each in self._writes.values() if since < too_old}:
                self.stalls += 1
                connection.drop()
