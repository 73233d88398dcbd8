"""The observer that adds an instance's steps, routes and outcome to the world's tally."""

from typing import Literal

from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.runs import Steered
from trioflow.events.contract import FlowRoute, FlowStep, GuardEscalation, HumanOperation
from trioflow.sim.harness.tally import Trouble
from trioflow.sim.harness.trace import GaveUp, Observer, Trace, on


def outcome_of(ended: Ended) -> str:
    return f"failed ({ended.reason_code})" if ended.status == "failed" else ended.status


class Counting(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._tally = trace.world.tally
        self._flows = trace.flows
        self._steered: set[tuple[str, str | None]] = set()
        self._begun: set[str] = set()
        self._errors: dict[tuple[str, str | None], str] = {}
        """Of the activities that have just failed, until a route or the guard takes it."""

    @on(Steered)
    def note_steering(self, steered: Steered) -> None:
        instance = self.trace.family.instances[steered.instance]
        self._steered.add((instance.id, instance.runs[steered.run].activity))

    @on(FlowRoute)
    def count_route(self, event: FlowRoute) -> None:
        if self._steered and (event.process_inst_id, event.origin) in self._steered:
            self._steered.remove((event.process_inst_id, event.origin))
        elif event.route_action in ("FORWARD", "BACKWARD"):
            for target in event.to:
                self._tally.routes[self._flows[event.process_inst_id], event.origin, target] += 1
            if self._errors and (error := self._errors.pop((event.process_inst_id, event.origin), None)):
                self._meet("caught", event.process_inst_id, event.origin, ", ".join(event.to), error)

    @on(FlowStep)
    def count_step(self, event: FlowStep) -> None:
        if self._errors and event.phase in ("executing", "completed"):
            self._errors.pop((event.process_inst_id, event.activity_id), None)
        if event.phase == "executing" and event.activity_inst_id not in self._begun:
            self._begun.add(event.activity_inst_id)
            self._tally.starts[self._flows[event.process_inst_id], event.activity_id] += 1
        elif event.phase == "failed":
            self._errors[event.process_inst_id, event.activity_id] = event.error or "It failed."
            self._tally.failures[self._flows[event.process_inst_id], event.activity_id] += 1

    @on(GuardEscalation)
    def count_escalation(self, event: GuardEscalation) -> None:
        kind = (self._flows[event.process_inst_id], event.failed_activity_id, event.reason_code)
        self._tally.escalations[kind] += 1
        self._meet("escalation", event.process_inst_id, kind[1], event.reason_code, event.message)

    def _meet(
        self, sort: Literal["escalation", "caught"], instance: str, activity: str | None, kind: str, text: str
    ) -> None:
        trouble = Trouble(sort, self._flows[instance], activity, kind, Trouble.pattern(text))
        self._tally.meet(trouble, self.world.seed, text, is_undisturbed=not self.world.faults.struck)

    @on(HumanOperation)
    def count_operation(self, event: HumanOperation) -> None:
        is_answer = (event.confirm_id or "").startswith("intervene-")
        self._tally.operations[event.operation + " (escalation)" * is_answer] += 1

    @on(Ended)
    def count_outcome(self, ended: Ended) -> None:
        if not ended.instance:
            self._tally.outcomes[outcome_of(ended)] += 1

    @on(GaveUp)
    def count_giving_up(self, gave_up: GaveUp) -> None:
        self._tally.given_up[gave_up.why] += 1
