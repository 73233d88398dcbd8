"""Letters that wait for an answer."""

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from trioflow.errors import Overloaded, Refused, Unavailable
from trioflow.runtime.cluster.messages import Answer, Ask, Refresh, Refusal
from trioflow.runtime.cluster.transport import Post
from trioflow.runtime.wakers import Reply

_logger = logging.getLogger("trioflow")


class Questions:
    def __init__(self, post: Post, most_open: int) -> None:
        self._post = post
        self._most_open = most_open
        self._numbers = itertools.count()
        self._open: dict[int, Reply] = {}

    async def ask(self, address: str, write: Callable[[int], Ask | Refresh]) -> bytes:
        """A question is never sent twice, since the first may have been carried out."""
        if len(self._open) >= self._most_open:
            raise Overloaded(
                f"{self._most_open:,} requests already wait for other nodes (limits.executing_instances)."
            )
        number, reply, seconds = next(self._numbers), Reply(), self._post.lifetime_seconds
        self._post.send(address, write(number), reply)
        self._open[number] = reply
        try:
            with trio.move_on_after(seconds):
                answer: bytes = await reply.take()
                return answer
        finally:
            del self._open[number]
        raise Unavailable(f"The node that runs this instance did not answer within {seconds:g} s.")

    def hear(self, answer: Answer) -> None:
        if (reply := self._open.get(answer.number)) is None or reply.is_given:
            return
        if isinstance(answer.outcome, Refusal):
            reply.give(error=answer.outcome.error())
        else:
            reply.give(answer.outcome)

    async def answer(self, question: Ask | Refresh, work: Callable[[], Awaitable[Any]]) -> None:
        outcome: bytes | Refusal
        try:
            outcome = msgspec.json.encode(await work())
        except (Refused, Unavailable) as error:
            outcome = Refusal.of(error)
        except Exception:
            _logger.exception("The engine failed on a request from the node %s.", question.sender)
            outcome = Refusal.of(Unavailable("Another node failed on this request. Its log has the cause."))
        self._post.send(question.sender, Answer(question.number, outcome))

    def close(self) -> None:
        for reply in self._open.values():
            if not reply.is_given:
                reply.give(error=Unavailable("The engine has stopped."))
