"""Remote calls: a message to another node, and the wait for its response."""

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from trioflow.errors import Overloaded, Refused, Unavailable
from trioflow.runtime.cluster.messages import Call, Refusal, Response
from trioflow.runtime.cluster.transport import Transport
from trioflow.runtime.process.wakers import Future

_logger = logging.getLogger("trioflow")


class Rpc:
    def __init__(self, transport: Transport, max_open: int) -> None:
        self._transport = transport
        self._max_open = max_open
        self._numbers = itertools.count()
        self._open: dict[int, Future] = {}

    async def call(self, address: str, write: Callable[[int], Call]) -> bytes:
        """A request is never sent twice, since the first may have been carried out."""
        if len(self._open) >= self._max_open:
            raise Overloaded(
                f"{self._max_open:,} requests already wait for other nodes (limits.executing_instances)."
            )
        number, future, seconds = next(self._numbers), Future(), self._transport.lifetime_seconds
        self._transport.send(address, write(number), future)
        self._open[number] = future
        try:
            with trio.move_on_after(seconds):
                response: bytes = await future.result()
                return response
        finally:
            del self._open[number]
        raise Unavailable(f"The node that runs this instance did not answer within {seconds:g} s.")

    def receive(self, response: Response) -> None:
        if (future := self._open.get(response.number)) is None or future.is_done:
            return
        if isinstance(response.outcome, Refusal):
            future.set_exception(response.outcome.error())
        else:
            future.set_result(response.outcome)

    async def respond(self, request: Call, work: Callable[[], Awaitable[Any]]) -> None:
        outcome: bytes | Refusal
        try:
            outcome = msgspec.json.encode(await work())
        except (Refused, Unavailable) as error:
            outcome = Refusal.of(error)
        except Exception:
            _logger.exception("The engine failed on a request from the node %s.", request.sender)
            outcome = Refusal.of(Unavailable("Another node failed on this request. Its log has the cause."))
        self._transport.send(request.sender, Response(request.number, outcome))

    def close(self) -> None:
        for future in self._open.values():
            if not future.is_done:
                future.set_exception(Unavailable("The engine has stopped."))
