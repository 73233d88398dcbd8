"""The actors that are in memory. A command for a family that has none makes one."""

import contextvars
from collections.abc import Sequence
from typing import Any

import trio

from trioflow.core.commands import Tick
from trioflow.errors import Overloaded, Unavailable
from trioflow.runtime.actor.actor import Actor
from trioflow.runtime.actor.dependencies import ActorServices
from trioflow.runtime.actor.mailbox import Envelope
from trioflow.runtime.services.streams import IDLE_FEED_BYTES


class Registry:
    def __init__(self, nursery: trio.Nursery, actors: dict[str, Actor], services: ActorServices) -> None:
        self.is_closed = False
        self.stopped: dict[str, tuple[int, ...]] = {}
        """The families whose work the shutdown has interrupted, each with its jobs that had not begun."""
        self._nursery = nursery
        self._actors = actors
        self._services = services
        self._context = contextvars.copy_context()

    def actor(self, root: str, *, is_new: bool = False) -> Actor:
        if self.is_closed:
            raise Unavailable("The engine has stopped.")
        if (actor := self._actors.get(root)) is None:
            actor = self._actors[root] = Actor(self._services, self, root, is_new=is_new)
            # A task inherits context variables, and an actor must not get those of the caller who woke it.
            self._context.run(self._nursery.start_soon, actor.run)
        return actor

    async def ask(self, root: str, envelope: Envelope) -> Any:
        """Post the envelope to the family's actor, and wait for the reply."""
        actor = self.actor(root)
        if actor.waiting_callers >= (limit := self._services.limits.waiting_commands):
            raise Overloaded(f"{limit:,} requests already wait for this instance (limits.waiting_commands).")
        actor.waiting_callers += 1
        actor.post(envelope)
        assert envelope.reply is not None
        return await envelope.reply.result()

    def wake(self, root: str, waiting: Sequence[Envelope] = ()) -> None:
        """Have the family take up its work, and then the envelopes that an earlier actor left."""
        for envelope in (Envelope(Tick()), *waiting):
            if not self.is_closed:
                self.actor(root).post(envelope)
            elif envelope.reply is not None:
                envelope.reply.set_exception(Unavailable("The engine has stopped."))

    def forget(self, actor: Actor) -> None:
        if self._actors.get(actor.root) is actor:
            del self._actors[actor.root]
            if not actor.feed.ended:
                actor.feed.trim(IDLE_FEED_BYTES)
            self._services.admission.actor_left()
