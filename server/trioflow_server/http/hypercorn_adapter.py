"""All that reaches below Hypercorn's documented interface.

`hypercorn.trio.serve` shields its writes from cancellation, so one client that stops reading defeats every
time-out, and it lets an error on one connection end the server. So `transport` accepts connections itself,
and this module has Hypercorn speak HTTP on each. It changes only the objects of those connections, so another
Hypercorn server in the process is not affected. `test_hypercorn_adapter.py` fails if an upgrade moves them.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData
from hypercorn.protocol import h2, ws_stream
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.tcp_server import MAX_RECV, TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]
WRITE_AT_ONCE = "trioflow.write_at_once"
"""The ASGI extension of a plain HTTP/1 request: `_PlainServer.write_at_once`, for its response."""
HOLD_HEAD = "trioflow.hold_head"
"""That of any HTTP/1 request: after a call, the response's head goes out in one write with what follows."""
RECEIVE_AT_ONCE = "trioflow.receive_at_once"
"""The extension of every HTTP request: `receive`, but it raises `trio.WouldBlock` in place of waiting."""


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


class _IdleTimer:
    """Closes a connection that stays idle. Hypercorn's own starts and cancels a task for every request."""

    def __init__(self, server: TCPServer) -> None:
        self._server: Any = server
        self._deadline: float | None = None
        self._watching: trio.CancelScope | None = None
        self._has_had_request = self._has_ended = False

    async def restart(self, tasks: TaskGroup, _: object) -> None:
        self._deadline = trio.current_time() + self._server.config.keep_alive_timeout
        if self._watching is None and not self._has_ended:
            self._watching = trio.CancelScope()
            tasks.spawn(self._watch, self._watching)

    async def stop(self) -> None:
        self._deadline = None
        if not self._has_had_request:
            # A stream is often its connection's only request, and thousands should not each keep a task.
            self._has_had_request = True
            self._stop_watching()

    def end(self) -> None:
        self._has_ended = True
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watching is not None:
            self._watching.cancel()
            self._watching = None

    async def _watch(self, watching: trio.CancelScope) -> None:
        terminated = self._server.context.terminated
        with watching:
            await trio.lowlevel.checkpoint_if_cancelled()
            while self._deadline is not None:
                if terminated.is_set() or trio.current_time() >= self._deadline:
                    watching.shield = True
                    self._watching = None
                    await self._server._initiate_server_close()
                    return
                with trio.move_on_at(self._deadline):
                    await terminated.wait()
            self._watching = None


class _EagerTasks(TaskGroup):
    """Hypercorn's own lets every other task run after each part of a request that it hands over."""

    async def spawn_app(self, app: Any, config: Config, scope: Any, send: Any) -> Any:
        put: Any = await super().spawn_app(app, config, scope, send)

        async def put_at_once(message: Any) -> None:
            try:
                put.__self__.send_nowait(message)
            except trio.WouldBlock:
                await put(message)

        return put_at_once if scope["type"] == "http" and scope["http_version"] != "2" else put


class _Server(TCPServer):
    idle_task: Any
    _head: bytes | None = None
    """Empty while the next write is to be held, and then that write."""

    def hold_head(self) -> None:
        self._head = b""

    async def protocol_send(self, event: Event) -> None:
        if type(event) is RawData:
            if self._head == b"":
                self._head = event.data
                return
            if self._head is not None:
                event, self._head = RawData(self._head + event.data), None
            elif not event.data:
                return
        await self._send(event)

    async def _send(self, event: Event) -> None:
        await super().protocol_send(event)

    async def _read_data(self) -> None:
        """Without Hypercorn's time-out on each read, which the idle timer and `Incoming` make needless."""
        self._task_group.__class__ = _EagerTasks
        while True:
            data = None
            with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
                data = bytes(await self.stream.receive_some(MAX_RECV))
            if data is not None:
                await self.protocol.handle(RawData(data))
            if not data:
                break
        await self.protocol.handle(Closed())
        self.idle_task.end()


class _PlainServer(_Server):
    """Most writes fit the kernel's buffer. For those, Hypercorn's lock and checkpoints are the main cost."""

    _written_ahead = 0
    """How much of the next write `write_at_once` has already made."""

    async def _send(self, event: Event) -> None:
        if type(event) is RawData and not self.send_lock.locked():
            sent, self._written_ahead = self._written_ahead or self._write(event.data), 0
            if sent == len(event.data):
                return
            event = RawData(event.data[sent:])
        await super()._send(event)

    def write_at_once(self, http: h11.Connection, body: bytes) -> bool:
        """Write a piece of a streamed body. After False, the caller must `send` that same piece next."""
        if http.our_state is not h11.SEND_BODY or self.send_lock.locked():
            return False
        data = http.send(h11.Data(body))
        if (sent := self._write(data)) == len(data):
            return True
        self._written_ahead = sent
        return False

    def _write(self, data: bytes) -> int:
        stream: Any = self.stream
        try:
            return os.write(stream.socket.fileno(), data)
        except OSError:
            return 0  # Hypercorn's own write then waits, or meets the same error and deals with it.


class HttpProtocols:
    """HTTP/1.1, HTTP/2 and WebSockets, on connections that have been accepted elsewhere."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._context = WorkerContext(None)

    async def serve(self, stream: trio.abc.Stream, application: Application) -> None:
        """Returns when the connection has closed."""
        kind: Any = _Server if isinstance(stream, trio.SSLStream) else _PlainServer
        wrapped = ASGIWrapper(partial(_call, application))
        server = kind(wrapped, self._config, self._context, ConnectionState({}), stream)
        server.idle_task = _IdleTimer(server)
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
    elif scope["type"] == "http":
        http = stream.send.__self__
        server = http.send.__self__
        scope["extensions"][HOLD_HEAD] = server.hold_head
        if isinstance(server, _PlainServer):
            scope["extensions"][WRITE_AT_ONCE] = partial(server.write_at_once, http.connection)
    await application(scope, receive, send)


async def end_websocket(send: Send) -> None:
    """Hypercorn does this when the application returns, but waits for ever if messages were left unread."""
    await send(None)
