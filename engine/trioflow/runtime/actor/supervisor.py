"""An actor's work under way: exactly the jobs that its committed state holds.

Each instance has a nursery for its jobs, and a child's lies inside its parent's. Heartbeats come from the
pacemaker, a task that only an actor which stays for a heartbeat's interval has.
"""

import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from trioflow.core.queries.views import heartbeat_of
from trioflow.core.state.jobs import Job
from trioflow.events.encoding import encode_events
from trioflow.runtime.actor.worker import Worker
from trioflow.runtime.wakers import Waker

if TYPE_CHECKING:
    from trioflow.runtime.actor.actor import Actor


class _ChildNursery:
    """It takes tasks from the moment it is made, although its own task has yet to open it."""

    def __init__(self) -> None:
        self._nursery: trio.Nursery | None = None
        self._early: list[Callable[[], Awaitable[None]]] = []
        self._waker = Waker()
        self._is_closed = False

    def start_soon(self, task: Callable[[], Awaitable[None]]) -> None:
        if self._nursery is None:
            self._early.append(task)
        else:
            self._nursery.start_soon(task)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            for task in self._early:
                nursery.start_soon(task)
            self._early.clear()
            self._nursery = nursery
            try:
                if not self._is_closed:
                    await self._waker.wait()
            finally:
                # When the engine stops, the actor may finish one more turn. What that starts is never run.
                self._nursery = None

    def close(self) -> None:
        self._is_closed = True
        self._waker.ring()


class JobSupervisor:
    def __init__(self, actor: "Actor", nursery: trio.Nursery) -> None:
        self._actor = actor
        self._nursery = nursery
        self._children: dict[int, _ChildNursery] = {}
        self._heartbeats: trio.CancelScope | None = None
        self._is_watched = False
        self._is_dismissed = False
        self.jobs: dict[int, tuple[Job, Worker]] = {}
        """A job that has finished stays here until its result is committed."""

    def match(self) -> None:
        """Start what is missing, and cancel what is no longer wanted."""
        if self._is_dismissed:
            return  # A worker has finished a turn after the actor left. These jobs have already been started.
        family, running = self._actor.decision.family, self.jobs
        free: dict[int, Worker] = {}
        for job_id in list(running):
            if job_id not in family.jobs:
                job, worker = running.pop(job_id)
                if job.interruptions is not None:
                    self._actor.host.trials.forget(self._actor, job)
                if worker.is_free and job.instance not in free:
                    free[job.instance] = worker
                else:
                    worker.dismiss()
        if len(running) < len(family.jobs):
            for job in family.jobs.values():
                if job.id not in running:
                    self._start(job, free.pop(job.instance, None))
        for worker in free.values():
            worker.dismiss()
        if self._children:
            for key in [key for key in self._children if key not in family.instances]:
                self._children.pop(key).close()

    def _start(self, job: Job, worker: Worker | None) -> None:
        actor = self._actor
        if worker is None:
            worker = Worker(actor)
            self._nursery_of(job.instance).start_soon(worker.run)
        self.jobs[job.id] = job, worker
        worker.assign(job)
        if job.interruptions is not None:
            actor.host.trials.watch(actor, job)
        if not self._is_watched:
            self._is_watched = True
            actor.host.heartbeat_scheduler.watch(self)

    def _nursery_of(self, key: int) -> trio.Nursery | _ChildNursery:
        if (parent := self._actor.decision.family.instances[key].parent) is None:
            return self._nursery
        if key not in self._children:
            self._children[key] = _ChildNursery()
            self._nursery_of(parent.instance).start_soon(self._children[key].run)
        return self._children[key]

    def start_heartbeats(self) -> None:
        self._heartbeats = trio.CancelScope()
        self._nursery.start_soon(self._heartbeat_loop, self._heartbeats)

    async def _heartbeat_loop(self, scope: trio.CancelScope) -> None:
        actor = self._actor
        host, interval_ms = actor.host, actor.host.heartbeat_ms
        due: dict[tuple[int, int], int] = {}
        with scope:
            while True:
                now_ms, earlier, due = host.now_ms(), due, {}
                for job, _ in self.jobs.values():
                    run = job.instance, job.run
                    if run in due or not actor.is_loaded or job.id not in actor.decision.family.jobs:
                        continue
                    beat = heartbeat_of(actor.decision, job, now_ms)
                    due_ms = earlier.get(run, now_ms - beat.elapsed_ms + interval_ms)
                    due[run] = min(due_ms, now_ms + interval_ms)  # The clock may have been set back.
                    if due[run] <= now_ms:
                        due[run] = now_ms + interval_ms
                        host.publish_heartbeat(actor.root, actor.feed, encode_events([beat]))
                await trio.sleep(min(min(due.values(), default=math.inf) - now_ms, interval_ms) / 1000)

    def not_begun(self) -> tuple[int, ...]:
        return tuple(
            job.id for job, worker in self.jobs.values() if worker.work and not worker.work.has_begun
        )

    def dismiss(self) -> None:
        self._is_dismissed = True
        while self.jobs:
            job, worker = self.jobs.popitem()[1]
            self._actor.host.trials.forget(self._actor, job)
            worker.dismiss()
        for child in self._children.values():
            child.close()
        if self._heartbeats is not None:
            self._heartbeats.cancel()
        self._actor.host.heartbeat_scheduler.forget(self)
