"""An actor's work under way: exactly the jobs that its committed state holds.

Each instance has a nursery for its jobs, and a child's lies inside its parent's. A task and a deadline
cost more than a short job does. So a worker goes on to its instance's next job, and long deadlines are set
by the pacemaker, which only an actor that stays for a heartbeat's interval has.
"""

import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from trioflow.activities.performer import failure_of
from trioflow.core.commands import FinishJob
from trioflow.core.results import timed_out
from trioflow.core.state import Job
from trioflow.core.viewing import heartbeat_of
from trioflow.events.encoding import encode_events
from trioflow.runtime.parking import Doorbell
from trioflow.runtime.requests import Envelope
from trioflow.runtime.running_job import RunningJob

if TYPE_CHECKING:
    from trioflow.runtime.actor import Actor


_JOBS_BETWEEN_YIELDS = 16
"""In memory, neither a job nor its commit need ever wait, and other instances must still get their turn."""


class Worker:
    __slots__ = ("_actor", "doorbell", "has_deadline", "is_free", "scope", "started_at_ms", "work")

    def __init__(self, actor: "Actor") -> None:
        self._actor = actor
        self.scope = trio.CancelScope()
        self.doorbell = Doorbell()
        self.work: RunningJob | None = None
        self.started_at_ms = 0
        self.has_deadline = False
        self.is_free = False

    async def run(self) -> None:
        actor, task = self._actor, trio.lowlevel.current_task()
        host, untouched, done = actor.host, task.context.copy(), 0
        with self.scope as scope:
            while (work := self.work) is not None and host.owns(actor.root):
                try:
                    result = FinishJob(work.job.id, await host.performer.perform(work))
                except (Exception, SystemExit) as error:
                    result = FinishJob(work.job.id, None, failure_of(error))
                if self.work is None:
                    return
                self.work = None
                if self.has_deadline:
                    actor.post(Envelope(result))
                    return
                self.is_free = True
                await actor.hand_in(Envelope(result))
                done += 1
                # The next job must not see the context variables that this one set.
                if task.context != untouched or not done % _JOBS_BETWEEN_YIELDS:
                    task.context = untouched.copy()
                    await trio.lowlevel.cancel_shielded_checkpoint()
                if self.is_free:
                    await self.doorbell.wait()
        if scope.cancelled_caught and (work := self.work) is not None:
            actor.post(Envelope(FinishJob(work.job.id, None, timed_out(work.job.timeout_ms))))

    def set_deadline(self, now_ms: int) -> None:
        if self.work is not None and not self.has_deadline:
            self.has_deadline = True
            self.scope.deadline = (
                trio.current_time() + (self.started_at_ms + self.work.job.timeout_ms - now_ms) / 1000
            )

    def dismiss(self) -> None:
        if self.work is None:
            self.is_free = False
            self.doorbell.ring()
        else:
            self.work = None
            self.scope.cancel()


class _ChildNursery:
    """It takes tasks from the moment it is made, although its own task has yet to open it."""

    def __init__(self) -> None:
        self._nursery: trio.Nursery | None = None
        self._early: list[Callable[[], Awaitable[None]]] = []
        self._doorbell = Doorbell()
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
                    await self._doorbell.wait()
            finally:
                # When the engine stops, the actor may finish one more turn. What that starts is never run.
                self._nursery = None

    def close(self) -> None:
        self._is_closed = True
        self._doorbell.ring()


class Crew:
    def __init__(self, actor: "Actor", nursery: trio.Nursery) -> None:
        self._actor = actor
        self._nursery = nursery
        self._children: dict[int, _ChildNursery] = {}
        self._pacemaker: trio.CancelScope | None = None
        self._is_watched = False
        self._is_dismissed = False
        self.jobs: dict[int, tuple[Job, Worker]] = {}
        """A job that has finished stays here until its result is committed."""

    def match(self) -> None:
        """Start what is missing, and cancel what is no longer wanted."""
        if self._is_dismissed:
            return  # A worker has finished a turn after the actor left. These jobs have already been started.
        family, running = self._actor.case.family, self.jobs
        free: dict[int, Worker] = {}
        for job_id in list(running):
            if job_id not in family.jobs:
                job, worker = running.pop(job_id)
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
        host = actor.host
        if worker is None:
            worker = Worker(actor)
            self._nursery_of(job.instance).start_soon(worker.run)
        else:
            worker.is_free = False
            worker.doorbell.ring()
        worker.work, worker.started_at_ms = RunningJob(actor, job), host.now_ms()
        self.jobs[job.id] = job, worker
        if job.timeout_ms <= 2 * host.heartbeat_ms:
            worker.set_deadline(worker.started_at_ms)
        if not self._is_watched:
            self._is_watched = True
            host.long_stays.watch(self)

    def _nursery_of(self, key: int) -> trio.Nursery | _ChildNursery:
        if (parent := self._actor.case.family.instances[key].parent) is None:
            return self._nursery
        if key not in self._children:
            self._children[key] = _ChildNursery()
            self._nursery_of(parent.instance).start_soon(self._children[key].run)
        return self._children[key]

    def start_pacemaker(self) -> None:
        self._pacemaker = trio.CancelScope()
        self._nursery.start_soon(self._keep_pace, self._pacemaker)

    async def _keep_pace(self, scope: trio.CancelScope) -> None:
        actor = self._actor
        host, interval_ms = actor.host, actor.host.heartbeat_ms
        due: dict[tuple[int, int], int] = {}
        with scope:
            while True:
                now_ms, earlier, due = host.now_ms(), due, {}
                for job, worker in self.jobs.values():
                    worker.set_deadline(now_ms)
                    run = job.instance, job.run
                    if run in due or not actor.is_loaded or job.id not in actor.case.family.jobs:
                        continue
                    beat = heartbeat_of(actor.case, job, now_ms)
                    due[run] = earlier.get(run, now_ms - beat.elapsed_ms + interval_ms)
                    if due[run] <= now_ms:
                        due[run] = now_ms + interval_ms
                        host.publish_heartbeat(actor.root, actor.feed, encode_events([beat]))
                await trio.sleep(min(min(due.values(), default=math.inf) - now_ms, interval_ms) / 1000)

    def dismiss(self) -> None:
        self._is_dismissed = True
        while self.jobs:
            self.jobs.popitem()[1][1].dismiss()
        for child in self._children.values():
            child.close()
        if self._pacemaker is not None:
            self._pacemaker.cancel()
        self._actor.host.long_stays.forget(self)
