"""A real HTTP server on loopback whose replies a test writes."""

from functools import partial
from typing import NamedTuple

import h11
import trio


class Received(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: bytes


def reply(status=200, body=b"", **headers):
    fields = {"content_length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"HTTP/1.1 {status} Status\r\n{lines}\r\n".encode() + body


class Site:
    """`answer` turns a request into the reply's bytes. With None, the connection is dropped."""

    def __init__(self, answer):
        self._answer = answer
        self.requests = []
        self.connections = 0

    async def start(self, nursery):
        [listener] = await nursery.start(partial(trio.serve_tcp, self._serve, 0, host="127.0.0.1"))
        self.host = f"127.0.0.1:{listener.socket.getsockname()[1]}"
        self.url = f"http://{self.host}"
        return self

    async def _serve(self, stream):
        self.connections += 1
        try:
            while (request := await self._read(stream)) and (answer := self._answer(request)):
                await stream.send_all(answer)
        except trio.BrokenResourceError:
            return

    async def _read(self, stream):
        connection, head, body = h11.Connection(h11.SERVER), None, b""
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
            elif isinstance(event, h11.ConnectionClosed):
                return None
            elif isinstance(event, h11.Request):
                head = event
            else:
                body += event.data
        headers = {name.decode(): value.decode() for name, value in head.headers}
        self.requests.append(Received(head.method.decode(), head.target.decode(), headers, body))
        return self.requests[-1]
