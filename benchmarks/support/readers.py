"""HTTP readers that do so little for each byte that the server is what gets measured.

While the clock runs, a reader only undoes the chunking and keeps a checksum. Events are checked later.
"""

import resource
import selectors
import socket
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from benchmarks.support.measure import WrongResult, expect
from trioflow_load.clients.checking import StreamCheck

_SILENCE_SECONDS = 120
_CONNECTING_AT_ONCE = 100
_READ_BYTES = 256 * 1024


class Reader:
    def __init__(self, port: int, path: str, keeps_body: bool) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), _SILENCE_SECONDS)
        self.socket.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode())
        self.pieces: list[bytes] | None = [] if keeps_body else None
        self.checksum = 0
        self.has_begun = self.has_ended = False
        self._has_headers = False
        self._unread = b""

    def receive(self) -> None:
        if not (received := self.socket.recv(_READ_BYTES)):
            raise WrongResult("A stream was cut.")
        data, at = self._unread + received, 0
        if not self._has_headers and b"\r\n\r\n" in data:
            expect("the status", data[:12], b"HTTP/1.1 200")
            self._has_headers, at = True, data.index(b"\r\n\r\n") + 4
        while self._has_headers and (size_end := data.find(b"\r\n", at)) >= 0:
            end = size_end + 2 + int(data[at:size_end], 16)
            if end + 2 > len(data):
                break
            self._take(data[size_end + 2 : end])
            at = end + 2
        self._unread = data[at:]

    def _take(self, piece: bytes) -> None:
        self.has_begun, self.has_ended = True, not piece
        # Which reader gets a heartbeat or a comment depends on its timing. Each is a write of its own.
        if not piece.startswith((b"event: flow_heartbeat\n", b": keep-alive\n")):
            self.checksum = zlib.crc32(piece, self.checksum)
            if self.pieces is not None:
                self.pieces.append(piece)


def _read_until(readers: Sequence[Reader], is_done: Callable[[Reader], bool]) -> None:
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            if not is_done(reader):
                selector.register(reader.socket, selectors.EVENT_READ, reader)
        while selector.get_map():
            if not (ready := selector.select(_SILENCE_SECONDS)):
                raise WrongResult("The streams fell silent before their end.")
            for key, _ in ready:
                key.data.receive()
                if is_done(key.data):
                    selector.unregister(key.fileobj)


def read_to_end(readers: Sequence[Reader]) -> None:
    _read_until(readers, lambda reader: reader.has_ended)


@contextmanager
def connected(port: int, instance_ids: Sequence[str]) -> Iterator[list[Reader]]:
    """One reader for each id, with its first events read. The first reader of an instance keeps the body."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, len(instance_ids) + 1000)), hard))
    readers: list[Reader] = []
    seen: set[str] = set()
    try:
        for at in range(0, len(instance_ids), _CONNECTING_AT_ONCE):
            for each in instance_ids[at : at + _CONNECTING_AT_ONCE]:
                readers.append(Reader(port, f"/v1/instances/{each}/events", each not in seen))
                seen.add(each)
            _read_until(readers[at:], lambda reader: reader.has_begun)
        yield readers
    finally:
        for reader in readers:
            reader.socket.close()


def check_streams(readers: Sequence[Reader], tokens: int) -> None:
    """Each kept body is whole and in order, and every other reader got the same bytes as one of those."""
    sound = set()
    for reader in readers:
        if reader.pieces is not None:
            check = StreamCheck()
            heard = sum(event.event_type == "flow_token" for event in check.feed(b"".join(reader.pieces)))
            found = heard, check.gaps, check.duplicates, check.final and check.final.event_type
            expect("tokens, gaps, repeats and the final event", found, (tokens, 0, 0, "flow_completed"))
            sound.add(reader.checksum)
    expect("readers that got other bytes", sum(reader.checksum not in sound for reader in readers), 0)
