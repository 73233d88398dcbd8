"""A task that runs at an interval, and at once on a hint. The interval makes up for hints that are lost."""

import logging
from collections.abc import Awaitable, Callable

import trio

from trioflow.errors import Unavailable
from trioflow.store.interface import StoreError

_RETRY_SECONDS = 0.5
_logger = logging.getLogger("trioflow")


class Periodic:
    def __init__(self, name: str, work: Callable[[], Awaitable[object]], interval_seconds: float) -> None:
        self._name = name
        self._work = work
        self._interval_seconds = interval_seconds
        self._hinted = trio.Event()

    def hint(self) -> None:
        """A hint that comes during the work has it done once more."""
        self._hinted.set()

    async def run(self) -> None:
        is_failing = False
        while True:
            self._hinted = trio.Event()
            try:
                await self._work()
            except (StoreError, Unavailable) as error:
                if not is_failing:
                    _logger.warning("%s has to wait: %s", self._name, error)
                is_failing = True
                await trio.sleep(min(_RETRY_SECONDS, self._interval_seconds))
                continue
            is_failing = False
            with trio.move_on_after(self._interval_seconds):
                await self._hinted.wait()
