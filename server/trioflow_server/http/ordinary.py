"""Ordinary HTTP/1.1 requests, parsed by httptools and answered in the connection's own task.

Hypercorn makes a task, a channel and a dozen h11 events for a request, which is a quarter of the CPU of a
durable start. Nearly no request needs them: its head comes whole, and says how long its body is. At the first
request that is otherwise, the connection goes to Hypercorn with all that is unread. So Hypercorn still speaks
HTTP/1.0, HTTP/2, WebSockets and chunked uploads, and remains the judge of what is malformed.
"""

import logging
import math
import os
import time
from functools import lru_cache
from typing import Any
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

import httptools
import trio

from trioflow_server.http.asgi import RECEIVE_AT_ONCE, WRITE_AT_ONCE, Application

_READ_BYTES = 64 * 1024
_END_OF_HEAD = b"\r\n\r\n"
_LAST_CHUNK = b"0\r\n\r\n"
_UNUSUAL_HEADERS = frozenset({b"expect", b"transfer-encoding", b"upgrade"})
_logger = logging.getLogger("trioflow.server")


class _Head:
    """A request's line and headers. httptools calls the `on_` methods."""

    method: str
    keep_alive: bool
    body_bytes: int

    def __init__(self) -> None:
        self.target = b""
        self.headers: list[tuple[bytes, bytes]] = []

    def on_url(self, target: bytes) -> None:
        self.target = target

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    @classmethod
    def parse(cls, data: bytes) -> "_Head | None":
        """None unless the request is ordinary."""
        parser = httptools.HttpRequestParser(head := cls())
        try:
            parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return None
        named = dict(head.headers)
        if (
            parser.get_http_version() != "1.1"
            or not head.target.isascii()
            or not _UNUSUAL_HEADERS.isdisjoint(named)
            or [name for name, _ in head.headers].count(b"host") != 1
        ):
            return None
        head.method = parser.get_method().decode()
        head.keep_alive = not any(b"close" in v.lower() for name, v in head.headers if name == b"connection")
        head.body_bytes = int(named.get(b"content-length", 0))
        return head


class OrdinaryConnection:
    def __init__(self, stream: trio.abc.Stream, socket: Any, client: object) -> None:
        self._stream = stream
        self._socket = socket
        self._client = client
        self.is_plain = isinstance(stream, trio.SocketStream)
        self.idle_since = math.inf
        """When it began to wait for a request. One look at all costs less than a time-out on each read."""
        self.is_closing = False
        self.closed = trio.Event()
        self.unread = b""

    async def serve(self, application: Application) -> bytes | None:
        """Returns what is unread if a request is not ordinary, and None if the connection is to close."""
        while not self.is_closing:
            if self.unread:
                await trio.lowlevel.checkpoint()
            else:
                self.idle_since = trio.current_time()
                if not await self.read():
                    break
                self.idle_since = math.inf
            size = self.unread.find(_END_OF_HEAD) + len(_END_OF_HEAD)
            if size < len(_END_OF_HEAD) or (head := _Head.parse(self.unread[:size])) is None:
                return self.take(len(self.unread))
            self.take(size)
            request = _Request(self, head)
            try:
                await application(self._scope(head, request), request.receive, request.send)
            except Exception:
                _logger.exception("A response failed, and its connection was closed.")
            if not request.is_answered:
                break
        return None

    def _scope(self, head: _Head, request: "_Request") -> dict[str, Any]:
        path, _, query = head.target.partition(b"?")
        return {
            "type": "http",
            "asgi": {"spec_version": "2.1", "version": "3.0"},
            "http_version": "1.1",
            "method": head.method,
            "scheme": "http" if self.is_plain else "https",
            "path": unquote(path.decode()),
            "raw_path": path,
            "query_string": query,
            "headers": head.headers,
            "client": self._client,
            "state": {},
            "extensions": {RECEIVE_AT_ONCE: request.receive_at_once, WRITE_AT_ONCE: request.write_at_once},
        }

    def close_when_idle(self) -> None:
        self.is_closing = True
        if self.idle_since != math.inf:
            self.close()

    def close(self) -> None:
        """This also ends a read that is waiting."""
        self.is_closing = True
        self.closed.set()
        self._socket.close()

    async def read(self) -> bool:
        """False once the client has gone."""
        try:
            data = await (self._receive() if self.is_plain else self._stream.receive_some(_READ_BYTES))
        except (trio.BrokenResourceError, trio.ClosedResourceError, OSError, ValueError):
            return False  # A closed socket's number is -1, which is the ValueError.
        self.unread += data
        return bool(data)

    async def _receive(self) -> bytes:
        """trio's own read tries before it waits, and between two requests that attempt always fails."""
        while True:
            await trio.lowlevel.wait_readable(self._socket.fileno())
            try:
                return os.read(self._socket.fileno(), _READ_BYTES)
            except BlockingIOError:
                continue

    def take(self, most: int) -> bytes:
        taken, self.unread = self.unread[:most], self.unread[most:]
        return taken

    def write_what_fits(self, data: bytes) -> int:
        """Most writes fit the kernel's buffer, and for those trio's checkpoints would be the main cost."""
        try:
            return os.write(self._socket.fileno(), data) if self.is_plain else 0
        except OSError:
            return 0  # `write` then waits, or meets the same error.

    async def write(self, data: bytes) -> None:
        if data and (written := self.write_what_fits(data)) < len(data):
            try:
                await self._stream.send_all(data[written:])
            except (trio.BrokenResourceError, trio.ClosedResourceError):
                self.close()


class _Request:
    """The ASGI messages of one request and its response."""

    def __init__(self, connection: OrdinaryConnection, head: _Head) -> None:
        self._connection = connection
        self._method = head.method
        self._to_receive: int | None = head.body_bytes
        """None once the last of the body has been given."""
        self._to_send: int | None = 0
        """None for a response in chunks."""
        self._has_body = True
        self._held = b""
        self._written_ahead = 0
        self.is_answered = False
        connection.is_closing |= not head.keep_alive

    def receive_at_once(self) -> dict[str, Any]:
        if self._to_receive is None or (self._to_receive and not self._connection.unread):
            raise trio.WouldBlock
        body = self._connection.take(self._to_receive)
        self._to_receive = self._to_receive - len(body) or None
        return {"type": "http.request", "body": body, "more_body": self._to_receive is not None}

    async def receive(self) -> dict[str, Any]:
        connection = self._connection
        while not self.is_answered:
            try:
                return self.receive_at_once()
            except trio.WouldBlock:
                pass
            if len(connection.unread) > _READ_BYTES:
                # Later requests can wait in the kernel. A write that fails then shows that the client left.
                await connection.closed.wait()
                break
            if not await connection.read():
                connection.is_closing = True
                break
        return {"type": "http.disconnect"}

    async def send(self, message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self._held = self._begin(message["status"], message.get("headers", ()))
            if self._to_send is None:  # The first piece of a stream may be long in coming.
                await self._write(b"")
            return
        body = message.get("body", b"") if self._has_body else b""
        if self._to_send is not None:
            self._to_send -= len(body)
        elif body:
            body, self._written_ahead = _chunk(body)[self._written_ahead :], 0
        if message.get("more_body"):
            await self._write(body)
            return
        # Whatever is left of either body would be taken for the start of the next message.
        is_broken = bool(self._to_receive or self._to_send)
        await self._write(body + _LAST_CHUNK if self._to_send is None else body)
        self.is_answered = True
        if is_broken:
            self._connection.close()

    def write_at_once(self, body: bytes) -> bool:
        if self._to_send is not None:
            return False
        written = self._connection.write_what_fits(data := _chunk(body))
        self._written_ahead = written % len(data)
        return written == len(data)

    async def _write(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        await self._connection.write(data)

    def _begin(self, status: int, headers: Any) -> bytes:
        """Werkzeug has already refused any header with a line break in it."""
        lines = [b"HTTP/1.1 %d " % status, *map(b": ".join, headers), _date(int(time.time()))]
        if self._method == "HEAD" or status in (204, 304):
            self._has_body = False
        elif (length := dict(headers).get(b"content-length")) is not None:
            self._to_send = int(length)
        else:
            self._to_send = None
            lines.append(b"transfer-encoding: chunked")
        if self._connection.is_closing:
            lines.append(b"connection: close")
        return b"\r\n".join(lines) + _END_OF_HEAD


def _chunk(body: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(body), body)


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return f"date: {format_date_time(second)}".encode()
