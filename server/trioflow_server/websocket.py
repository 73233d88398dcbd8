"""`/v1/ws`: the endpoints as commands, and many streams, on one connection.

Each command is a task of its own. Those that arrive together share a commit, and replies come in any order.
"""

import math
import time
from functools import partial
from typing import Any

import msgspec
import trio
from quart import Websocket

from trioflow.errors import Conflict, InvalidInput, NotFound, Refused, TooLarge, Unavailable
from trioflow_server.api import ENDPOINTS
from trioflow_server.auth.access import Identity
from trioflow_server.http.endpoints import Call, Input, Subscription, decode_json
from trioflow_server.http.problems import Unauthenticated, describe
from trioflow_server.http.streams import Slot
from trioflow_server.messages import Command, CommandId, End, Events, KeepAlive, Message, Refusal, Reply
from trioflow_server.service import Service

COMMANDS = [*(name for name, each in ENDPOINTS.items() if not each.http_only), "unsubscribe"]
_POLICY_VIOLATION, _SERVICE_RESTART = 1008, 1012
_encode = msgspec.json.Encoder().encode


class _Addressed(msgspec.Struct):
    """Read first, so that even a command that does not fit is refused under its own id."""

    id: CommandId


class _Unsubscribe(Input):
    subscription: CommandId


class _Unsubscribed(Refused):
    """Ends a subscription with no message, since the client asked for that."""


class WebSocketSession:
    def __init__(self, service: Service, identity: Identity, socket: Websocket) -> None:
        self._service = service
        self._identity = identity
        self._socket = socket
        self._room = trio.Semaphore(service.settings.websocket_commands)
        self._subscriptions: dict[CommandId, Slot] = {}

    async def run(self) -> None:
        with self._service.streams.slot(self._identity) as slot:
            await self._socket.accept()
            async with trio.open_nursery() as commands, trio.open_nursery() as listening:
                listening.start_soon(self._listen, commands)
                cause = await self._keep_alive(slot)
                # Commands that were taken still get their replies.
                listening.cancel_scope.cancel()
            lapsed = isinstance(cause, Unauthenticated)
            await self._socket.close(_POLICY_VIOLATION if lapsed else _SERVICE_RESTART, str(cause))

    async def _keep_alive(self, slot: Slot) -> Exception:
        """Returns why the server ends the connection. Its subscriptions end for the same reason."""
        try:
            while True:
                await slot.read(trio.sleep_forever, self._service.settings.keep_alive_seconds)
                await self._send(KeepAlive())
        except (Refused, Unavailable) as cause:
            return cause

    async def _listen(self, commands: trio.Nursery) -> None:
        while True:
            # Quart gives an empty binary message as None.
            text = await self._socket.receive() or b""
            await self._room.acquire()
            commands.start_soon(self._obey, text)

    async def _obey(self, text: str | bytes) -> None:
        command_id, name, began, reply = None, "none", time.perf_counter(), None
        try:
            try:
                command_id = decode_json(text, _Addressed, "The message").id
                command = self._read(text)
                name = command.command
                status, reply = await self._perform(command)
                answer: Message = Reply(command_id, status, reply)
            except Exception as error:
                answer = Refusal(command_id, problem := describe(error))
                status = problem.status
            self._service.metrics.observe(name, status, time.perf_counter() - began)
            if not isinstance(reply, Subscription):
                await self._send(answer)
        finally:
            self._room.release()
        if isinstance(reply, Subscription):
            await self._follow(command.id, reply)

    def _read(self, text: str | bytes) -> Command:
        if len(text.encode() if isinstance(text, str) else text) > (
            limit := self._service.limits.value_bytes
        ):
            raise TooLarge(f"The message is over the limit of {limit:,} bytes (limits.value_bytes).")
        command = decode_json(text, Command, "The message")
        if command.command not in COMMANDS:
            raise InvalidInput(
                f"There is no command {command.command!r:.60}. There are {', '.join(COMMANDS)}."
            )
        return command

    async def _perform(self, command: Command) -> tuple[int, Any]:
        await self._service.access.confirm(self._identity)
        if command.command == "unsubscribe":
            which = decode_json(_encode(command.params), _Unsubscribe, "`params`").subscription
            if which not in self._subscriptions:
                raise NotFound(f"There is no subscription {which!r:.100}.")
            self._subscriptions[which].end(_Unsubscribed(""))
            return 200, None
        endpoint = ENDPOINTS[command.command]
        body = endpoint.body and decode_json(command.body, endpoint.body, "`body`")
        trace_fields = partial(getattr, command) if command.traceparent else self._socket.headers.get
        call = Call(self._service, self._identity, command.idempotency_key, False, trace_fields)
        return endpoint.status, await endpoint.invoke(call, command.params, body)

    async def _follow(self, command_id: CommandId, subscription: Subscription) -> None:
        try:
            if command_id in self._subscriptions:
                raise Conflict("A subscription with this id is still open.", code="id_in_use")
            with self._service.streams.slot(self._identity) as slot:
                self._subscriptions[command_id] = slot
                try:
                    await self._send(Reply(command_id, 200, None))
                    while lines := await slot.read(subscription.reader.lines, math.inf):
                        await self._send(
                            Events(command_id, msgspec.Raw(b"[%b]" % lines[:-1].replace(b"\n", b",")))
                        )
                finally:
                    del self._subscriptions[command_id]
            await self._send(End(command_id))
        except _Unsubscribed:
            pass
        except (Refused, Unavailable) as error:
            await self._send(Refusal(command_id, describe(error)))

    async def _send(self, message: Message) -> None:
        await self._socket.send(_encode(message).decode())
