"""Deleting what ended long ago. An instance that has not ended is never touched, however old it is."""

import logging
from typing import NamedTuple

import msgspec
import trio

from trioflow.errors import Unavailable
from trioflow.runtime.services.files import Files
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.wall_clock import WallClock
from trioflow.store.interface import Store

BROADCASTS = "broadcast"
"""The kind of record under which the store keeps a `Broadcast`."""
_FAMILIES_PER_TRANSACTION = 100
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 600
_logger = logging.getLogger("trioflow")


class Broadcast(msgspec.Struct):
    """Kept for a broadcast with an idempotency key, so that a repeat reaches nobody new."""

    at_ms: int
    name: str
    roots: list[str]


class Pruned(NamedTuple):
    instances: int
    files: int


async def prune(store: Store, files: Files, ended_before_ms: int) -> Pruned:
    """Delete the root instances that ended before then, with their children, events and files."""
    instances = 0
    with store_needed():
        # Small transactions let running instances commit in between.
        while roots := await store.prune(ended_before_ms, _FAMILIES_PER_TRANSACTION):
            instances += len(roots)
        for key, record in (await store.records(BROADCASTS)).items():
            try:
                if msgspec.json.decode(record, type=Broadcast).at_ms < ended_before_ms:
                    await store.delete_record(BROADCASTS, key)
            except (msgspec.DecodeError, UnicodeError):
                _logger.error("The record of the broadcast %r is damaged, and is kept.", key)
        for hook in await store.backlogs():
            await store.remove_given_up(hook, ended_before_ms)
    return Pruned(instances, await files.sweep(everything=True))


async def prune_for_ever(store: Store, files: Files, retention_seconds: float) -> None:
    now_ms = WallClock().now_ms
    while True:
        try:
            pruned = await prune(store, files, now_ms() - round(retention_seconds * 1000))
            if any(pruned):
                _logger.info("Pruned %d instances and %d files.", *pruned)
        except Unavailable as error:
            _logger.warning("Pruning has to wait: %s", error)
        except msgspec.DecodeError:
            _logger.exception("Pruning stopped at a damaged record.")
        await trio.sleep(min(max(retention_seconds / 10, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))
