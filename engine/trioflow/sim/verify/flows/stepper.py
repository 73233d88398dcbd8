"""Taking the steps of a story on the pure core."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from trioflow.core.commands import Report, Start, Tick
from trioflow.core.create import create_root
from trioflow.core.decide import decide
from trioflow.core.decision import CoreServices, Provided
from trioflow.core.flow.settle import settle
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.family import Family
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.definition.graph import Program
from trioflow.errors import Refused
from trioflow.runtime.opening import DEFAULT_PUBLIC_URL, Project
from trioflow.sim.properties import Entry, Monitor, Properties
from trioflow.sim.values.tracing import STARTER
from trioflow.sim.verify.flows.chats import after, can_be_followed
from trioflow.sim.verify.flows.second_effects import Earlier
from trioflow.sim.verify.flows.steps import NotOnOffer, Step, command_for, jobs_reading_keys, unchecked_in
from trioflow.sim.verify.flows.watcher import Fault, WatchedDecision, after_unchecked
from trioflow.sim.verify.merging import FIRST_ID, START_MS
from trioflow.variables import KEY_BYTES, Vault

STARTING_USER = Caller(STARTER, ADMIN.roles)


class Saved(Struct, frozen=True, gc=False):
    snapshot: bytes
    now_ms: int
    entries: tuple[Entry, ...]
    earlier_messages: list[Any]
    earlier_effects: Earlier


class Stepper:
    def __init__(self, project: Project, program: Program) -> None:
        self.program, self._skills = program, project.skills
        self.properties = Properties(program)
        # With no randomness, equal passwords are stored alike, and so their states can be merged.
        vault = Vault(
            [bytes(KEY_BYTES)], public_url=DEFAULT_PUBLIC_URL, now_ms=lambda: START_MS, random_bytes=bytes
        )
        self._services = CoreServices(vault, project.skills, project.settings.limits)

    def start(self, variables: dict[str, Any], previous: WatchedDecision | None = None) -> WatchedDecision:
        """With `previous`, as the next turn of that one's chat."""
        request = Start(STARTING_USER, "case", self.program.root.flow.id, self.program.version, variables)
        request.chat_id = None if self.program.root.flow.chat is None else request.instance_id
        created = create_root(self.program, request, self._services, Provided(), START_MS, after(previous))
        created.drain()
        created.family.last_id = FIRST_ID
        decision = self._decision(created.family, START_MS, (), created.earlier_messages)
        decision.monitor.instance_began(decision, decision.family.root)
        decision.reached.add((request.flow_id, self.program.root.start.id))
        decision.monitor.activity_started(RunContext.at(decision, 0, next(iter(decision.family.root.runs))))
        decision.agenda[0] = None
        settle(decision)
        self._go_on(decision)
        return decision

    def take(self, decision: WatchedDecision, step: Step) -> None:
        """A step that is refused raises `Refused`, and changes nothing."""
        command = command_for(step, decision)
        monitor = Monitor(self.properties, decision.monitor.entries)
        decision.watch(monitor, self._skills, command, decision.second_effects.earlier)
        for job in jobs_reading_keys(step, decision, command, self._skills):
            decide(decision, Report(job.id, read_key=True), decision.now_ms)
        try:
            decide(decision, command, decision.now_ms + step.after_ms)
        except Refused as refusal:
            if not decision.note_refusal(step.name, refusal):
                raise
        self._go_on(decision)

    def _go_on(self, decision: WatchedDecision) -> None:
        """What is already due happens before anything else can."""
        while (due_ms := decision.family.wake_at_ms()) is not None and due_ms <= decision.now_ms:
            if decision.family.root.ended_at_ms is not None:
                break
            decide(decision, Tick(), decision.now_ms)
        decision.drain()

    def faults_along(self, story: Sequence[Step]) -> tuple[list[Step], list[Fault]]:
        """The steps of a story that can be taken, and what the last of them finds."""
        decision, taken = self.start(story[0].value), [story[0]]
        faults = decision.faults
        for step in story[1:]:
            if step.do == "start":
                if can_be_followed(decision):
                    with suppress(Refused):
                        decision = self.start(step.value, decision)
                        taken.append(step)
                        faults = decision.faults
                continue
            due_ms = decision.family.wake_at_ms()
            if step.do == "wait":
                is_on_time = due_ms == decision.now_ms + step.after_ms
            else:
                is_on_time = due_ms is None or decision.now_ms + step.after_ms < due_ms
            if is_on_time and decision.family.root.ended_at_ms is None:
                try:
                    self.take(decision, step)
                except (NotOnOffer, Refused):
                    continue
                taken.append(step)
                faults = decision.faults
        return taken, after_unchecked(faults, unchecked_in(taken))

    def routes_along(self, story: Sequence[Step]) -> Iterator[list[tuple[str, str, str]]]:
        """For each step, the flow, source and target of the routes that it leads the case along."""
        decision = None
        for step in story:
            if decision is None or step.do == "start":
                decision = self.start(step.value, decision)
            else:
                self.take(decision, step)
            yield sorted(route[:3] for route in decision.taken)

    def save(self, decision: WatchedDecision) -> Saved:
        return Saved(
            encode_snapshot(decision.family),
            decision.now_ms,
            decision.monitor.entries,
            decision.earlier_messages,
            decision.second_effects.earlier,
        )

    def restore(self, saved: Saved) -> WatchedDecision:
        return self._decision(
            replay(saved.snapshot), saved.now_ms, saved.entries, saved.earlier_messages, saved.earlier_effects
        )

    def _decision(
        self,
        family: Family,
        now_ms: int,
        entries: tuple[Entry, ...],
        earlier_messages: list[Any],
        earlier_effects: Earlier = (),
    ) -> WatchedDecision:
        decision = WatchedDecision(self.program, family, self._services, Provided(), 0)
        decision.now_ms, decision.earlier_messages = now_ms, earlier_messages
        decision.watch(Monitor(self.properties, entries), self._skills, None, earlier_effects)
        return decision
