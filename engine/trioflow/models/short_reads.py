"""A shorter way from a model's socket to its frames, since each token is a read of its own.

httpcore2 and trio put a cancel scope, a failing first attempt and, with TLS, locks around every read, and two
parsers and a stack of generators come after it. But nearly every read is one HTTP chunk that holds one frame.
Such a read takes one wait, one system call and one match here, and the parsers never see it. They get
everything else, and so remain the judges of what is well formed.

This reaches the private `_stream` of httpcore2 and the buffers of `trio.SSLStream`, on one connection at a
time. `test_short_reads.py` fails if an upgrade moves them.
"""

import os
import re
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpcore2
import httpx2
import trio
from trio.lowlevel import wait_readable

_READ_BYTES = 64 * 1024
_CHUNK_OF_ONE_FRAME = re.compile(rb"([0-9a-fA-F]{1,4})\r\n((?:event: [\w.]*\n)?data: (.*)\n\n)\r\n")
_END_OF_FRAME_AND_CHUNK = b"\n\n\r\n"


@contextmanager
def short_reads(response: httpx2.Response, take: Callable[[str], Awaitable[None]]) -> Iterator[None]:
    """While the response is being read, some frames' data goes straight to `take`, each in its turn.

    The response's client must make no other request meanwhile, and have no time-out for reads.
    """
    network, headers = response.extensions["network_stream"], response.headers
    usual, stream = network.read, network._stream
    if isinstance(stream, trio.SocketStream):
        receive = partial(_receive, stream.socket)
    elif isinstance(stream.transport_stream, trio.SocketStream):
        receive = partial(_receive_tls, stream, network.get_extra_info("ssl_object"), usual)
    else:  # TLS inside a proxy's TLS.
        receive = partial(usual, _READ_BYTES)
    is_plain = (
        headers.get("Transfer-Encoding") == "chunked"
        and "Content-Encoding" not in headers
        and response.encoding == "utf-8"
    )
    parsers_are_idle = False

    async def read(max_bytes: int, timeout: float | None = None) -> bytes:
        # The parser asks for more only once every frame that it has given has been taken.
        nonlocal parsers_are_idle
        while True:
            data, at = await receive(), 0
            while parsers_are_idle and (found := _CHUNK_OF_ONE_FRAME.match(data, at)):
                size, frame, content = found.groups()
                if int(size, 16) != len(frame) or b"\r" in content:
                    break
                await take(content.decode(errors="replace"))
                if (at := found.end()) == len(data):
                    break
            if at < len(data) or not data:
                parsers_are_idle = is_plain and data.endswith(_END_OF_FRAME_AND_CHUNK)
                return data[at:]

    network.read = read
    try:
        yield
    finally:
        del network.read


async def _receive(socket: Any) -> bytes:
    while True:
        try:
            await wait_readable(socket.fileno())
            return os.read(socket.fileno(), _READ_BYTES)
        except BlockingIOError:
            continue
        except (OSError, ValueError, trio.ClosedResourceError) as error:  # A closed socket's number is -1.
            raise httpcore2.ReadError(error) from error


async def _receive_tls(stream: Any, tls: ssl.SSLObject, usual: Callable[[int], Awaitable[bytes]]) -> bytes:
    """The usual read deals with the connection's end, and with TLS having something to send."""
    while not stream._outgoing.pending:
        if not (stream._incoming.pending or tls.pending()):
            if not (records := await _receive(stream.transport_stream.socket)):
                break
            stream._incoming.write(records)
        try:
            return tls.read(_READ_BYTES)
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError as error:
            raise httpcore2.ReadError(error) from error
    return await usual(_READ_BYTES)
