"""A real HTTP server on loopback, which checks each webhook with the `standardwebhooks` package."""

import base64
import socket
from contextlib import asynccontextmanager

import h11
import trio
from standardwebhooks import Webhook

from tests.server.support import eventually
from trioflow import Settings, WebhookSettings

SECRET = "whsec_" + base64.b64encode(b"a secret of more than 24 bytes").decode()
SECRET_ENV = "ORDER_HOOK_SECRET"


class Receiver:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/hook"
        self.status = lambda payload: 204
        """None never answers."""
        self.requests = []
        """The target, headers and payload of every attempt."""
        self.taken = {}
        """Payloads by `webhook-id`."""

    def hook(self, *events, name="shop", **more):
        return WebhookSettings(**{"url": self.url, **more}, events=events, secret_env=SECRET_ENV, name=name)

    def settings(self, *events, **more):
        return Settings(webhooks=(self.hook(*events, **more),))

    async def has_taken(self, count):
        await until(lambda: len(self.taken) >= count)
        return [each["data"] for each in self.taken.values()]

    async def serve(self, stream):
        connection, body = h11.Connection(h11.SERVER), b""
        try:
            while not isinstance(event := connection.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    connection.receive_data(await stream.receive_some())
                elif isinstance(event, h11.Request):
                    request, body = event, b""
                elif isinstance(event, h11.Data):
                    body += event.data
                else:
                    status = await self._answer(request, body)
                    headers = [("content-length", "0"), ("location", "/elsewhere")]
                    reply = h11.Response(status_code=status, headers=headers)
                    await stream.send_all(connection.send(reply) + connection.send(h11.EndOfMessage()))
                    connection.start_next_cycle()
        except (trio.BrokenResourceError, h11.RemoteProtocolError):
            pass  # The sender has been killed, or has stopped waiting.

    async def _answer(self, request, body):
        headers = {name.decode(): value.decode() for name, value in request.headers}
        payload = Webhook(SECRET).verify(bytes(body), headers)
        self.requests.append((request.target.decode(), headers, payload))
        if (status := self.status(payload)) is None:
            await trio.sleep_forever()
        if status < 300:
            assert self.taken.setdefault(headers["webhook-id"], payload) == payload
        return status


@asynccontextmanager
async def receiving():
    listener = trio.SocketListener(trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0))))
    receiver = Receiver(listener.socket.getsockname()[1])
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, receiver.serve, [listener])
        yield receiver
        nursery.cancel_scope.cancel()


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.01)


async def backlog(source, name="shop", **wanted):
    async def reached():
        [view] = [each for each in await source.webhooks() if each.name == name]
        return all(getattr(view, key) == value for key, value in wanted.items()) and view

    return await eventually(reached)
