"""Working through one webhook's part of the outbox. Each event has its own schedule of attempts."""

import logging
import random

import trio
from msgspec.structs import replace

from trioflow.runtime.host import Host
from trioflow.runtime.webhooks.receiver import Failure, Receiver
from trioflow.store.interface import OutboxRow, StoreError

REQUESTS_AT_ONCE = 16
ATTEMPTS = 80
"""With the pauses below, they span about three days."""
FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 3600
_THROTTLE_SECONDS = 1
_POLL_SECONDS = 1
_CLOCK_CHECK_SECONDS = 30
_SECONDS_BETWEEN_WARNINGS = 60
_logger = logging.getLogger("trioflow")


class Sender:
    def __init__(self, host: Host, receiver: Receiver) -> None:
        self._host = host
        self._receiver = receiver
        self._name = receiver.settings.key
        self._woken = trio.Event()
        self._under_way: list[str] = []
        """Until its outcome is stored, an event keeps its place among the requests."""
        self._taken: list[str] = []
        self._failed: list[OutboxRow] = []
        self._throttled_until = self._quiet_until = float("-inf")
        self._idle = trio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def until_idle(self) -> None:
        """Until no request is under way and no event is due."""
        self._idle = trio.Event()
        self.wake()
        await self._idle.wait()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as requests:
                while True:
                    self._woken = trio.Event()
                    try:
                        await self._store_outcomes()
                        seconds = await self._start_due(requests)
                    except StoreError as error:
                        self._warn(f"has to wait for the store: {error}")
                        await trio.sleep(_POLL_SECONDS)
                        continue
                    # On a shared store, nothing says when another node's events have passed to this one.
                    longest = _POLL_SECONDS if self._host.is_shared else _CLOCK_CHECK_SECONDS
                    with trio.move_on_after(min(seconds, longest)):
                        await self._woken.wait()
        finally:
            with trio.move_on_after(1, shield=True):
                await self._receiver.aclose()

    async def _store_outcomes(self) -> None:
        if taken := self._taken[:]:
            await self._host.store.remove_from_outbox(self._name, taken)
            del self._taken[: len(taken)]
            self._under_way = [each for each in self._under_way if each not in taken]
        while self._failed:
            await self._host.store.note_attempt(self._failed[0])
            self._under_way.remove(self._failed.pop(0).id)

    async def _start_due(self, requests: trio.Nursery) -> float:
        """Returns the seconds until more may be due."""
        if (seconds := self._throttled_until - trio.current_time()) > 0:
            return seconds
        seconds, idle = float("inf"), self._idle
        if room := REQUESTS_AT_ONCE - len(self._under_way):
            for row in await self._host.store.next_in_outbox(self._name, self._under_way, room):
                assert row.due_ms is not None
                if (wait_ms := row.due_ms - self._host.now_ms()) > 0:
                    seconds = wait_ms / 1000
                    break
                self._under_way.append(row.id)
                requests.start_soon(self._attempt, row)
        if not self._under_way:
            idle.set()
        return seconds

    async def _attempt(self, row: OutboxRow) -> None:
        try:
            failure = await self._receiver.post(row, self._host.now_ms())
        except Exception as error:
            # A damaged row, or a fault in the HTTP library, must not stop the engine.
            failure = Failure(f"the request could not be made ({type(error).__name__})")
        if failure is None:
            self._taken.append(row.id)
        else:
            self._failed.append(self._after(row, failure))
        self.wake()

    def _after(self, row: OutboxRow, failure: Failure) -> OutboxRow:
        if failure.is_general:
            self._throttled_until = trio.current_time() + _THROTTLE_SECONDS
        row = replace(row, attempts=row.attempts + 1, error=failure.reason, due_ms=None)
        if failure.is_final or row.attempts >= ATTEMPTS:
            message = "The webhook %s has given up on %s: %s. `trioflow webhooks --retry %s` sends it again."
            _logger.error(message, self._name, row.id, failure.reason, self._name)
            return row
        self._warn(f"did not take {row.id}, which will be sent again: {failure.reason}")
        pause = min(FIRST_PAUSE_SECONDS * 3 ** (row.attempts - 1), _LONGEST_PAUSE_SECONDS)
        pause = max(pause * random.uniform(0.9, 1.1), failure.retry_after_seconds)
        return replace(row, due_ms=self._host.now_ms() + round(pause * 1000))

    def _warn(self, problem: str) -> None:
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _SECONDS_BETWEEN_WARNINGS
            _logger.warning("The webhook %s %s", self._name, problem)
