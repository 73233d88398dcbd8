"""One task that reads many sockets, so that a token need not wake the task of its own call.

That task sits under two dozen coroutines of the HTTP library. Waking it, and having trio watch its socket
again afterwards, costs several times as much as reading the token.
"""

from collections.abc import Callable
from selectors import EVENT_READ, DefaultSelector
from typing import NoReturn

import outcome
import trio
from trio.lowlevel import Abort, current_task, reschedule, wait_readable, wait_task_rescheduled


class Poller:
    def __init__(self) -> None:
        self._selector = DefaultSelector()
        self._scope = trio.CancelScope()
        self._is_reading = False
        self._cancelled: dict[int, Callable[[], NoReturn]] = {}
        trio.lowlevel.spawn_system_task(self._run)

    async def read_until(self, descriptor: int, read: Callable[[], bool]) -> None:
        """Call `read` whenever the socket is readable, until it returns True or raises."""

        def abort(raise_cancel: Callable[[], NoReturn]) -> Abort:
            if self._is_reading:
                # A `read` has cancelled a call. Waking it here and for its socket too would crash trio.
                self._cancelled[descriptor] = raise_cancel
                return Abort.FAILED
            self._selector.unregister(descriptor)
            return Abort.SUCCEEDED

        if self._scope.cancel_called:
            raise trio.ClosedResourceError
        self._selector.register(descriptor, EVENT_READ, (read, current_task()))
        await wait_task_rescheduled(abort)

    def close(self) -> None:
        if self._scope.cancel_called:
            return
        self._scope.cancel()
        for key in list(self._selector.get_map().values()):
            self._wake(key.fd, outcome.Error(trio.ClosedResourceError()))

    async def _run(self) -> None:
        with self._selector as selector, self._scope:
            while True:
                await wait_readable(selector.fileno())
                self._is_reading = True
                for key, _ in selector.select(0):
                    try:
                        if key.data[0]():
                            self._wake(key.fd, outcome.Value(None))
                    except Exception as error:
                        self._wake(key.fd, outcome.Error(error))
                self._is_reading = False
                while self._cancelled:
                    descriptor, raise_cancel = self._cancelled.popitem()
                    if descriptor in selector.get_map():
                        self._wake(descriptor, outcome.capture(raise_cancel))

    def _wake(self, descriptor: int, result: outcome.Outcome[None]) -> None:
        reschedule(self._selector.unregister(descriptor).data[1], result)
