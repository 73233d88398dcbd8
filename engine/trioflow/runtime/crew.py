"""An actor's work under way: exactly the jobs that its committed state holds.

Each instance has a nursery for its jobs, and a child's lies inside its parent's.
"""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import trio

from trioflow.activities.performer import failure_of
from trioflow.core.case import Case
from trioflow.core.commands import FinishJob, Report
from trioflow.core.results import timed_out
from trioflow.core.state import Caller, Job
from trioflow.events.contract import ActivityEvent
from trioflow.runtime.requests import Envelope

if TYPE_CHECKING:
    from trioflow.runtime.actor import Actor

EVENTS_PER_REPORT = 1024
_EVENTS_PER_SLICE = 256
_SLICE_SECONDS = 0.002
_ENGINE = Caller("role:engine")
"""The owner of the files that skills write. No caller can have this name."""


class RunningJob:
    """This is the `Work` that activities see."""

    __slots__ = ("_actor", "_report", "_slice_ends", "_written", "instance_id", "job", "node", "scope")

    def __init__(self, actor: "Actor", case: Case, job: Job) -> None:
        instance = case.family.instances[job.instance]
        self.job = job
        self.node = case.graph(instance).nodes[instance.runs[job.run].activity]
        self.instance_id = instance.id
        self.scope = trio.CancelScope()
        self._actor = actor
        self._report: tuple[list[Envelope], Report] | None = None
        self._slice_ends = 0.0
        self._written: dict[str, str] = {}

    @property
    def case(self) -> Case:
        return self._actor.case

    async def run(self) -> None:
        actor, job = self._actor, self.job
        output, failure = None, None
        with self.scope as scope:
            if scope.cancel_called:
                return
            scope.deadline = trio.current_time() + job.timeout_ms / 1000
            try:
                output = await actor.host.performer.perform(self)
            except (Exception, SystemExit) as error:
                failure = failure_of(error)
        if scope.cancelled_caught:
            failure = timed_out(job.timeout_ms)
        if job.id in actor.crew.jobs:
            actor.post(Envelope(FinishJob(job.id, output, failure)))

    def _open_report(self) -> Report:
        """One that the actor has not yet taken from its mailbox."""
        actor = self._actor
        if self._report is None or self._report[0] is not actor.mailbox:
            self._report = actor.mailbox, Report(self.job.id)
            actor.post(Envelope(self._report[1]))
        return self._report[1]

    async def emit(self, event: ActivityEvent) -> None:
        events = self._open_report().events
        events.append(event)
        # Yielding to the scheduler at every token would cost more than all the rest of its way.
        if len(events) >= EVENTS_PER_REPORT:
            await self._actor.mailbox_emptied.park()
        elif not len(events) % _EVENTS_PER_SLICE or trio.current_time() >= self._slice_ends:
            await trio.lowlevel.checkpoint()
        else:
            return
        self._slice_ends = trio.current_time() + _SLICE_SECONDS

    async def note(self, fields: dict[str, Any]) -> None:
        self._open_report().history.update(fields)
        await trio.lowlevel.checkpoint()

    async def read_upload(self, key_or_link: str) -> bytes:
        return await self._actor.host.files.read(key_or_link)

    async def write_file(self, path: str, content: bytes) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            yield content

        files = self._actor.host.files
        files.check_size(len(content))
        key = (await files.upload(path, chunks(), _ENGINE))["key"]
        self._written[path] = self._open_report().files[path] = key

    def file(self, path: str) -> str | None:
        return self._written.get(path) or self.case.family.files.get(f"{self.instance_id}/{path}")

    def files(self) -> dict[str, str]:
        prefix, stored = self.instance_id + "/", self.case.family.files
        own = {name.removeprefix(prefix): key for name, key in stored.items() if name.startswith(prefix)}
        return own | self._written


class _ChildNursery:
    """It takes tasks from the moment it is made, although its own task has yet to open it."""

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self._nursery: trio.Nursery | None = None
        self._early: list[Any] = []

    def start_soon(self, task: Any) -> None:
        if self._nursery is None:
            self._early.append(task)
        else:
            self._nursery.start_soon(task)

    async def run(self) -> None:
        with self.scope:
            async with trio.open_nursery() as self._nursery:
                for task in self._early:
                    self._nursery.start_soon(task)
                self._early.clear()
                await trio.sleep_forever()


class Crew:
    def __init__(self, actor: "Actor", nursery: trio.Nursery) -> None:
        self._actor = actor
        self._nursery = nursery
        self._children: dict[int, _ChildNursery] = {}
        self.jobs: dict[int, RunningJob] = {}
        """A job that has finished stays here until its result is committed."""

    def match(self, case: Case) -> None:
        """Start what is missing, and cancel what is no longer wanted."""
        family, running = case.family, self.jobs
        for job_id in [job_id for job_id in running if job_id not in family.jobs]:
            running.pop(job_id).scope.cancel()
        for key in [key for key in self._children if key not in family.instances]:
            self._children.pop(key).scope.cancel()
        if len(running) < len(family.jobs):
            for job in family.jobs.values():
                if job.id not in running:
                    work = running[job.id] = RunningJob(self._actor, case, job)
                    self._nursery_of(case, job.instance).start_soon(work.run)
                    self._actor.host.heartbeats.watch(family.origin.root, job)

    def _nursery_of(self, case: Case, key: int) -> trio.Nursery | _ChildNursery:
        if (parent := case.family.instances[key].parent) is None:
            return self._nursery
        if key not in self._children:
            self._children[key] = _ChildNursery()
            self._nursery_of(case, parent.instance).start_soon(self._children[key].run)
        return self._children[key]

    def dismiss(self) -> None:
        for child in self._children.values():
            child.scope.cancel()
        while self.jobs:
            self.jobs.popitem()[1].scope.cancel()
