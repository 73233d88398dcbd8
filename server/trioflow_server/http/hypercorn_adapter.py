"""All that reaches below Hypercorn's documented interface.

`hypercorn.trio.serve` shields its writes from cancellation, so one client that stops reading defeats every
time-out, and it lets an error on one connection end the server. So `transport` accepts connections itself,
and this module has Hypercorn speak HTTP on those that need more than `ordinary` does. It changes only the
objects of those connections, so another Hypercorn server in the process is not affected.
`test_hypercorn_adapter.py` fails if an upgrade moves them.
"""

from functools import partial
from typing import Any

from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import RawData
from hypercorn.protocol import h2, ws_stream
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext

from trioflow_server.http.asgi import RECEIVE_AT_ONCE, Application, Send


class _BoundedBuffer(h2.StreamBuffer):
    """Hypercorn's own lets the writer go on whenever the HTTP/2 window is shut, and so grows without end."""

    async def push(self, data: bytes) -> None:
        await super().push(data)
        while len(self.buffer) >= h2.BUFFER_HIGH_WATER:
            await self._paused.wait()
            await self._paused.clear()


class _BoundedMessage(ws_stream.WebsocketBuffer):
    """Hypercorn's own asks a client whose message is too long to close, and goes on keeping what it sends."""

    def extend(self, event: Any) -> None:
        if self.length > self.max_length:
            raise ConnectionAbortedError("a WebSocket message went on far past the limit")
        super().extend(event)


class _Server(TCPServer):
    """Takes over a connection in mid-use. Hypercorn's own also keeps a closed one until its idle time-out."""

    unread = b""
    _has_ended = False

    async def _read_data(self) -> None:
        if self.unread:
            await self.protocol.handle(RawData(self.unread))
            del self.unread
        await super()._read_data()
        self._has_ended = True
        await self.idle_task.stop()

    async def _idle_timeout(self) -> None:
        if not self._has_ended:
            await super()._idle_timeout()


class HttpProtocols:
    """HTTP/1.1, HTTP/2 and WebSockets, on connections that have been accepted elsewhere."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._context = WorkerContext(None)

    async def serve(self, stream: Any, application: Application, unread: bytes = b"") -> None:
        """`unread` has already been taken from the stream. Returns when the connection has closed."""
        wrapped = ASGIWrapper(partial(_call, application))
        server = _Server(wrapped, self._config, self._context, {}, stream)
        server.unread = unread
        await server.run()

    async def close_when_idle(self) -> None:
        """From now on, each connection closes as soon as it has no request."""
        await self._context.terminated.set()


async def _call(application: Application, scope: Any, receive: Any, send: Any) -> None:
    # Hypercorn makes its buffers by their global names, so each is given its bounded class afterwards.
    stream = send.__self__
    if scope["type"] == "websocket":
        stream.buffer.__class__ = _BoundedMessage
    else:
        scope["extensions"][RECEIVE_AT_ONCE] = receive.__self__.receive_nowait
    if scope["http_version"] == "2":
        buffers = stream.send.__self__.stream_buffers
        if stream.stream_id in buffers:  # The client may already have reset the stream.
            buffers[stream.stream_id].__class__ = _BoundedBuffer
    await application(scope, receive, send)


async def end_websocket(send: Send) -> None:
    """Hypercorn does this when the application returns, but waits for ever if messages were left unread."""
    await send(None)
