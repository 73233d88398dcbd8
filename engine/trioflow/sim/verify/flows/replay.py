"""Playing a story on the real engine: its actors, store and timers, with the story in place of the world."""

from collections.abc import Sequence
from typing import Any

import trio
import trio.testing

from trioflow.activities.work import Work
from trioflow.core.commands import Command, FinishJob, Operate, Signal
from trioflow.core.decision import CoreServices, Provided
from trioflow.core.state.log import facts_in, initial_family
from trioflow.definition.graph import Program
from trioflow.errors import Refused
from trioflow.runtime.engine import Engine
from trioflow.runtime.opening import Project, run_engine
from trioflow.sim.properties import Monitor, Properties
from trioflow.sim.verify.flows.chats import can_be_followed
from trioflow.sim.verify.flows.stepper import STARTING_USER
from trioflow.sim.verify.flows.steps import (
    NotOnOffer,
    Step,
    command_for,
    error_for,
    jobs_reading_keys,
    unchecked_in,
)
from trioflow.sim.verify.flows.watcher import Fault, WatchedDecision, after_unchecked
from trioflow.sim.virtual.machine import EPOCH_MS, virtual_seams


def replay_on_engine(project: Project, program: Program, story: Sequence[Step]) -> tuple[int, list[Fault]]:
    """How many of the steps the engine allowed, and the faults in its log."""
    return trio.run(_Replay(project, program).play, story, clock=trio.testing.MockClock())


class _Replay:
    """It takes the place of the engine's executor, and moves the wall clock by hand."""

    def __init__(self, project: Project, program: Program) -> None:
        self._project, self._program, self._properties = project, program, Properties(program)
        self._now_ms = EPOCH_MS
        self._waiting: dict[int, tuple[Work, trio.MemorySendChannel[Any]]] = {}
        self._entries_read = 0
        self._decision: WatchedDecision

    async def execute(self, work: Work) -> Any:
        sender, outcomes = trio.open_memory_channel[Any](1)
        self._waiting[work.job.id] = work, sender
        outcome = await outcomes.receive()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def play(self, story: Sequence[Step]) -> tuple[int, list[Fault]]:
        seams, count = virtual_seams(0, now_ms=lambda: self._now_ms, execute=self.execute), 0
        faults: list[Fault] = []
        async with run_engine(self._project, seams) as engine:
            try:
                started = await engine.start(self._program.root.flow.id, story[0].value, caller=STARTING_USER)
                await self._read_log(engine, started.id)
                count, faults, root = 1, self._decision.faults, started.id
                for step in story[1:]:
                    if step.do == "start":
                        root = await self._next_turn(engine, started.id, step)
                    else:
                        await self._take(engine, root, step)
                    count, faults = count + 1, faults + self._decision.faults
            except (NotOnOffer, Refused):
                pass
        return count, after_unchecked(faults, unchecked_in(story))

    async def _next_turn(self, engine: Engine, chat_id: str, step: Step) -> str:
        if not can_be_followed(self._decision):
            raise NotOnOffer
        turn = await engine.start(
            self._program.root.flow.id, step.value, chat_id=chat_id, caller=STARTING_USER
        )
        self._entries_read = 0
        await self._read_log(engine, turn.id)
        return turn.id

    async def _take(self, engine: Engine, root: str, step: Step) -> None:
        decision = self._decision
        command = command_for(step, decision)
        monitor = Monitor(self._properties, decision.monitor.entries)
        decision.watch(monitor, self._project.skills, command, decision.second_effects.earlier)
        for job in jobs_reading_keys(step, decision, command, self._project.skills):
            work, _ = self._waiting[job.id]
            work.hand_out_key()
            work.report_key_read()
        self._now_ms += step.after_ms
        try:
            await self._deliver(engine, step, command)
        except Refused as refusal:
            if not decision.note_refusal(step.name, refusal):
                raise
        await self._read_log(engine, root)

    async def _deliver(self, engine: Engine, step: Step, command: Command) -> None:
        if isinstance(command, FinishJob):
            job = self._decision.family.jobs[command.job]
            _, sender = self._waiting.pop(job.id)
            sender.send_nowait(error_for(step, job) if command.failure else command.output)
        elif isinstance(command, Operate | Signal):
            await engine.host.deliver(command, None)
        else:
            # The timer service sleeps on trio's clock, which stands still here.
            engine.host.timers.set(0)

    async def _read_log(self, engine: Engine, root: str) -> None:
        await trio.testing.wait_all_tasks_blocked()
        stored = await engine.store.load(root, whole_log=True)
        assert stored is not None
        facts = facts_in(stored.facts[self._entries_read :])
        if not self._entries_read:
            services = CoreServices(engine.vault, self._project.skills, self._project.settings.limits)
            self._decision = WatchedDecision(self._program, initial_family(facts), services, Provided(), 0)
            self._decision.watch(Monitor(self._properties), self._project.skills, None)
        self._entries_read = len(stored.facts)
        self._decision.read_entry(list(facts))
