"""A shorter way from a model's socket to its HTTP parser, since each token is a read of its own.

httpcore2 and trio put a cancel scope, a failing first attempt and, with TLS, locks around every read. Here
the usual case is one wait and one system call. The rest, such as a read with a time-out or TLS having
something to send, is left to their own read.

This reaches the private `_stream` of httpcore2 and the buffers of `trio.SSLStream`, on one connection at a
time. `test_short_reads.py` fails if an upgrade moves them.
"""

import os
import ssl
from typing import Any

import httpcore2
import httpx2
import trio
from trio.lowlevel import wait_readable

_RECORD_BYTES = 64 * 1024


def shorten_reads(response: httpx2.Response) -> None:
    """This lasts as long as the response's connection."""
    network = response.extensions["network_stream"]
    if "read" in vars(network):
        return
    if isinstance(network._stream, trio.SocketStream):
        network.read = _PlainReads(network).read
    elif isinstance(network._stream.transport_stream, trio.SocketStream):  # Not so inside a proxy's TLS.
        network.read = _TlsReads(network).read


class _PlainReads:
    def __init__(self, network: Any) -> None:
        self._socket = network.get_extra_info("socket")
        # A second wrapper of the same stream, since a reference to the first would make a cycle.
        self._usual: httpcore2.AsyncNetworkStream = type(network)(network._stream)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if timeout is None and (descriptor := self._socket.fileno()) >= 0:
            try:
                await wait_readable(descriptor)
                return os.read(self._socket.fileno(), max_bytes)
            except BlockingIOError:
                pass
            except (OSError, trio.ClosedResourceError) as error:
                # A socket reports a reset only once, so a second read would take it for a clean end.
                raise httpcore2.ReadError(error) from error
        return await self._usual.read(max_bytes, timeout)


class _TlsReads:
    def __init__(self, network: Any) -> None:
        tls = network._stream
        self._incoming: ssl.MemoryBIO = tls._incoming
        self._outgoing: ssl.MemoryBIO = tls._outgoing
        self._tls: ssl.SSLObject = network.get_extra_info("ssl_object")
        self._usual: httpcore2.AsyncNetworkStream = type(network)(tls)
        self._below = _PlainReads(type(network)(tls.transport_stream))

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while timeout is None and not self._outgoing.pending:
            if not (self._incoming.pending or self._tls.pending()):
                if not (records := await self._below.read(_RECORD_BYTES)):
                    break
                self._incoming.write(records)
            try:
                return self._tls.read(max_bytes)
            except ssl.SSLWantReadError:
                continue
            except ssl.SSLError as error:
                raise httpcore2.ReadError(error) from error
        return await self._usual.read(max_bytes, timeout)
