"""What the server uses below Hypercorn's documented interface. These tests fail if an upgrade moves it."""

import inspect
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
import trio_websocket
from hypercorn.config import Config
from hypercorn.protocol import h2, ws_stream
from hypercorn.trio.tcp_server import TCPServer

import trioflow_server
from tests.server.test_connections import Http2
from trioflow_server.http import hypercorn_adapter as adapter

IMPORTING = """
import sys
import hypercorn.trio, quart, quart_trio, trio, trio_websocket, werkzeug

LIBRARIES = ("hypercorn", "quart", "trio.", "trio_websocket", "werkzeug", "h11", "h2", "wsproto")
modules = [module for name, module in sys.modules.items() if name.startswith(LIBRARIES)]
classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
before = [(owner, name, value) for owner in modules + classes for name, value in vars(owner).items()]
import trioflow_server.commands, trioflow_server.serving
print([(owner, name) for owner, name, value in before if vars(owner).get(name) is not value])
"""


@asynccontextmanager
async def connected(application):
    """The client's end of a connection that the adapter serves."""
    ours, theirs = map(trio.SocketStream, trio.socket.socketpair())
    async with ours, theirs, trio.open_nursery() as nursery:
        nursery.start_soon(adapter.HttpProtocols(Config()).serve, theirs, application)
        with trio.fail_after(30):
            yield ours
        nursery.cancel_scope.cancel()


def test_importing_the_server_changes_no_library():
    done = subprocess.run([sys.executable, "-c", IMPORTING], capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"


def test_no_other_module_reaches_below_the_documented_interface():
    below = re.compile(r"^\s*(from|import) hypercorn\b(?!\.config )", re.MULTILINE)
    sources = Path(trioflow_server.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if below.search(path.read_text())] == ["hypercorn_adapter.py"]


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        (TCPServer.__init__, ["app", "config", "context", "state", "stream"]),
        (TCPServer._read_data, []),
        (TCPServer._idle_timeout, []),
        (h2.StreamBuffer.push, ["data"]),
        (ws_stream.WebsocketBuffer.extend, ["event"]),
    ],
)
def test_the_methods_that_are_called_or_overridden_are_still_there(method, parameters):
    assert list(inspect.signature(method).parameters) == ["self", *parameters]


async def test_an_http2_stream_gets_the_bounded_buffer(monkeypatch):
    pushed = trio.Event()

    async def push(self, data):
        assert isinstance(self.buffer, bytearray)
        assert hasattr(self._paused, "clear")
        pushed.set()

    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"x", "more_body": True})
        await trio.sleep_forever()

    monkeypatch.setattr(adapter._BoundedBuffer, "push", push)
    async with connected(application) as stream:
        await Http2(stream).get("/")
        await pushed.wait()


async def test_a_websocket_gets_the_bounded_buffer(monkeypatch):
    extended = trio.Event()

    def extend(self, event):
        assert (self.length, self.max_length) == (0, Config().websocket_max_message_size)
        ws_stream.WebsocketBuffer.extend(self, event)
        extended.set()

    async def application(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        await trio.sleep_forever()

    monkeypatch.setattr(adapter._BoundedMessage, "extend", extend)
    async with connected(application) as stream, trio.open_nursery() as nursery:
        socket = await trio_websocket.wrap_client_stream(nursery, stream, "localhost", "/")
        await socket.send_message("hello")
        await extended.wait()
        nursery.cancel_scope.cancel()
