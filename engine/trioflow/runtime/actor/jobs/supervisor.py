"""An actor's work under way: exactly the jobs that its committed state holds.

The root's jobs and the heartbeat loop run in the actor's nursery. A child instance with jobs has a nursery of
its own, inside its parent's.
"""

import math
from collections.abc import Awaitable, Callable

import trio

from trioflow.core.state.jobs import Job
from trioflow.runtime.actor.jobs.dependencies import JobServices
from trioflow.runtime.actor.jobs.owner import Owner
from trioflow.runtime.actor.jobs.worker import Worker


class _ChildNursery:
    """A child instance's task, which starts the workers that are sent to it in a nursery of its own."""

    def __init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[Callable[[], Awaitable[None]]](math.inf)

    def start_soon(self, task: Callable[[], Awaitable[None]]) -> None:
        self._send.send_nowait(task)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            async for task in self._receive:
                nursery.start_soon(task)

    def close(self) -> None:
        self._send.close()


class JobSupervisor:
    def __init__(self, actor: Owner, services: JobServices, nursery: trio.Nursery) -> None:
        self._services = services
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
                    self._services.trials.forget(self._actor, job)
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
        if self._heartbeats is not None and running and not self._running():
            self._heartbeats.cancel()  # Only sources are left, and they may run for months.
            self._heartbeats, self._is_watched = None, False
        if self._children:
            for key in [key for key in self._children if key not in family.instances]:
                self._children.pop(key).close()

    def _start(self, job: Job, worker: Worker | None) -> None:
        actor = self._actor
        if worker is None:
            worker = Worker(actor, self._services)
            self._nursery_of(job.instance).start_soon(worker.run)
        self.jobs[job.id] = job, worker
        worker.assign(job)
        if job.interruptions is not None:
            self._services.trials.watch(actor, job)
        if not self._is_watched and job.kind != "source":
            self._is_watched = True
            self._services.heartbeats.watch(actor, self._start_heartbeats)

    def _nursery_of(self, key: int) -> trio.Nursery | _ChildNursery:
        if (parent := self._actor.decision.family.instances[key].parent) is None:
            return self._nursery
        if key not in self._children:
            self._children[key] = _ChildNursery()
            self._nursery_of(parent.instance).start_soon(self._children[key].run)
        return self._children[key]

    def _start_heartbeats(self) -> None:
        if self.jobs and not self._running():
            self._is_watched = False
            return
        self._heartbeats = trio.CancelScope()
        self._nursery.start_soon(self._services.heartbeats.loop, self._actor, self._running, self._heartbeats)

    def _running(self) -> list[Job]:
        """A source only waits, as any subscription does, and so has no heartbeat."""
        return [job for job, _ in self.jobs.values() if job.kind != "source"]

    def not_begun(self) -> tuple[int, ...]:
        """The jobs that still wait to begin, as for a thread, and so can have had no effect."""
        return tuple(
            job.id for job, worker in self.jobs.values() if worker.work and not worker.work.has_begun
        )

    def dismiss(self) -> None:
        self._is_dismissed = True
        while self.jobs:
            job, worker = self.jobs.popitem()[1]
            self._services.trials.forget(self._actor, job)
            worker.dismiss()
        for child in self._children.values():
            child.close()
        if self._heartbeats is not None:
            self._heartbeats.cancel()
        self._services.heartbeats.forget(self._actor)
