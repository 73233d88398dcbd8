"""The floor for live agents: trio, h11 on the model's socket, a SQLite commit every 10 ms, and no framework.

`python -m benchmarks.support.live_floor MODEL_URL FOLDER`. A token is stored before its reader gets it.
"""

import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from functools import partial
from urllib.parse import urlsplit

import h11
import msgspec
import trio

COMMIT_SECONDS = 0.01
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_ASKING = msgspec.json.encode({"messages": [{"role": "user", "content": "Speak."}], "stream": True})

Pending = dict[trio.SocketStream, list[bytes]]
"""Each reader's frames that are not yet committed. An empty one ends the stream."""


async def _texts(model_port: int) -> AsyncIterator[str]:
    parser, unread = h11.Connection(h11.CLIENT), b""
    headers = [("Host", "127.0.0.1"), ("Content-Length", str(len(_ASKING)))]
    request = h11.Request(method="POST", target="/v1/chat/completions", headers=headers)
    async with await trio.open_tcp_stream("127.0.0.1", model_port) as model:
        await model.send_all(parser.send(request) + parser.send(h11.Data(_ASKING)))
        while type(event := parser.next_event()) is not h11.EndOfMessage:
            if event is h11.NEED_DATA:
                parser.receive_data(await model.receive_some())
            elif type(event) is h11.Data:
                *frames, unread = (unread + event.data).split(b"\n\n")
                for frame in frames:
                    if frame != b"data: [DONE]":
                        yield msgspec.json.decode(frame[6:])["choices"][0]["delta"].get("content")


async def _serve(model_port: int, pending: Pending, reader: trio.SocketStream) -> None:
    await reader.receive_some()
    await reader.send_all(_HEAD)
    async for text in _texts(model_port):
        if text:
            pending.setdefault(reader, []).append(b"data: %b\n\n" % msgspec.json.encode({"text": text}))
    pending.setdefault(reader, []).append(b"")
    await reader.receive_some()


async def _commit_and_send(folder: str, pending: Pending) -> None:
    database = sqlite3.connect(f"{folder}/floor.sqlite3")
    database.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (reader, frames)"
    )
    while True:
        await trio.sleep(COMMIT_SECONDS)
        ready = [(reader, b"".join(frames), not frames[-1]) for reader, frames in pending.items()]
        pending.clear()
        with database:
            database.executemany("INSERT INTO log VALUES (?, ?)", [(id(each[0]), each[1]) for each in ready])
        for reader, data, has_ended in ready:
            chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
            await reader.send_all(chunk + b"0\r\n\r\n" * has_ended)


async def main(model_url: str, folder: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(listener.getsockname()[1], flush=True)
    pending: Pending = {}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_commit_and_send, folder, pending)
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
        await trio.serve_listeners(partial(_serve, urlsplit(model_url).port, pending), listeners)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
