"""The simulated model behind a real socket, speaking chat completions, Responses and Anthropic's Messages.

It is a bare ASGI application, because its job includes misbehaving in ways that a framework prevents.
"""

import socket
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from trioflow.errors import InvalidInput, TooLarge
from trioflow.json_input import decode_json
from trioflow.sim.llm.wire import KEEP_ALIVE, RequestBody, require_answered_calls
from trioflow.sim.llm.wire_anthropic import MessagesBody
from trioflow.sim.llm.wire_chat import CompletionBody
from trioflow.sim.llm.wire_responses import ResponsesBody
from trioflow.sim.model import SIMULATED_MODEL, SimulatedModel, SimulatedRefusal

MAX_REQUEST_BYTES = 64 * 2**20
_KEEP_ALIVES_PER_SECOND = 20
_BODIES: dict[str, type[RequestBody]] = {
    "/chat/completions": CompletionBody,
    "/responses": ResponsesBody,
    "/messages": MessagesBody,
}
_Receive = Callable[[], Awaitable[Any]]
_Send = Callable[[Any], Awaitable[None]]


def listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except (OSError, ValueError, OverflowError) as error:
        raise InvalidInput(f"Cannot listen on {bind} (HOST:PORT): {error}") from None


async def serve_model(
    model: SimulatedModel,
    listener: socket.socket | None = None,
    *,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled, by default on a free loopback port. `nursery.start` returns the base URL."""
    config = Config()
    config.bind = [f"fd://{(listener or listen('127.0.0.1:0')).detach()}"]
    config.backlog = 4096
    config.loglevel = "WARNING"
    async with trio.open_nursery() as nursery:
        urls: Any = await nursery.start(serve, _Application(model), config)
        task_status.started(f"{urls[0]}/v1")


class _Application:
    def __init__(self, model: SimulatedModel) -> None:
        self._model = model

    async def __call__(self, scope: Any, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
        if scope["type"] != "http":
            return
        try:
            match scope["method"], scope["path"].removeprefix("/v1"):
                case "POST", path if path in _BODIES:
                    body = decode_json(await _read_body(receive), _BODIES[path])
                    await self._complete(body, receive, send)
                case "GET", "/models":
                    model = {"id": SIMULATED_MODEL, "object": "model", "created": 0, "owned_by": "trioflow"}
                    await _send_json(send, 200, {"object": "list", "data": [model]})
                case _:
                    paths = ", ".join(f"/v1{path}" for path in _BODIES)
                    await _send_error(send, 404, f"The simulated model takes a POST at {paths}")
        except TooLarge as error:
            await _send_error(send, 413, str(error))
        except msgspec.DecodeError as error:
            await _send_error(send, 400, f"The simulated model cannot read this request: {error}")
        except SimulatedRefusal as refusal:
            await _send_error(send, refusal.status, str(refusal), refusal.retry_after_seconds)

    async def _complete(self, body: RequestBody, receive: _Receive, send: _Send) -> None:
        script, request = self._model.script, body.request()
        require_answered_calls(request.messages)
        attempt = self._model.begin(request)
        reply = body.reply(attempt, script.quirks)

        async def write(data: bytes) -> None:
            if body.stream:
                pieces = [bytes([byte]) for byte in data] if "byte_by_byte" in script.quirks else [data]
                for piece in pieces:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})

        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on_disconnect, receive, nursery.cancel_scope)
            await _send_head(send, 200, "text/event-stream" if body.stream else "application/json")
            await write(reply.opening())
            await self._model.stream(
                attempt,
                on_text=lambda token: write(reply.text(token)),
                on_thinking=lambda token: write(reply.thinking(token)),
            )
            await write(reply.ending())
            if attempt.fault == "stall":
                for _ in range(int(script.stall_seconds * _KEEP_ALIVES_PER_SECOND)):
                    await trio.sleep(1 / _KEEP_ALIVES_PER_SECOND)
                    await write(KEEP_ALIVE)
            nursery.cancel_scope.cancel()
        # Hypercorn closes the connection of a response that was never ended.
        if attempt.fault != "drop":
            rest = b"" if body.stream or attempt.fault else msgspec.json.encode(reply.whole())
            await send({"type": "http.response.body", "body": rest})


async def _read_body(receive: _Receive) -> bytes:
    body = bytearray()
    while len(body) <= MAX_REQUEST_BYTES:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            return bytes(body)
    raise TooLarge(f"The simulated model reads requests of at most {MAX_REQUEST_BYTES:,} bytes")


async def _cancel_on_disconnect(receive: _Receive, scope: trio.CancelScope) -> None:
    await receive()
    scope.cancel()


async def _send_head(send: _Send, status: int, content_type: str, retry_after_seconds: float = 0) -> None:
    headers = [(b"content-type", content_type.encode()), (b"x-trioflow-simulated", b"true")]
    if retry_after_seconds:
        headers.append((b"retry-after", b"%d" % retry_after_seconds))
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _send_json(send: _Send, status: int, body: object, retry_after_seconds: float = 0) -> None:
    await _send_head(send, status, "application/json", retry_after_seconds)
    await send({"type": "http.response.body", "body": msgspec.json.encode(body)})


async def _send_error(send: _Send, status: int, message: str, retry_after_seconds: float = 0) -> None:
    body = {"type": "error", "error": {"message": message, "type": "simulated"}}
    await _send_json(send, status, body, retry_after_seconds)
