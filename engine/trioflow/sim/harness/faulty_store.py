"""The simulation's store. It fails on request, and tells each trace what has really been written."""

from collections.abc import Sequence
from random import Random
from typing import Any

import trio

from trioflow.core.state.facts.instances import Created, SecretsKept
from trioflow.core.state.log import facts_in
from trioflow.events.contract import FlowStart
from trioflow.events.encoding import decode_events
from trioflow.sim.harness.trace import Committed, Interference, Trace, Traces
from trioflow.sim.harness.world import Violation, World
from trioflow.store.interface import StoreError, Write
from trioflow.store.memory import MemoryStore

DOWN_SECONDS = (0, 0, 1, 60, 3 * 86_400)
_SLOW_SECONDS = (0.01, 1, 1, 6)
_MAX_ENTRIES = 500_000
_ACTIVITY = b'"activityId":"'


class FaultyStore:
    def __init__(self, world: World, traces: Traces) -> None:
        self.real = MemoryStore()
        self._world, self._traces = world, traces

    def __getattr__(self, name: str) -> Any:
        world, method = self._world, getattr(self.real, name)

        async def read(*arguments: Any, **keywords: Any) -> Any:
            world.count_try()
            await trio.lowlevel.checkpoint_if_cancelled()
            # An engine that cannot read at all does not open, and starting it again would show nothing new.
            if not world.machine.is_up:
                return await method(*arguments, **keywords)
            kind, dice = world.faults.draw("read", name)
            if kind == "read_fails":
                raise StoreError("A simulated read failed.")
            value = await method(*arguments, **keywords)
            if kind == "read_slow":
                await trio.sleep(dice.choice(_SLOW_SECONDS))
            return value

        setattr(self, name, read)
        return read

    async def commit(self, writes: Sequence[Write]) -> Sequence[str]:
        world = self._world
        await trio.lowlevel.checkpoint_if_cancelled()
        trace = self._traces.by_root.get(writes[0].root)
        kind, dice = world.faults.draw("commit", _site(trace, writes[0]))
        if world.skills_were_missed:
            kind, world.has_skills, world.skills_were_missed = "crash_after_commit", True, False
            dice = Random(world.seed)
        elif kind == "crash_and_lose_skills":
            world.has_skills = False
        if kind == "commit_slow":
            await trio.sleep(dice.choice(_SLOW_SECONDS))
        if kind not in ("crash_before_commit", "commit_fails"):
            left_out = await self.real.commit(writes)
            for write in writes:
                if write.root not in left_out and world.stopped_by is None:
                    self._add_to_trace(write)
        if not kind:
            return left_out
        if kind.startswith("crash"):
            world.machine.kill(dice.choice(DOWN_SECONDS))
            await trio.sleep_forever()
        if kind in ("commit_fails", "commit_unknown"):
            raise StoreError("A simulated commit failed.")
        if kind == "clock_jumps":
            world.clock.jump()
        if kind in ("pause", "terminate") and trace is not None and not trace.ended.is_set():
            trace.tell(Interference(kind, dice))
        return left_out

    def _add_to_trace(self, write: Write) -> None:
        world = self._world
        world.tries_without_a_commit = 0
        world.digest.update(write.facts)
        world.digest.update(write.events)
        facts = facts_in([write.facts])
        trace = self._traces.by_root.get(write.root)
        try:
            trace = trace or self._begin_trace(next(facts))
            world.remark(trace.number, write.events)
            if write.number != trace.entries + 1:
                raise Violation("replay_equals_live", f"Entry {write.number} follows {trace.entries}.")
            if write.number > _MAX_ENTRIES:
                raise Violation("never_stuck", f"The instance has made {_MAX_ENTRIES:,} commits and goes on.")
            family, wanted = trace.family, self._traces.handlers
            # An entry's secrets come last, and observers need them to read the facts before.
            for fact in sorted(facts, key=lambda fact: type(fact) is not SecretsKept):
                if type(fact) in wanted:
                    trace.tell(fact)
                fact.apply(family, family.instances[fact.instance])
        except Violation as violation:
            world.stop(violation, trace.number if trace else None)
            return
        except (LookupError, ValueError) as error:
            world.stop(
                Violation("replay_equals_live", f"The log cannot be replayed: {error!r}"),
                trace.number if trace else None,
            )
            return
        trace.log += write.events
        trace.entries, trace.last_seq = write.number, write.last_seq
        for event in decode_events(write.events):
            if type(event) is FlowStart:
                trace.flows[event.process_inst_id] = event.flow_id
            if type(event) in wanted:
                trace.tell(event)
        actor = world.machine.engine.host.actors.get(write.root)
        trace.tell(Committed(write, actor.decision.family if actor is not None and actor.is_loaded else None))
        if family.root.ended_at_ms is not None:
            trace.ended.set()

    def _begin_trace(self, first: object) -> Trace:
        if not isinstance(first, Created):
            raise Violation("nothing_lost", "An instance goes on whose start was never stored.")
        trace = self._traces.started_by(first.origin.impersonator or first.origin.user)
        if trace.root:
            raise Violation("nothing_lost", "A start that was repeated with its key made a second instance.")
        trace.root, trace.family = first.origin.root, first.family()
        self._traces.by_root[trace.root] = trace
        return trace


def _site(trace: Trace | None, write: Write) -> str:
    """The instance, and the last activity that the entry speaks of."""
    if trace is None:
        return "start"
    if (at := write.events.rfind(_ACTIVITY)) < 0:
        return str(trace.number)
    at += len(_ACTIVITY)
    return f"{trace.number}.{write.events[at : write.events.index(34, at)].decode()}"
