"""Taking up the plans that a crash or another node has left in the store, such as a batch's or a fork's."""

import logging
from collections.abc import Callable

import trio

from trioflow.runtime.host import Host
from trioflow.store.interface import StoreError

_logger = logging.getLogger("trioflow")


async def take_up(host: Host, kind: str, run_soon: Callable[[str], None], pause_seconds: float) -> None:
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
        await trio.sleep(pause_seconds)
        while await must_look_again():
            await trio.sleep(pause_seconds)

    if await must_look_again():
        host.start_soon(keep_looking)
