"""Deleting what ended long ago. An instance that has not ended is never touched, however old it is."""

import logging
from typing import NamedTuple

import msgspec
import trio

from trioflow.errors import Unavailable
from trioflow.runtime.process.wall_clock import WallClock
from trioflow.runtime.services.files import Files
from trioflow.runtime.services.lookup import store_needed
from trioflow.store.interface import Store

BROADCASTS = "broadcast"
"""The kind of record under which the store keeps a `Broadcast`."""
BATCHES, BATCH_PLANS, BATCH_CANCELLATIONS = "batch", "batch_plan", "batch_cancelled"
"""The kinds of a batch's records. Only an unfinished batch has a plan."""
_FAMILIES_PER_TRANSACTION = 100
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 600
_logger = logging.getLogger("trioflow")


class Broadcast(msgspec.Struct):
    """Kept for a broadcast with an idempotency key, so that a repeat reaches nobody new."""

    at_ms: int
    name: str
    roots: list[str]


class _BatchStart(msgspec.Struct, rename="camel"):
    started_at: int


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
        await _prune_batches(store, ended_before_ms)
        for hook in await store.backlogs():
            await store.remove_given_up(hook, ended_before_ms)
    return Pruned(instances, await files.sweep(everything=True))


def outcomes_of(batch_id: str) -> str:
    return f"batch_outcome:{batch_id}"


async def batch_starts(store: Store) -> list[tuple[int, str]]:
    """Each batch's time and id, newest first."""
    starts = []
    for batch_id, record in (await store.records(BATCHES)).items():
        try:
            starts.append((msgspec.json.decode(record, type=_BatchStart).started_at, batch_id))
        except (msgspec.DecodeError, UnicodeError):
            _logger.error("The record of the batch %s is damaged, and is left out.", batch_id)
    return sorted(starts, reverse=True)


async def _prune_batches(store: Store, started_before_ms: int) -> None:
    old = {batch_id for at_ms, batch_id in await batch_starts(store) if at_ms < started_before_ms}
    for batch_id in sorted(old.difference(await store.record_keys(BATCH_PLANS))):
        for key in await store.record_keys(outcomes_of(batch_id)):
            await store.delete_record(outcomes_of(batch_id), key)
        # The batch's own record goes last, so that the next pruning finishes one that is interrupted.
        for kind in (BATCH_CANCELLATIONS, BATCHES):
            await store.delete_record(kind, batch_id)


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
