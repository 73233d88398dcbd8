"""A WebSocket's text messages, on whichever event loop is running. trio-websocket runs only on trio."""

import ssl
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple, Protocol

import anyio
import anyio.abc
import httpx2
import trio
import trio_websocket
import wsproto
from wsproto import events

from trioflow_server.client.channel import error_of_reply

_MAX_MESSAGE_BYTES = 1024**3
CONNECTION_ERRORS = (
    OSError,
    anyio.BrokenResourceError,
    anyio.EndOfStream,
    trio.BrokenResourceError,
    trio_websocket.ConnectionClosed,
    trio_websocket.HandshakeError,
    wsproto.utilities.ProtocolError,
)


class Address(NamedTuple):
    url: httpx2.URL
    headers: list[tuple[bytes, bytes]]
    tls: ssl.SSLContext | None

    @property
    def port(self) -> int:
        return self.url.port or (443 if self.tls else 80)


class Socket(Protocol):
    async def get_message(self) -> str | bytes: ...

    async def send_message(self, message: str) -> None: ...


def open_socket(address: Address) -> AbstractAsyncContextManager[Socket]:
    """A refused handshake raises the server's error. Errors may come in a group."""
    return _on_trio(address) if trio.lowlevel.in_trio_task() else _on_asyncio(address)


@asynccontextmanager
async def _on_trio(address: Address) -> AsyncIterator[Socket]:
    """The stream is opened here, since trio-websocket leaves its own open when a handshake fails."""
    url, headers, tls = address
    plain = await trio.open_tcp_stream(url.host, address.port)
    stream = trio.SSLStream(plain, tls, server_hostname=url.host, https_compatible=True) if tls else plain
    try:
        async with stream, trio.open_nursery() as nursery:
            yield await trio_websocket.wrap_client_stream(
                nursery,
                stream,
                url.netloc.decode(),
                url.raw_path.decode(),
                extra_headers=headers,
                max_message_size=_MAX_MESSAGE_BYTES,
            )
            nursery.cancel_scope.cancel()
    except* trio_websocket.ConnectionRejected as group:
        rejection = group.exceptions[0]
        assert isinstance(rejection, trio_websocket.ConnectionRejected)
        raise error_of_reply(rejection.status_code, rejection.body or b"") from None


@asynccontextmanager
async def _on_asyncio(address: Address) -> AsyncIterator[Socket]:
    url, headers, tls = address
    stream: anyio.abc.ByteStream
    if tls is None:
        stream = await anyio.connect_tcp(url.host, address.port)
    else:
        stream = await anyio.connect_tcp(
            url.host, address.port, ssl_context=tls, tls_standard_compatible=False
        )
    try:
        socket = _StreamSocket(stream)
        await socket.shake_hands(
            events.Request(url.netloc.decode(), url.raw_path.decode(), extra_headers=headers)
        )
        yield socket
    finally:
        await anyio.aclose_forcefully(stream)


class _StreamSocket:
    def __init__(self, stream: anyio.abc.ByteStream) -> None:
        self._stream = stream
        self._protocol = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._received: deque[events.Event] = deque()
        self._writing = anyio.Lock()

    async def _send(self, event: events.Event) -> None:
        async with self._writing:
            await self._stream.send(self._protocol.send(event))

    async def _receive(self) -> events.Event:
        while not self._received:
            self._protocol.receive_data(await self._stream.receive())
            self._received += self._protocol.events()
        return self._received.popleft()

    async def shake_hands(self, request: events.Request) -> None:
        await self._send(request)
        if isinstance(reply := await self._receive(), events.RejectConnection):
            body, has_more = b"", reply.has_body
            while has_more and isinstance(piece := await self._receive(), events.RejectData):
                body, has_more = body + piece.data, not piece.body_finished
            raise error_of_reply(reply.status_code, body)

    async def send_message(self, message: str) -> None:
        await self._send(events.TextMessage(message))

    async def get_message(self) -> str:
        pieces = []
        while not isinstance(event := await self._receive(), events.CloseConnection):
            if isinstance(event, events.Ping):
                await self._send(event.response())
            elif isinstance(event, events.TextMessage):
                pieces.append(event.data)
                if event.message_finished:
                    return "".join(pieces)
        raise anyio.EndOfStream
