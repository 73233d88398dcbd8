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
from hypercorn.trio.task_group import TaskGroup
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
        (TCPServer.protocol_send, ["event"]),
        (TCPServer._read_data, []),
        (TCPServer._initiate_server_close, []),
        (TaskGroup.spawn_app, ["app", "config", "scope", "send"]),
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


@pytest.mark.parametrize("version", ["1.1", "1.0"])
async def test_pieces_written_at_once_arrive_whole_though_the_socket_takes_only_part_of_some(version):
    pieces = [b"%06d" % number * 9_000 for number in range(60)]
    at_once = []

    async def application(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        for piece in pieces:
            at_once.append(scope["extensions"][adapter.WRITE_AT_ONCE](piece))
            if not at_once[-1]:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    async with connected(application) as stream:
        await stream.send_all(f"GET / HTTP/{version}\r\nHost: any\r\nConnection: close\r\n\r\n".encode())
        body = b"".join([data async for data in stream]).partition(b"\r\n\r\n")[2]
    chunked = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    assert body == (chunked if version == "1.1" else b"".join(pieces))
    assert set(at_once) == {True, False}


async def test_each_request_renews_a_connections_idle_time_and_a_slow_one_outlasts_it(autojump_clock):
    autojump_clock.autojump_threshold = 0.02
    idle_seconds = Config().keep_alive_timeout

    async def application(scope, receive, send):
        await trio.sleep(float(scope["path"][1:]))
        scope["extensions"][adapter.HOLD_HEAD]()
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
        await send({"type": "http.response.body", "body": b"ok"})

    async with connected(application) as client:
        for seconds in (0, 0, 1.5 * idle_seconds, 0):
            await trio.sleep(0.7 * idle_seconds)
            await client.send_all(f"GET /{seconds} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
            assert re.fullmatch(rb"HTTP/1.1 200.*\r\n\r\nok", await client.receive_some(), re.DOTALL)
        answered_at = trio.current_time()
        assert await client.receive_some() == b""
        assert trio.current_time() - answered_at == pytest.approx(idle_seconds)
