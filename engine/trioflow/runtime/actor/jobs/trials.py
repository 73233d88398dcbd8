"""Running in turn the jobs that are suspected of crashing the process, by `core.work.interruptions`."""

import math
from collections.abc import Callable, Mapping

import trio

from trioflow.core.commands import ChangeTrial, TrialStage
from trioflow.core.state.jobs import Job
from trioflow.core.work.interruptions import STEADY_SOURCE_MS
from trioflow.errors import Refused, Unavailable
from trioflow.runtime.actor.jobs.owner import Owner
from trioflow.runtime.actor.mailbox import Envelope
from trioflow.runtime.process.wakers import Future

MAX_ROUNDS = 16
"""More suspects than this share their trials, and a crash narrows them down to those of one trial."""
_RETRY_SECONDS = 0.5
_RECOVERY_SECONDS = 30
_RECOVERY_POLL_SECONDS = 0.05


class _Suspect:
    def __init__(self, actor: Owner, job: Job, owns: Callable[[str], bool]) -> None:
        self._owns = owns
        assert job.interruptions is not None
        self.actor, self.job_id, self.past = actor, job.id, job.interruptions
        self.can_end = job.kind != "source"
        self.may_begin = trio.Event()
        self.has_ended = False

    async def commit(self, stage: TrialStage) -> None:
        actor = self.actor
        # A job that blocked the loop may have cost this node its lease, which `owns` finds out.
        while self._owns(actor.root) and not self.has_ended:
            reply = Future()
            actor.post(Envelope(ChangeTrial(self.job_id, stage), reply))
            try:
                await reply.result()
                return
            except (Refused, Unavailable):
                await trio.sleep(_RETRY_SECONDS)


class Trials:
    def __init__(self, actors: Mapping[str, Owner], owns: Callable[[str], bool]) -> None:
        self._owns = owns
        self._actors = actors
        self._restarted: dict[tuple[Owner, int], float] = {}
        """When each job began that only one crash has interrupted, oldest first."""
        self._suspects: dict[tuple[Owner, int], _Suspect] = {}
        self._waiting: dict[_Suspect, None] = {}
        self._nursery: trio.Nursery | None = None
        self._idle = trio.lowlevel.ParkingLot()

    def watch(self, actor: Owner, job: Job) -> None:
        if job.interruptions is not None and job.interruptions.count and job.interruptions.stage == "running":
            self._restarted[actor, job.id] = trio.current_time()
            if job.kind == "source" and self._nursery is not None:
                self._nursery.start_soon(self._clear_when_steady, actor, job)

    async def _clear_when_steady(self, actor: Owner, source: Job) -> None:
        await trio.sleep(STEADY_SOURCE_MS / 1000)
        if (actor, source.id) in self._restarted:
            actor.post(Envelope(ChangeTrial(source.id, "cleared")))
            self.forget(actor, source)

    async def wait_for_turn(self, actor: Owner, job: Job) -> None:
        suspect = self._suspects[actor, job.id] = _Suspect(actor, job, self._owns)
        self._waiting[suspect] = None
        self._idle.unpark()
        await suspect.may_begin.wait()

    def forget(self, actor: Owner, job: Job) -> None:
        """Call this once the job's end is committed, or it would share the blame for the next crash."""
        if self._restarted.pop((actor, job.id), None) is not None:
            self._idle.unpark()
        elif (suspect := self._suspects.pop((actor, job.id), None)) is not None:
            suspect.has_ended = True
            self._waiting.pop(suspect, None)
            self._idle.unpark()

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._run_trials()

    async def _run_trials(self) -> None:
        count = size = 0
        while True:
            while not self._waiting:
                count = 0
                await self._idle.park()
            await self._wait_for_restarted()
            if not self._waiting:
                continue
            most = max(each.past.count for each in self._waiting)
            likeliest = [each for each in self._waiting if each.past.count == most]
            size = max(size if most == count else 1, math.ceil(len(likeliest) / MAX_ROUNDS))
            count = most
            await self._run_trial(likeliest[:size])

    async def _wait_for_restarted(self) -> None:
        """The culprit may be one crash behind the suspects, and must not strike during another's trial."""
        trial_seconds = max(each.past.trial_ms for each in self._waiting) / 1000
        loading = [actor for actor in self._actors.values() if actor.is_recovering]
        with trio.move_on_after(_RECOVERY_SECONDS):
            while any(actor.is_recovering for actor in loading):
                await trio.sleep(_RECOVERY_POLL_SECONDS)
        if self._restarted:
            with trio.move_on_at(next(reversed(self._restarted.values())) + trial_seconds):
                while self._restarted:
                    await self._idle.park()

    def _count_jobs(self) -> int:
        return sum(len(actor.decision.family.jobs) for actor in self._actors.values() if actor.is_loaded)

    async def _run_trial(self, tried: list[_Suspect]) -> None:
        for suspect in tried:
            del self._waiting[suspect]
        await _commit_all(tried, "alone" if len(tried) == 1 else "shared")
        for suspect in tried:
            suspect.may_begin.set()

        def running() -> int:
            return sum(not each.has_ended for each in tried)

        with trio.move_on_after(max(each.past.trial_ms for each in tried) / 1000):
            while running():
                await self._idle.park()
        # With no other job in the process, there is nobody else to blame, however late a crash comes.
        while 0 < running() == self._count_jobs() and all(each.can_end or each.has_ended for each in tried):
            with trio.move_on_after(_RETRY_SECONDS):
                await self._idle.park()
        await _commit_all(tried, "cleared")


async def _commit_all(suspects: list[_Suspect], stage: TrialStage) -> None:
    async with trio.open_nursery() as nursery:
        for suspect in suspects:
            nursery.start_soon(suspect.commit, stage)
