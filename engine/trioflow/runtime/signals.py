"""Carrying a signal to one instance, or to all that wait for it."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from trioflow.core.commands import Signal
from trioflow.errors import (
    FinalError,
    NotFound,
    Overloaded,
    Refused,
    RetryableError,
    Unavailable,
)
from trioflow.runtime.actor.loader import Broken
from trioflow.runtime.actor.mailbox import key_reused
from trioflow.runtime.delivery import Delivery
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.services.retention import BROADCASTS, Broadcast
from trioflow.store.interface import Store

_BROADCAST_WIDTH = 256


class SignalRefused(FinalError):
    """The instance that an EMIT names will not take its signal."""


class Signals:
    def __init__(
        self, store: Store, deliver: Callable[[Signal, str | None], Awaitable[Any]], now_ms: Callable[[], int]
    ) -> None:
        self._store = store
        self._deliver = deliver
        self._now_ms = now_ms

    async def send(self, signal: Signal, key: str | None) -> Delivery:
        if signal.broadcast:
            return await self._broadcast(signal, key)
        return Delivery.of([await self._deliver(signal, key)])

    async def emit(self, signal: Signal, idempotency_key: str) -> dict[str, Any]:
        """An EMIT's output. No caller's receipt can have its key, since theirs begin with a digit."""
        try:
            delivery = await self.send(signal, f"emit:{idempotency_key}")
        except Overloaded as refusal:
            raise RetryableError(str(refusal)) from None
        except Refused as refusal:
            raise SignalRefused(str(refusal)) from None
        return {"delivered": delivery.delivered, "filtered": delivery.filtered, "kept": delivery.kept}

    async def _broadcast(self, signal: Signal, key: str | None) -> Delivery:
        remaining = iter(roots := await self._audience(signal.name, key))
        delivered, missed = [], []

        async def deliver_some() -> None:
            for root in remaining:
                try:
                    request = replace(signal, instance_id=root)
                    delivered.append(await self._deliver(request, key and f"{root}/{key}"))
                except (Refused, Unavailable) as error:
                    if not isinstance(error, NotFound) and error.code != Broken.code:
                        missed.append(error)

        async with trio.open_nursery() as nursery:
            for _ in roots[:_BROADCAST_WIDTH]:
                nursery.start_soon(deliver_some)
        if missed:
            raise Unavailable(
                f"The signal may not have reached {len(missed)} of {len(roots)} instances: {missed[0]}"
            )
        return Delivery.of(delivered)

    async def _audience(self, name: str, key: str | None) -> list[str]:
        with store_needed():
            roots = await self._store.subscribers(name)
            if key is None:
                return roots
            record = msgspec.json.encode(Broadcast(self._now_ms(), name, roots))
            digest = hashlib.sha256(key.encode()).hexdigest()
            stored = await self._store.put_record(BROADCASTS, digest, record, replace=False)
        if (first := msgspec.json.decode(stored, type=Broadcast)).name != name:
            raise key_reused()
        return first.roots
