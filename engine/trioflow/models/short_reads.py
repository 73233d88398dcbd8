"""A shorter way from a model's socket to its frames, since each token is a read of its own.

httpcore2 and trio put a cancel scope, a failing first attempt and, with TLS, locks around every read, and two
parsers and a stack of generators come after it. But nearly every read is one HTTP chunk that holds one frame.
Such a read takes one system call and one match here, in the `poller`'s task, and the parsers never see it.
They get everything else, and so remain the judges of what is well formed.

This reaches the private `_stream` of httpcore2 and the buffers of `trio.SSLStream`, on one connection at a
time. `test_short_reads.py` fails if an upgrade moves them.
"""

import os
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpcore2
import httpx2
import trio
from trio.lowlevel import wait_readable

from trioflow.models.interface import DONE, Emit
from trioflow.models.poller import Poller

_READ_BYTES = 64 * 1024
_CHUNK_OF_ONE_FRAME = re.compile(rb"([0-9a-fA-F]{1,4})\r\n((?:event: [\w.]*\n)?data: (.*)\n\n)\r\n")
_END_OF_FRAME_AND_CHUNK = b"\n\n\r\n"


@contextmanager
def short_reads(response: httpx2.Response, take: Emit, poller: Poller) -> Iterator[None]:
    """While the response is being read, some frames' data goes straight to `take`, each in its turn.

    The response's client must make no other request meanwhile, and have no time-out for reads.
    """
    network, headers = response.extensions["network_stream"], response.headers
    is_plain = (
        headers.get("Transfer-Encoding") == "chunked"
        and "Content-Encoding" not in headers
        and response.encoding == "utf-8"
    )
    network.read = _Reads(_wire_of(network), network.read, take, poller, is_plain).read
    try:
        yield
    finally:
        del network.read


class _Wire:
    """A socket that is read without waiting."""

    def __init__(self, socket: Any) -> None:
        self.socket = socket
        self.needs_usual_read = socket is None
        """The library's own read deals with the connection's end, and with all else that is rare."""

    def receive(self) -> bytes:
        try:
            data = os.read(self.socket.fileno(), _READ_BYTES)
        except BlockingIOError:
            return b""
        self.needs_usual_read = not data
        return data

    def note_usual_read(self) -> None:
        pass


class _TlsWire(_Wire):
    def __init__(self, stream: Any, tls: ssl.SSLObject) -> None:
        super().__init__(stream.transport_stream.socket)
        self._incoming, self._outgoing, self._tls = stream._incoming, stream._outgoing, tls
        self.note_usual_read()

    def receive(self) -> bytes:
        self._incoming.write(super().receive())
        data = b""
        with suppress(ssl.SSLWantReadError):
            while self._incoming.pending and (piece := self._tls.read(_READ_BYTES)):
                data += piece
        self.needs_usual_read |= self._has_bytes_left()
        return data

    def note_usual_read(self) -> None:
        self.needs_usual_read = self._has_bytes_left()

    def _has_bytes_left(self) -> bool:
        return bool(self._incoming.pending or self._outgoing.pending)


def _wire_of(network: Any) -> _Wire:
    if isinstance(stream := network._stream, trio.SocketStream):
        return _Wire(stream.socket)
    if isinstance(stream.transport_stream, trio.SocketStream):
        return _TlsWire(stream, network.get_extra_info("ssl_object"))
    return _Wire(None)  # TLS inside a proxy's TLS.


class _Reads:
    def __init__(
        self,
        wire: _Wire,
        usual: Callable[[int], Awaitable[bytes]],
        take: Emit,
        poller: Poller,
        is_plain: bool,
    ) -> None:
        self._wire, self._usual, self._take, self._poller, self._is_plain = (
            wire,
            usual,
            take,
            poller,
            is_plain,
        )
        self._parsers_are_idle = False
        self._unread = b""
        self._taking: Awaitable[None] = DONE

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        """The parser asks for more only once every frame that it has given has been taken."""
        while not self._unread:
            if self._wire.needs_usual_read:
                if not (data := await self._usual(_READ_BYTES)):
                    return b""
                self._wire.note_usual_read()
                self._take_frames(data)
            else:
                await self._receive_until_needed()
            while (taking := self._taking) is not DONE:
                self._taking = DONE
                await taking
                self._take_frames(self._unread)
        data, self._unread = self._unread, b""
        self._parsers_are_idle = self._is_plain and data.endswith(_END_OF_FRAME_AND_CHUNK)
        return data

    async def _receive_until_needed(self) -> None:
        try:
            # A stream whose every read needs this task would only be slowed by the poller.
            await wait_readable(descriptor := self._wire.socket.fileno())
            if not self._receive():
                await self._poller.read_until(descriptor, self._receive)
        except (OSError, ValueError, trio.ClosedResourceError) as error:  # A closed socket's number is -1.
            raise httpcore2.ReadError(error) from error

    def _receive(self) -> bool:
        """Whether anything is left for the call's own task to do."""
        self._take_frames(self._wire.receive())
        return bool(self._unread) or self._taking is not DONE or self._wire.needs_usual_read

    def _take_frames(self, data: bytes) -> None:
        at = 0
        while self._parsers_are_idle and (found := _CHUNK_OF_ONE_FRAME.match(data, at)):
            size, frame, content = found.groups()
            if int(size, 16) != len(frame) or b"\r" in content:
                break
            self._taking = self._take(content.decode(errors="replace"))
            if (at := found.end()) == len(data) or self._taking is not DONE:
                break
        self._unread = data[at:]
