"""The time-outs of jobs, at almost no cost to one that ends soon.

A trio deadline costs more than a short job does. So a job's deadline is only noted when the job begins, and
a sweep each second hands trio the deadlines of those that are still running.
"""

import math

import trio

from trioflow.runtime.process.wakers import Waker

_SWEEP_SECONDS = 1


class Timeouts:
    def __init__(self) -> None:
        self._noted: dict[trio.CancelScope, float] = {}
        self._waker = Waker()
        self._clock = trio.lowlevel.current_clock()

    def start(self, scope: trio.CancelScope, timeout_ms: int) -> None:
        deadline = self._clock.current_time() + timeout_ms / 1000
        if timeout_ms <= 2_000 * _SWEEP_SECONDS:
            scope.deadline = deadline
        else:
            if not self._noted:
                self._waker.wake()
            self._noted[scope] = deadline

    def stop(self, scope: trio.CancelScope) -> None:
        if self._noted.pop(scope, None) is None:
            scope.deadline = math.inf

    async def run(self) -> None:
        while True:
            if not self._noted:
                await self._waker.wait()
            await trio.sleep(_SWEEP_SECONDS)
            for scope, deadline in self._noted.items():
                scope.deadline = deadline
            self._noted.clear()
