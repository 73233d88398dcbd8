"""Simulated people. Each task gets one, who waits their turn, thinks for a while and answers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any

import trio

from trioflow.core.commands import Operation
from trioflow.core.people.tasks import INSTANCE_OPERATIONS
from trioflow.core.queries.views import EscalationView, TaskView
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.work import TaskClosed, TaskOpened
from trioflow.core.state.family import InstanceState
from trioflow.core.state.tasks import Task
from trioflow.definition.graph import Node
from trioflow.definition.kinds import actions_of
from trioflow.errors import InvalidInput, Refused
from trioflow.events.contract import HumanConfirm
from trioflow.sim.actors.clients import fill, give_up, may_have_expired, operate, retrying
from trioflow.sim.harness.trace import Observer, Trace, Unanswerable, on
from trioflow.sim.scenario.plan import UNWRITTEN
from trioflow.sim.scenario.recipes import ScenarioError

_THINKING_SECONDS = (0, 0, 0, 1, 1, 60, 3_600, 3 * 86_400)
_USUAL_ANSWERS = {"RESUME": 4, "INTERVENE_EXCEPTION": 3, "SEND": 3, "TERMINATE": 0.5}
_PATIENCE = 4
"""After this many escalations at one activity people only move on, and after twice as many they give up."""


def _pick(dice: Random, options: Sequence[Any], weights: Mapping[Any, float]) -> Any:
    shares = [weights.get(option, 0) for option in options]
    return dice.choices(options, shares if any(shares) else None)[0]


class People(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._open: dict[str, Person] = {}
        self._escalations: Counter[tuple[int, str]] = Counter()

    @on(TaskOpened)
    def attend(self, opened: TaskOpened) -> None:
        person = self._open[opened.task.confirm_id] = Person(self.trace, opened.task)
        if opened.task.trip is not None:
            self._escalations[opened.instance, person.label] += 1
            person.times_asked = self._escalations[opened.instance, person.label]
        self.world.nursery.start_soon(person.attend)

    @on(HumanConfirm)
    def read(self, event: HumanConfirm) -> None:
        if person := self._open.get(event.confirm_id):
            person.offered = [name for name in event.available_operations if name not in INSTANCE_OPERATIONS]
            person.return_targets = event.return_targets

    @on(TaskClosed)
    def leave(self, closed: TaskClosed) -> None:
        if person := self._open.pop(closed.confirm_id, None):
            person.thinking.cancel()


class Person:
    def __init__(self, trace: Trace, task: Task) -> None:
        self.trace, self.world, self.task = trace, trace.world, task
        self.instance: InstanceState = trace.family.instances[task.instance]
        self.node: Node = trace.node(self.instance, task.run)
        self.label = trace.label(self.instance, task.run)
        self.conduct = self.world.plan.activities.get((self.instance.flow_id, self.node.id), UNWRITTEN)
        role = task.assignees[0].removeprefix("role:")
        self.caller = Caller(role) if role == task.assignees[0] else Caller(f"one-of-{role}", (role,))
        self.thinking = trio.CancelScope()
        self.times_asked = 0
        self.offered = ["SEND"]
        self.return_targets: list[str] = []

    @property
    def _is_open(self) -> bool:
        return self.task.confirm_id in self.trace.family.tasks

    async def attend(self) -> None:
        trace, world, task = self.trace, self.world, self.task
        kind, fault_dice = world.faults.draw("task", f"{trace.number}.{self.label}")
        deadline = (self.node.timeout_ms or 0) / 1000
        is_own = task.trip is None and not task.part
        written = (self.conduct.delay if is_own else None) or world.plan.people_delay
        usual = [each for each in _THINKING_SECONDS if each < deadline] or _THINKING_SECONDS
        if kind == "slow_person":
            await trio.sleep(fault_dice.choice((deadline, deadline + 1, 7 * 86_400)))
        else:
            pool = world.pool(*[self.label] * is_own, *task.assignees)
            seconds = world.delay(trace.number, self.label if is_own else "people", written, usual)
            with self.thinking:
                async with trace.working(pool, task, seconds):
                    if not seconds:
                        await trio.lowlevel.checkpoint()
            if not self._is_open:
                return
        dice = world.dice(trace.number, self.label)
        if task.trip is not None:
            await self._resolve(dice)
        elif await self._answer(dice, kind, fault_dice) and kind == "recall":
            await trio.sleep(fault_dice.choice((0, 0, 1, 60)))
            await self._send(self._operation("WITHDRAW", recall=True), racing=False)

    def _operation(self, name: Any, **arguments: Any) -> Operation:
        return Operation(operation=name, confirm_id=self.task.confirm_id, **arguments)

    async def _send(self, operation: Operation, *, racing: bool = True) -> Refused | None:
        async def rival(dice: Random) -> None:
            if self.task.trip is not None:
                other = self._operation(dice.choice(("RESUME", "SEND")))
            else:
                other = await self._compose(dice.choice(self.offered), dice)
            await self._send(other, racing=False)

        trace, instance_id = self.trace, self.instance.id
        return await operate(
            trace, instance_id, operation, self.caller, site=self.label, rival=rival if racing else None
        )

    async def _answer(self, dice: Random, fault: str, fault_dice: Random) -> bool:
        """Whether the task was sent, and so might be recalled."""
        offered, name = self.offered, "SEND"
        weights = self.conduct.written.operations or self.world.plan.scenario.people.operations
        unusual = fault_dice if fault in ("going_back", "unusual_operation") else None
        if fault == "going_back" and "RETURN" in offered:
            name = "RETURN"
        elif fault == "unusual_operation" and len(offered) > 1:
            name = fault_dice.choice([each for each in offered if each != "SEND"])
        elif any(weights.get(each) for each in offered):  # type: ignore[call-overload]
            name = _pick(dice, offered, weights)
        if name != "SEND" and await self._send(await self._compose(name, unusual or dice)) is None:
            return False
        while True:
            began = trio.current_time()
            refusal = await self._send(await self._compose("SEND", dice))
            if not (isinstance(refusal, InvalidInput) and may_have_expired(began)):
                break
        if isinstance(refusal, InvalidInput) and self.conduct.written.data:
            self.world.stop(ScenarioError(f"The scenario's answer at {self.label} is refused: {refusal}"))
        elif refusal is not None and self._is_open:
            self.trace.tell(Unanswerable(self.task, [str(refusal)]))
        return refusal is None and "WITHDRAW" in offered

    async def _compose(self, name: str, dice: Random) -> Operation:
        operation = self._operation(name)
        if name in ("SEND", "SPECIAL_SEND"):
            await self._fill_in(operation, dice)
        if name == "SPECIAL_SEND":
            operation.target = dice.choice(self.node.config.special_targets)
        elif name == "RETURN":
            operation.target = dice.choice(self.return_targets)
        elif name == "DELEGATE_H2H":
            operation.to = "deputy"
        elif name == "DELEGATE_H2A":
            operation.instruction = "Decide as you see fit."
        return operation

    async def _fill_in(self, operation: Operation, dice: Random) -> None:
        config, conduct = self.node.config, self.conduct
        if actions := self.task.config.get("actions") or actions_of(self.node.definition):
            # The first action usually leads on, where there is more to see.
            operation.action = _pick(dice, [actions[0], *actions], {})
            if conduct.written.actions:
                operation.action = _pick(dice, actions, conduct.written.actions)
        if config.fields:
            given = conduct.data(dice, {}) if conduct.data else {}
            given |= self.world.invented.form(self.instance.flow_id, self.node, dice, given)
            operation.data = await fill(self.trace, config.fields, given, self.caller)

    async def _resolve(self, dice: Random) -> None:
        state = await retrying(self.trace, lambda engine: engine.instance(self.trace.root).state())
        tasks: list[TaskView] = [] if isinstance(state, Refused) else state.tasks
        view = next((each.escalation for each in tasks if each.confirm_id == self.task.confirm_id), None)
        if view is None:
            if self._is_open:
                self.trace.tell(Unanswerable(self.task, ["The instance's state does not list it."]))
            return
        if self.times_asked > 2 * _PATIENCE:
            why = f"{self.label} escalated {self.times_asked} times, whatever people answered."
            await give_up(self.trace, self.instance.id, why)
            return
        refusals = []
        for operation in self._answers(view, dice):
            if operation.operation == "SEND" and view.reason_code != "join_unreachable":
                await self._supply_output(operation, view, dice)
            if (refusal := await self._send(operation)) is None or not self._is_open:
                return
            refusals.append(f"{operation.operation}: {refusal}")
        self.trace.tell(Unanswerable(self.task, refusals))

    def _answers(self, view: EscalationView, dice: Random) -> Iterator[Operation]:
        """A few by the scenario's weights, and then each way of moving on."""
        weights = self.world.plan.scenario.people.escalations or _USUAL_ANSWERS
        # The default grant is the limit's own size, and ten thousand more steps would show nothing new.
        grant = dice.choice((1, 5, min(view.limit_size or 1, 50))) if view.limit_size is not None else None
        for _ in range(3 * (self.times_asked <= _PATIENCE)):
            operation = self._operation(name := _pick(dice, list(_USUAL_ANSWERS), weights))
            if name != "TERMINATE" and grant != view.limit_size:
                operation.grant = grant
            targets = view.send_targets if name == "SEND" else view.intervene_targets
            if name in ("SEND", "INTERVENE_EXCEPTION") and targets and dice.random() < 0.4:
                operation.target = dice.choice(targets)
            if name == "INTERVENE_EXCEPTION":
                operation.variables = self._corrections(dice)
            yield operation
        for target in (*dice.sample(view.send_targets, len(view.send_targets)), None):
            yield self._operation("SEND", target=target, grant=grant)
        yield self._operation("RESUME", grant=grant)
        for target in reversed(view.intervene_targets):
            yield self._operation("INTERVENE_EXCEPTION", target=target, grant=grant)

    def _corrections(self, dice: Random) -> dict[str, Any]:
        assert self.task.trip is not None
        plan, flow_id = self.world.plan, self.instance.flow_id
        declared = plan.program.graphs[flow_id].flow.variables
        plain = [name for name, each in declared.items() if each.type not in ("file", "password", "array")]
        names = self.task.trip.variables or dice.sample(plain, min(len(plain), 2))
        return {name: plan.shapes.variables[flow_id].key(name).invent(dice) for name in names}

    async def _supply_output(self, operation: Operation, view: EscalationView, dice: Random) -> None:
        run = self.instance.runs.get(self.task.run)
        if view.reason_code == "repeated_effect" and dice.random() < 0.5:
            return  # The earlier call's result then stands.
        if run is None or (run.produced and (view.reason_code != "no_route_matched" or operation.target)):
            return
        if self.node.definition.type == "HUMAN":
            await self._fill_in(operation, dice)
        else:
            shape = self.world.plan.shapes.outputs[self.instance.flow_id].key(self.node.id)
            operation.data = shape.invent(dice)
