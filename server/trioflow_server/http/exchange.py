"""One request and its response, in place of Quart-Trio's own way of carrying them.

Quart-Trio reads a body into memory as fast as it comes, cancels a handler when the client leaves, cuts a
response off after a minute, and cancels the last write, after which the connection never closes.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import trio
from quart import Request
from quart.utils import encode_headers
from quart.wrappers.response import DataBody
from quart_trio.asgi import TrioASGIHTTPConnection
from werkzeug.datastructures import Headers

from trioflow_server.http.asgi import RECEIVE_AT_ONCE, Receive, Send
from trioflow_server.http.problems import Malformed, TooSlow

WRITE_BYTES = 256 * 1024
"""A client has stalled when one write takes too long, so no write may be huge."""
_END = {"type": "http.response.body", "body": b"", "more_body": False}


class Incoming(AsyncIterator[bytes]):
    """A request's body, which is taken from the socket only as fast as it is used."""

    __slots__ = ("_receive", "_receive_at_once", "_stall_seconds", "is_complete", "is_gone")

    def __init__(self, receive: Receive, receive_at_once: Callable[[], Any], stall_seconds: float) -> None:
        self._receive_at_once = receive_at_once
        self._receive = receive
        self._stall_seconds = stall_seconds
        self.is_complete = self.is_gone = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self.is_complete:
            raise StopAsyncIteration
        try:
            chunk = self._read(self._receive_at_once())
        except trio.WouldBlock:
            chunk = await self._take_in_time()
        if self.is_gone:
            raise Malformed("The client left before the end of the body.")
        return chunk

    async def _take_in_time(self) -> bytes:
        with trio.move_on_after(self._stall_seconds):
            return await self._take()
        raise TooSlow(f"No more of the body came for {self._stall_seconds:g} seconds (server.stall_seconds).")

    async def _take(self) -> bytes:
        return self._read(await self._receive())

    def _read(self, message: Any) -> bytes:
        self.is_gone = message["type"] == "http.disconnect"
        self.is_complete = not message.get("more_body")
        chunk: bytes = message.get("body", b"")
        return chunk

    def discard_ready(self) -> None:
        with suppress(trio.WouldBlock):
            while not self.is_complete:
                self._read(self._receive_at_once())

    async def discard(self) -> None:
        """It gives up after the time that one piece may take."""
        with trio.move_on_after(self._stall_seconds):
            while not self.is_complete:
                await self._take()

    async def wait_until_gone(self) -> None:
        while not self.is_gone:
            await self._take()


class _RequestHeaders(Headers):
    """Most headers that are asked for are absent, and Werkzeug scans and raises an exception for each."""

    def __init__(self, received: Iterable[tuple[bytes, bytes]]) -> None:
        self._list = [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in received]
        self._names = dict(self._list)

    def get(self, key: str, default: Any = None, type: Any = None) -> Any:  # type: ignore[override]
        return super().get(key, default, type) if key.lower() in self._names else default


class Exchange(TrioASGIHTTPConnection):
    def _create_request_from_scope(self, send: Send) -> Request:
        """Quart's own checks each header again, as if it were to be sent."""
        scope = self.scope
        request = Request(
            scope["method"],
            scope["scheme"],
            scope["path"],
            scope["query_string"],
            _RequestHeaders(scope["headers"]),
            "",
            scope["http_version"],
            scope,
            send_push_promise=partial(self._send_push_promise, send),
        )
        request.remote_addr = (scope["client"] or ["<local>"])[0]
        return request

    async def __call__(self, receive: Receive, send: Send) -> None:
        extensions: dict[str, Any] = self.scope["extensions"]
        incoming = Incoming(receive, extensions[RECEIVE_AT_ONCE], self.app.config["BODY_TIMEOUT"])
        self.scope["state"]["body"] = incoming
        response: Any = await self.app.handle_request(self._create_request_from_scope(send))
        body = response.response
        head = {"status": response.status_code, "headers": encode_headers(response.headers)}
        if not incoming.is_complete:
            incoming.discard_ready()
        await send({"type": "http.response.start", **head})
        del response, head  # An idle stream may stay here for days.
        if isinstance(body, DataBody) and incoming.is_complete and len(body.data) <= WRITE_BYTES:
            await send({**_END, "body": body.data})
            return
        if isinstance(body, DataBody):
            await _write(send, body.data)
        elif self.scope["method"] != "HEAD" and not await _stream(send, body, incoming):
            return
        if not incoming.is_complete:
            # Closing on a client that is still sending would reset it before it has read the refusal.
            await incoming.discard()
        if incoming.is_complete:
            await send(_END)
            return
        # Hypercorn cannot finish while its queue of the unread body is full.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(incoming.wait_until_gone)
            await send(_END)


async def _write(send: Send, data: bytes) -> None:
    for start in range(0, len(data), WRITE_BYTES):
        await send(
            {"type": "http.response.body", "body": data[start : start + WRITE_BYTES], "more_body": True}
        )


async def _stream(send: Send, body: Any, incoming: Incoming) -> bool:
    """False if the client left first."""

    async def stop_when_gone() -> None:
        await incoming.wait_until_gone()
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery, body as chunks:
        nursery.start_soon(stop_when_gone)
        async for chunk in chunks:
            await _write(send, chunk)
        nursery.cancel_scope.cancel()
    return not incoming.is_gone
