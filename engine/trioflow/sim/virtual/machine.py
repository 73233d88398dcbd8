"""An engine that can be killed at any moment, and that starts again on the same store."""

import math
from collections.abc import Callable
from random import Random
from typing import Any

import trio

from trioflow.runtime.engine import Engine
from trioflow.runtime.opening import Project, run_engine
from trioflow.runtime.seams import Seams
from trioflow.store.blobs import MemoryBlobs
from trioflow.store.memory import MemoryStore
from trioflow.variables import KEY_BYTES

EPOCH_MS = 1_800_000_000_000
"""What the engine's clock shows when a simulation begins."""


async def _in_place(call: Callable[[], Any]) -> Any:
    """A virtual clock would jump past a thread."""
    return call()


def virtual_seams(seed: int, start_ms: int = EPOCH_MS, **given: Any) -> Seams:
    dice, clock = Random(seed), trio.lowlevel.current_clock().current_time
    opened_at = clock()
    defaults: dict[str, Any] = {
        "store": MemoryStore(),
        "blobs": MemoryBlobs(),
        "keys": [dice.randbytes(KEY_BYTES)],
        "now_ms": lambda: start_ms + round((clock() - opened_at) * 1000),
        "random_bytes": dice.randbytes,
        "run_blocking": _in_place,
        "clock_check_seconds": math.inf,
        "sweeps_uploads": False,
        "records_shutdown": False,
    }
    return Seams(**defaults | given)


class Machine:
    engine: Engine
    """The latest one, which may be dead."""

    def __init__(self, project: Project, seams: Seams) -> None:
        self.project = project
        self.seams = seams
        self.is_up = False
        self._came_up = trio.Event()
        self._life = trio.CancelScope()
        self._down_seconds = 0.0

    async def run(self) -> None:
        while True:
            with trio.CancelScope() as self._life:
                async with run_engine(self.project, self.seams) as self.engine:
                    self.is_up = True
                    self._came_up.set()
                    await trio.sleep_forever()
            await trio.sleep(self._down_seconds)

    def kill(self, down_seconds: float = 0) -> None:
        if self.is_up:
            self.is_up, self._came_up, self._down_seconds = False, trio.Event(), down_seconds
            self._life.cancel()

    async def running(self) -> Engine:
        while not self.is_up:
            await self._came_up.wait()
        return self.engine
