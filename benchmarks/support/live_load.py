"""Both ends of a live agent, in one loop: the model that sends its tokens, and the reader that gets them.

A token's text is the time at which it was due, so its lag needs no other record, and a model that fell behind
cannot hide any. While the clock runs a reader only keeps what it receives. That is parsed afterwards.
"""

import heapq
import itertools
import json
import re
import selectors
import socket
import time
from collections.abc import Callable
from functools import partial

import h11
from msgspec import Struct

from benchmarks.support.measure import WrongResult, expect

_PATIENCE_SECONDS = 60
_READ_BYTES = 256 * 1024
_LAST_CHUNK = b"0\r\n\r\n"
_MODELS_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_FRAME = (
    b'data: {"id":"chatcmpl-0","object":"chat.completion.chunk","created":1800000000,"model":"paced",'
    b'"choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'
)
_TOKEN = re.compile(rb'"text": ?"(\d+) "')
_START = json.dumps({"flowId": "main"}).encode()
_REQUEST = (
    b"POST /v1/instances HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nAccept: text/event-stream\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
)


class Workload(Struct, frozen=True):
    agents: int
    tokens_per_second: int
    tokens: int
    starting_seconds: float = 1


class Heard(Struct):
    lags_ms: list[float]
    most_at_once: int
    """How many replies the model was sending at its busiest."""
    last_body: bytes


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class LiveLoad:
    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.model_url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._agenda: list[tuple[float, int, Callable[[float], None]]] = []
        self._order = itertools.count()

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()
        self._selector.close()

    def run(self, port: int, workload: Workload) -> Heard:
        """Start the agents on the server at `port`, and read each to its end."""
        self._workload, self._unfinished = workload, workload.agents
        self._speaking = self._most_at_once = 0
        self._sent: list[list[int]] = []
        received: list[list[tuple[float, bytes]]] = [[] for _ in range(workload.agents)]
        began = time.monotonic()
        for number, pieces in enumerate(received):
            due = began + workload.starting_seconds * number / workload.agents
            self._at(due, partial(self._start, port, pieces))
        deadline = began + workload.tokens / workload.tokens_per_second + _PATIENCE_SECONDS
        while self._unfinished:
            if (now := time.monotonic()) > deadline:
                raise WrongResult(f"{self._unfinished} of {workload.agents} streams did not end.")
            while self._agenda and self._agenda[0][0] <= now:
                due, _, action = heapq.heappop(self._agenda)
                action(due)
            for key, _ in self._selector.select(self._agenda[0][0] - time.monotonic() if self._agenda else 1):
                key.data()
        streams = [_parsed(pieces) for pieces in received]
        expect(
            "the tokens read", sorted([due for due, _ in tokens] for tokens, _ in streams), sorted(self._sent)
        )
        expect("the model's replies", len(self._sent), workload.agents)
        lags_ms = [at * 1e3 - due / 1e3 for tokens, _ in streams for due, at in tokens]
        return Heard(lags_ms, self._most_at_once, streams[-1][1])

    def _at(self, due: float, action: Callable[[float], None]) -> None:
        heapq.heappush(self._agenda, (due, next(self._order), action))

    def _drop(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()

    def _start(self, port: int, pieces: list[tuple[float, bytes]], _due: float) -> None:
        connection = socket.create_connection(("127.0.0.1", port))
        connection.sendall(_REQUEST % (port, len(_START), _START))
        self._selector.register(connection, selectors.EVENT_READ, partial(self._read, connection, pieces))

    def _read(self, connection: socket.socket, pieces: list[tuple[float, bytes]]) -> None:
        if not (data := connection.recv(_READ_BYTES)):
            raise WrongResult("A stream was cut.")
        before = pieces[-1][1][-8:] if pieces else b""
        pieces.append((time.monotonic(), data))
        if (before + data[-8:]).endswith(b"\r\n" + _LAST_CHUNK):
            self._drop(connection)
            self._unfinished -= 1

    def _accept(self) -> None:
        connection = self._listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._selector.register(
            connection, selectors.EVENT_READ, partial(self._hear, connection, bytearray())
        )

    def _hear(self, connection: socket.socket, request: bytearray) -> None:
        if not (data := connection.recv(_READ_BYTES)):
            self._drop(connection)
            return
        request += data
        head, _, body = request.partition(b"\r\n\r\n")
        if body and len(body) == int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            request.clear()
            connection.sendall(_MODELS_HEAD + _chunk(_FRAME % (b'{"role":"assistant"}', b"null")))
            self._speaking += 1
            self._most_at_once = max(self._most_at_once, self._speaking)
            self._sent.append(sent := [])
            self._speak(connection, sent, time.monotonic())

    def _speak(self, connection: socket.socket, sent: list[int], due: float) -> None:
        sent.append(round(due * 1e6))
        connection.sendall(_chunk(_FRAME % (b'{"content":"%d "}' % sent[-1], b"null")))
        if len(sent) < self._workload.tokens:
            self._at(due + 1 / self._workload.tokens_per_second, partial(self._speak, connection, sent))
        else:
            ending = _chunk(_FRAME % (b"{}", b'"stop"')) + _chunk(b"data: [DONE]\n\n")
            connection.sendall(ending + _LAST_CHUNK)
            self._speaking -= 1


def tokens_in(frames: bytes) -> list[int]:
    return [int(due) for due in _TOKEN.findall(frames)]


def _parsed(pieces: list[tuple[float, bytes]]) -> tuple[list[tuple[int, float]], bytes]:
    """When each token was due and when it came, and the response's body."""
    parser = h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method="GET", target="/", headers=[("Host", "any")]))
    tokens, body, done = [], bytearray(), 0
    for at, data in pieces:
        parser.receive_data(data)
        while type(event := parser.next_event()) in (h11.Response, h11.Data):
            if type(event) is h11.Data:
                body += event.data
        whole = body.rfind(b"\n") + 1
        tokens += [(due, at) for due in tokens_in(body[done:whole])]
        done = whole
    return tokens, bytes(body)
