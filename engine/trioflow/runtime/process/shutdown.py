"""Recording a clean shutdown in the log of each family that it interrupts, so that it counts as no crash."""

import logging
from collections.abc import Mapping, Sequence

import trio

from trioflow.core.state.facts.instances import StopExpected
from trioflow.core.state.log import encode_facts
from trioflow.store.interface import Store, StoreError, Write

_PATIENCE_SECONDS = 5
_FAMILIES_PER_COMMIT = 256
_logger = logging.getLogger("trioflow")


async def record_shutdown(store: Store, stopped: Mapping[str, tuple[int, ...]]) -> None:
    """`stopped` has each family's jobs that had not begun. The actors must have gone."""
    roots = list(stopped)
    with trio.move_on_after(_PATIENCE_SECONDS, shield=True):
        try:
            for start in range(0, len(roots), _FAMILIES_PER_COMMIT):
                left_out = await _append(store, roots[start : start + _FAMILIES_PER_COMMIT], stopped)
                # A commit that an actor left under way may have taken the entry's number.
                await _append(store, left_out, stopped)
            return
        except* StoreError:
            pass
    _logger.warning("The store did not take note of this shutdown, so some work will count it as a crash.")


async def _append(
    store: Store, roots: Sequence[str], stopped: Mapping[str, tuple[int, ...]]
) -> Sequence[str]:
    writes = []

    async def prepare(root: str) -> None:
        if (stored := await store.load(root)) is not None:
            fact = StopExpected(0, stopped[root])
            writes.append(Write(root, stored.number + 1, stored.last_seq, encode_facts([fact]), b""))

    async with trio.open_nursery() as nursery:
        for root in roots:
            nursery.start_soon(prepare, root)
    return await store.commit(writes) if writes else ()
