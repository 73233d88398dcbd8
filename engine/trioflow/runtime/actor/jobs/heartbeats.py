"""Heartbeats, which tell readers that a long job is still under way. They are not stored."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable

import trio

from trioflow.core.queries.views import heartbeat_of
from trioflow.core.state.jobs import Job
from trioflow.events.encoding import encode_events
from trioflow.runtime.actor.jobs.owner import Owner
from trioflow.runtime.process.wakers import Waker
from trioflow.runtime.services.publisher import Publisher


class HeartbeatScheduler:
    """Has an actor start its heartbeat loop once it has worked for an interval, which most never do."""

    def __init__(self, interval_seconds: float, publisher: Publisher, now_ms: Callable[[], int]) -> None:
        self._interval_seconds = interval_seconds
        self._publisher = publisher
        self._now_ms = now_ms
        self._due: OrderedDict[Owner, tuple[float, Callable[[], None]]] = OrderedDict()
        self._waker = Waker()

    def watch(self, actor: Owner, start_loop: Callable[[], None]) -> None:
        self._due[actor] = trio.current_time() + self._interval_seconds, start_loop
        self._waker.wake()

    def forget(self, actor: Owner) -> None:
        self._due.pop(actor, None)

    async def run(self) -> None:
        queue = self._due
        while True:
            while not queue:
                await self._waker.wait()
            await trio.sleep_until(next(iter(queue.values()))[0])
            now = trio.current_time()
            while queue and next(iter(queue.values()))[0] <= now:
                _, start_loop = queue.popitem(last=False)[1]
                start_loop()

    async def loop(self, actor: Owner, running: Callable[[], Iterable[Job]], scope: trio.CancelScope) -> None:
        """One heartbeat an interval for each run that has a job. This task is in the actor's nursery."""
        interval_ms = round(self._interval_seconds * 1000)
        due: dict[tuple[int, int], int] = {}
        with scope:
            while True:
                now_ms, earlier, due = self._now_ms(), due, {}
                for job in running():
                    run = job.instance, job.run
                    if run in due or not actor.is_loaded or job.id not in actor.decision.family.jobs:
                        continue
                    beat = heartbeat_of(actor.decision, job, now_ms)
                    due_ms = earlier.get(run, now_ms - beat.elapsed_ms + interval_ms)
                    due[run] = min(due_ms, now_ms + interval_ms)  # The clock may have been set back.
                    if due[run] <= now_ms:
                        due[run] = now_ms + interval_ms
                        self._publisher.publish_heartbeat(actor.root, actor.feed, encode_events([beat]))
                await trio.sleep(min(min(due.values(), default=math.inf) - now_ms, interval_ms) / 1000)
