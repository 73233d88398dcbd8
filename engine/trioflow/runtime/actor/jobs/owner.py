"""An actor, as its jobs see it."""

from typing import Protocol

import trio

from trioflow.core.decision import Decision
from trioflow.runtime.actor.mailbox import Envelope
from trioflow.runtime.services.streams import Feed


class Owner(Protocol):
    root: str
    feed: Feed
    decision: Decision
    """Only for reading, and only while `is_loaded`. It is replaced when the state is read again."""
    is_loaded: bool
    is_recovering: bool
    mailbox: list[Envelope]
    """Each turn takes this list, and leaves a new one."""
    mailbox_emptied: trio.lowlevel.ParkingLot

    def post(self, envelope: Envelope) -> None: ...

    def post_tokens(self, envelope: Envelope) -> None: ...

    def hurry(self) -> None: ...

    async def post_or_take_turn(self, envelope: Envelope) -> None: ...
