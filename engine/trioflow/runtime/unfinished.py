"""Carrying out plans that are in the store, such as a batch's or a fork's, whatever interrupts them."""

import logging
from collections.abc import Awaitable, Callable

import trio

from trioflow.errors import Overloaded, Unavailable
from trioflow.runtime.host import Host
from trioflow.store.interface import StoreError

PAUSE_SECONDS = 2
_logger = logging.getLogger("trioflow")


def finish_soon(
    host: Host, kind: str, key: str, work: Callable[[str], Awaitable[None]], after_seconds: float = 0
) -> None:
    """Call `work(key)` in one task, and again after each failure that may pass."""

    async def finish() -> None:
        await trio.sleep(after_seconds)
        while True:
            try:
                await work(key)
                break
            except (StoreError, Unavailable, Overloaded) as error:
                _logger.warning("Unfinished work (%s %s) has to wait: %s", kind, key, error)
                await trio.sleep(PAUSE_SECONDS)
            except Exception:
                _logger.exception("Unfinished work (%s %s) has failed, and waits for a restart.", kind, key)
                return
        host.plans_in_hand.discard((kind, key))

    if (kind, key) not in host.plans_in_hand:
        host.plans_in_hand.add((kind, key))
        host.start_soon(finish)


async def take_up(host: Host, kind: str, run_soon: Callable[[str], None]) -> None:
    """Give `run_soon` the key of each record of that kind, now and, on a shared store, after every pause."""

    async def must_look_again() -> bool:
        try:
            for key in await host.store.record_keys(kind):
                run_soon(key)
        except StoreError as error:
            _logger.warning("Unfinished work (%s) waits for the store: %s", kind, error)
            return True
        return host.is_shared

    async def keep_looking() -> None:
        await trio.sleep(PAUSE_SECONDS)
        while await must_look_again():
            await trio.sleep(PAUSE_SECONDS)

    if await must_look_again():
        host.start_soon(keep_looking)
