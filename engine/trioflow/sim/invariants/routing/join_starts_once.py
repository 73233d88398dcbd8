"""An activity starts once in each pass, however many branches lead to it, and a join waits for its quorum."""

from collections import Counter

from trioflow.core.state.facts.routing import MovedBack, Started
from trioflow.core.state.family import InstanceState
from trioflow.definition.graph import Graph, Node
from trioflow.events.contract import FlowRoute, GuardEscalation, HumanOperation
from trioflow.sim.harness.trace import Committed, Trace, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.invariants.passes import surplus_run
from trioflow.sim.invariants.run_records import RunRecords

_Join = tuple[str, str]
"""An instance's id and an activity's."""


class JoinStartsOnce(Invariant):
    """A join that starts short of arrivals needs a permit, which is good for one start in its commit."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._moved: dict[str, None] = {}
        """The instances in which something has started since the last commit."""
        self._short: list[tuple[_Join, str]] = []
        """The joins that have started since then with too few arrivals, and what to say of each."""
        self._permits: Counter[_Join] = Counter()
        """Given since then: a SEND on the join's escalation, a move back to it, or its recall."""
        self._escalated: set[str] = set()
        """The `activityInstId` of each join's escalation."""

    @on(Started)
    def note_start(self, started: Started) -> None:
        instance = self.trace.family.instances[started.instance]
        graph = self.world.plan.program.graphs[instance.flow_id]
        node = graph.nodes[started.activity]
        self._moved[instance.id] = None
        is_match = node.opens_matches and instance.runs[started.basis[0]].activity == node.id
        if (join := node.definition.join) in (None, "ARRIVING", "EACH") or node.is_end or is_match:
            return
        needed = join if isinstance(join, int) else node.inputs.bit_count()
        if (count := _arrivals(graph, instance, node, started.basis)) < needed:
            problem = f"{node.id} needs {needed} arrivals, and started with {count}."
            self._short.append(((instance.id, node.id), problem))

    @on(GuardEscalation)
    def note_escalation(self, event: GuardEscalation) -> None:
        if event.reason_code == "join_unreachable":
            self._escalated.add(event.activity_inst_id)

    @on(HumanOperation)
    def note_forcing(self, event: HumanOperation) -> None:
        if event.operation == "SEND" and event.activity_inst_id in self._escalated:
            self._permits[event.process_inst_id, event.activity_id] += 1

    @on(FlowRoute)
    def note_recall(self, event: FlowRoute) -> None:
        if event.route_action == "WITHDRAWN":
            self._permits.update((event.process_inst_id, target) for target in event.to)

    @on(MovedBack)
    def note_move_back(self, moved: MovedBack) -> None:
        self._permits[self.trace.family.instances[moved.instance].id, moved.target] += 1

    @on(Committed)
    def check(self, _: Committed) -> None:
        trace, graphs = self.trace, self.world.plan.program.graphs
        for place, problem in self._short:
            self._permits[place] -= 1
            if self._permits[place] < 0:
                self.broken(problem)
        for instance_id in self._moved:
            history = trace.observer(RunRecords).of(instance_id)
            if surplus := surplus_run(graphs[trace.flows[instance_id]], history):
                self.broken(surplus)
        self._short, self._moved, self._permits = [], {}, Counter()


def _arrivals(graph: Graph, instance: InstanceState, join: Node, basis: tuple[int, ...]) -> int:
    """A jump is one arrival at a number, and at ALL fills each input that its branch could come by."""
    sources = [run for run in map(instance.runs.__getitem__, basis) if join.id in run.took]
    if join.quorum:
        return len(sources)
    filled = 0
    for run in sources:
        node = graph.nodes[run.activity]
        filled |= node.onward if run.jumped else node.bit
    return (filled & join.inputs).bit_count()
