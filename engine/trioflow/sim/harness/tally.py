"""What happened in any number of runs, counted."""

from collections import Counter
from dataclasses import dataclass, field, fields

from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.runs import Steered
from trioflow.definition.graph import Graph
from trioflow.events.contract import FlowRoute, FlowStep, GuardEscalation, HumanOperation
from trioflow.sim.harness.trace import GaveUp, Observer, Trace, on


@dataclass
class Tally:
    starts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By flow and activity."""
    routes: Counter[tuple[str, str | None, str]] = field(default_factory=Counter)
    """Those that the flow took by itself. A person can force any, which would hide a dead one."""
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    escalations: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By flow, activity and reason."""
    operations: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    given_up: Counter[str] = field(default_factory=Counter)
    examples: dict[tuple[str, str, str], tuple[int, str]] = field(default_factory=dict)
    """For each kind of escalation, the first seed that had it and its message."""

    @property
    def reasons(self) -> Counter[str]:
        reasons: Counter[str] = Counter()
        for (_, _, reason), count in self.escalations.items():
            reasons[reason] += count
        return reasons

    def reached(self, graph: Graph) -> set[str]:
        flow_id = graph.flow.id
        led_to = {target for flow, _, target in self.routes if flow == flow_id}
        led_to.update(target for node in graph.nodes.values() for target in node.config.special_targets)
        started = (node for node in graph.nodes.values() if self.starts[flow_id, node.id])
        return {node.id for node in started if node.kind == "START" or node.id in led_to}

    def add(self, later: "Tally") -> None:
        for each in fields(self):
            if isinstance(counts := getattr(self, each.name), Counter):
                counts.update(getattr(later, each.name))
        self.examples = later.examples | self.examples


class Counting(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._tally = trace.world.tally
        self._flows = trace.flows
        self._steered: set[tuple[str, str | None]] = set()
        self._begun: set[str] = set()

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

    @on(FlowStep)
    def count_step(self, event: FlowStep) -> None:
        if event.phase == "executing" and event.activity_inst_id not in self._begun:
            self._begun.add(event.activity_inst_id)
            self._tally.starts[self._flows[event.process_inst_id], event.activity_id] += 1
        elif event.phase == "failed":
            self._tally.failures[self._flows[event.process_inst_id], event.activity_id] += 1

    @on(GuardEscalation)
    def count_escalation(self, event: GuardEscalation) -> None:
        kind = (self._flows[event.process_inst_id], event.failed_activity_id, event.reason_code)
        self._tally.escalations[kind] += 1
        self._tally.examples.setdefault(kind, (self.world.seed, event.message))

    @on(HumanOperation)
    def count_operation(self, event: HumanOperation) -> None:
        is_answer = (event.confirm_id or "").startswith("intervene-")
        self._tally.operations[event.operation + " (escalation)" * is_answer] += 1

    @on(Ended)
    def count_outcome(self, ended: Ended) -> None:
        if not ended.instance:
            self._tally.outcomes[
                f"failed ({ended.reason_code})" if ended.status == "failed" else ended.status
            ] += 1

    @on(GaveUp)
    def count_giving_up(self, gave_up: GaveUp) -> None:
        self._tally.given_up[gave_up.why] += 1
