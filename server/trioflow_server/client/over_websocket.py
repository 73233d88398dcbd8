"""Commands and streams on one WebSocket, which is opened when first needed and again after a failure."""

import itertools
import math
import ssl
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import anyio.abc
import httpx2
import msgspec

from trioflow.errors import Refused, Unavailable
from trioflow_server.client.channel import Request, error_of
from trioflow_server.client.sockets import CONNECTION_ERRORS, Address, Socket, open_socket
from trioflow_server.messages import Command, End, Events, KeepAlive, Message, Refusal, Reply

_CONNECT_SECONDS = 10
_UNREAD_BYTES = 4 * 1024 * 1024
"""A stream this far ahead of its reader is dropped and taken up again, and so holds nothing else up."""
_decoder = msgspec.json.Decoder(Message)
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Inbox:
    def __init__(self) -> None:
        self.sender, self.receiver = anyio.create_memory_object_stream[Message](math.inf)
        self.unread_bytes = 0

    async def take(self) -> Message:
        try:
            message = await self.receiver.receive()
        except anyio.EndOfStream:
            raise Unavailable("The connection to the server was lost.") from None
        if isinstance(message, Refusal):
            raise error_of(message.problem)
        return message


class _Link:
    """One connection, and the commands that wait on it."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._ids = itertools.count(1)
        self._inboxes: dict[Any, _Inbox] = {}
        self._subscribing: set[Any] = set()
        self._subscribed: set[Any] = set()
        self._outbox, self._unsent = anyio.create_memory_object_stream[str](math.inf)
        self.is_lost = False

    def _post(self, request: Request) -> int:
        """One task does all the writing, since a write that is cancelled would break the connection."""
        command_id, body = next(self._ids), msgspec.Raw(msgspec.json.encode(request.body))
        command = Command(
            id=command_id,
            command=request.command,
            params=request.params,
            body=body,
            idempotency_key=request.idempotency_key,
            **request.trace,
        )
        self._outbox.send_nowait(msgspec.json.encode(command).decode())
        return command_id

    @contextmanager
    def expecting(self, request: Request) -> Iterator[_Inbox]:
        if self.is_lost:
            raise Unavailable("The connection to the server was lost.")
        command_id = self._post(request)
        if request.command in ("subscribe", "followChat", "followTasks"):
            self._subscribing.add(command_id)
        inbox = self._inboxes[command_id] = _Inbox()
        try:
            yield inbox
        finally:
            self._leave(command_id)
            inbox.receiver.close()

    def _leave(self, command_id: Any) -> None:
        if inbox := self._inboxes.pop(command_id, None):
            inbox.sender.close()
        if command_id in self._subscribed and not self.is_lost:
            self._subscribed.remove(command_id)
            self._post(Request("unsubscribe", {"subscription": command_id}))

    async def run(self, silence_seconds: float) -> None:
        """Until the connection fails or falls silent, which it raises."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write)
                while True:
                    with anyio.fail_after(silence_seconds):
                        text = await self._socket.get_message()
                    self._deliver(_decoder.decode(text))
        finally:
            self.is_lost = True
            self._outbox.close()
            self._unsent.close()
            for inbox in self._inboxes.values():
                inbox.sender.close()

    async def _write(self) -> None:
        async for text in self._unsent:
            await self._socket.send_message(text)

    def _deliver(self, message: Message) -> None:
        if isinstance(message, KeepAlive):
            return
        # A subscription can be ended only after its reply, and its reader may have left before that.
        if isinstance(message, Reply) and message.id in self._subscribing:
            self._subscribed.add(message.id)
        elif not isinstance(message, Events):
            self._subscribed.discard(message.id)
        self._subscribing.discard(message.id)
        inbox = self._inboxes.get(message.id)
        if inbox is None or inbox.unread_bytes > _UNREAD_BYTES:
            self._leave(message.id)
        else:
            inbox.unread_bytes += len(message.events) if isinstance(message, Events) else 0
            inbox.sender.send_nowait(message)


class WebSocketChannel:
    def __init__(
        self,
        tasks: anyio.abc.TaskGroup,
        url: str,
        headers: dict[str, str],
        tls: ssl.SSLContext | None,
        silence_seconds: float,
    ) -> None:
        self._tasks = tasks
        base = httpx2.URL(url)
        self._address = Address(
            base.copy_with(raw_path=base.raw_path.partition(b"?")[0].rstrip(b"/") + b"/v1/ws"),
            [(name.encode(), value.encode()) for name, value in headers.items()],
            (tls or httpx2.create_ssl_context()) if base.scheme == "https" else None,
        )
        self._silence_seconds = silence_seconds
        self._connecting = anyio.Lock()
        self._link: _Link | None = None

    async def ask(self, request: Request) -> Any:
        with (await self._connected()).expecting(request) as inbox:
            reply = await inbox.take()
        assert isinstance(reply, Reply)
        return reply.body

    async def follow(self, request: Request) -> AsyncGenerator[list[Any] | None]:
        link = await self._connected()
        with link.expecting(request) as inbox:
            while not isinstance(message := await inbox.take(), End):
                if isinstance(message, Events):
                    inbox.unread_bytes -= len(message.events)
                    yield request.decode(b"\n".join(_split(message.events)))
                else:
                    yield []
        yield None

    async def _connected(self) -> _Link:
        async with self._connecting:
            if self._link is None or self._link.is_lost:
                self._link = await self._tasks.start(self._hold_link)
            assert self._link is not None
            return self._link

    async def _hold_link(self, *, task_status: anyio.abc.TaskStatus[_Link]) -> None:
        link = None
        try:
            with anyio.fail_after(_CONNECT_SECONDS) as connecting:
                async with open_socket(self._address) as socket:
                    connecting.deadline = math.inf
                    task_status.started(link := _Link(socket))
                    await link.run(self._silence_seconds)
        except* (*CONNECTION_ERRORS, Refused, Unavailable) as errors:
            cause = errors.exceptions[0]
        if link is None:
            is_answer = isinstance(cause, Refused | Unavailable)
            raise cause if is_answer else Unavailable(f"The server cannot be reached: {cause!r}")
