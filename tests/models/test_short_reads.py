"""Frames that skip the HTTP library's parsers, beside those that do not, with and without TLS."""

import socket
import ssl
import struct
from functools import partial
from itertools import chain, pairwise
from random import Random

import httpx2
import pytest
import trio
import trio.testing

from tests.activities.support import HELLO, frames, models_at
from tests.server.certificates import make_certificate
from trioflow.models.interface import DONE, ModelError

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
TEXTS = [f"{number} 订单 " for number in range(20)]
*TOKENS, FINISH = [each + b"\n\n" for each in frames(*({"content": t} for t in TEXTS)).split(b"\n\n")[:-1]]
END = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Endpoint:
    """Sends each of `writes` once the client has read the one before. None resets the connection."""

    def __init__(self, tls, hears_at_once):
        self.hears_at_once, self.hearing_tasks = hears_at_once, []
        self.tls, self.writes, self.connections, self.heard = tls, [], 0, []

    async def answer(self, plain):
        self.connections += 1
        stream = trio.SSLStream(plain, self.tls, server_side=True) if self.tls else plain
        try:
            request = b""
            while data := await stream.receive_some():
                if (request := request + data).endswith(b"}"):
                    request = b""
                    for write in chain([HEAD], self.writes):
                        if write is None:
                            plain.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        if not write:
                            return
                        await stream.send_all(write)
                        await trio.testing.wait_all_tasks_blocked(0.001)
        except trio.BrokenResourceError:
            pass

    async def ask(self, writes):
        async def hear_later(text):
            await trio.lowlevel.checkpoint()
            self.heard.append(text)

        def hear(text):
            self.hearing_tasks.append(trio.lowlevel.current_task())
            # Every seventh must be waited for, as when the mailbox is full.
            if not self.hears_at_once or len(self.heard) % 7 == 6:
                return hear_later(text)
            self.heard.append(text)
            return DONE

        self.writes, self.heard = writes, []
        return await self.models.complete(HELLO, hear, hear)


@pytest.fixture(params=["http", "https", "http, at once", "https, at once"])
async def endpoint(request, nursery, tmp_path, monkeypatch):
    tls, (scheme, *at_once) = None, request.param.split(",")
    if scheme == "https":
        files, tls = make_certificate(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(files["tls_certificate"], files["tls_key"])
        monkeypatch.setenv("SSL_CERT_FILE", files["tls_certificate"])
    served = Endpoint(tls, bool(at_once))
    listeners = await nursery.start(partial(trio.serve_tcp, served.answer, 0, host="127.0.0.1"))
    url = f"{scheme}://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1"
    async with models_at(url) as served.models:
        yield served


async def test_whole_frames_skip_the_parsers_and_the_connection_is_used_again(endpoint, monkeypatch):
    parsed, real = [], httpx2.ServerSentEvent.__init__
    monkeypatch.setattr(
        httpx2.ServerSentEvent, "__init__", lambda self, **given: parsed.append(given) or real(self, **given)
    )
    for _ in range(2):
        turn = await endpoint.ask([*map(chunk, TOKENS), chunk(FINISH) + END])
        assert (endpoint.heard, turn.message.text) == (TEXTS, "".join(TEXTS))
    assert 0 < len(parsed) < len(TOKENS) / 2
    assert endpoint.connections == 1
    assert (set(endpoint.hearing_tasks) != {trio.lowlevel.current_task()}) == endpoint.hears_at_once


async def test_a_cancelled_call_hears_no_more_and_the_next_is_whole(endpoint):
    def writes():
        yield from map(chunk, TOKENS[:5])
        call.cancel()
        yield from map(chunk, TOKENS[5:])

    with trio.CancelScope() as call:
        await endpoint.ask(writes())
    await trio.testing.wait_all_tasks_blocked(0.01)
    assert endpoint.heard == TEXTS[:5]
    await endpoint.ask([*map(chunk, TOKENS), chunk(FINISH) + END])
    assert endpoint.heard == TEXTS


async def test_the_reply_is_the_same_however_it_is_cut(endpoint):
    def cut(data, places):
        places = {0, len(data), *places, *dice.sample(range(len(data)), 4)}
        return [data[start:end] for start, end in pairwise(sorted(places))]

    def most_ends(pieces):
        return [sum(map(len, pieces[:count])) for count in range(len(pieces)) if dice.random() < 0.8]

    for seed in range(12):
        dice = Random(seed)
        forms = [
            lambda frame: frame,
            lambda frame: frame,
            lambda frame: b"event: delta\n" + frame,
            lambda frame: b": keep-alive\n\n" + frame,
            lambda frame: frame.replace(b"\n", b"\r\n"),
            lambda frame: frame.replace(b":[", b":\ndata: ["),
            lambda frame: frame.replace(b":[", b":\rdata: ["),
            lambda frame: frame + b"\r\n",
        ]
        written = [dice.choice(forms)(frame) for frame in [*TOKENS, FINISH]]
        chunks = [chunk(piece) for piece in cut(b"".join(written), most_ends(written))]
        await endpoint.ask(cut(b"".join(chunks) + END, most_ends(chunks)))
        assert endpoint.heard == TEXTS, seed


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (None, "broke off"),
        (b"", "broke off"),
        (b"5\r\n" + TOKENS[5] + b"\r\n", "broke off"),
        (chunk(b"data: {not JSON\n\n") + chunk(TOKENS[5]), "not a completion chunk"),
    ],
    ids=["reset", "closed", "wrong size", "wrong frame"],
)
async def test_a_stream_that_goes_wrong_among_whole_frames_fails_the_turn(endpoint, last, reason):
    with pytest.raises(ModelError, match=reason) as raised:
        await endpoint.ask([*map(chunk, TOKENS[:5]), last])
    assert raised.value.retryable
    assert endpoint.heard == TEXTS[:5]
    await endpoint.ask([*map(chunk, [*TOKENS, FINISH]), END])
    assert endpoint.heard == TEXTS
