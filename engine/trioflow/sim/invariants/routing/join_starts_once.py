"""An activity starts once in each pass, however many branches lead to it, and a join waits for its quorum."""

from trioflow.core.state.facts.routing import MovedBack, Started
from trioflow.core.state.facts.work import TaskClosed, TaskOpened
from trioflow.events.contract import FlowRoute
from trioflow.sim.harness.trace import Committed, Trace, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.invariants.passes import standing, surplus_run
from trioflow.sim.invariants.run_records import RunRecords


class JoinStartsOnce(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._moved: dict[str, None] = {}
        """The instances in which something has started since the last commit."""
        self._short: dict[int, tuple[str, str, int, int]] = {}
        """By run, the joins that have started since then with too few arrivals."""
        self._forced: set[tuple[str, str]] = set()
        """The joins that start whatever has arrived: by a person's word, a jump or a move back."""

    @on(Started)
    def note_start(self, started: Started) -> None:
        instance = self.trace.family.instances[started.instance]
        graph = self.world.plan.program.graphs[instance.flow_id]
        node = graph.nodes[started.activity]
        self._moved[instance.id] = None
        if (join := node.definition.join) not in (None, "ARRIVING", "EACH") and not node.is_end:
            history, inputs = self.trace.observer(RunRecords).of(instance.id), graph.select(node.inputs)
            count = sum(any(run["status"] != "live" for run in standing(history, each.id)) for each in inputs)
            if count < (needed := join if isinstance(join, int) else len(inputs)):
                self._short[started.run] = instance.id, node.id, needed, count

    @on(TaskOpened)
    def note_escalation(self, opened: TaskOpened) -> None:
        if opened.task.trip is not None and opened.task.trip.reason == "join_unreachable":
            self._short.pop(opened.task.run, None)

    @on(TaskClosed)
    def note_forcing(self, closed: TaskClosed) -> None:
        family = self.trace.family
        task = family.tasks[closed.confirm_id]
        if closed.by is not None and task.trip is not None and task.trip.reason == "join_unreachable":
            instance = family.instances[task.instance]
            self._forced.add((instance.id, self.trace.node(instance, task.run).id))

    @on(MovedBack)
    def note_move_back(self, moved: MovedBack) -> None:
        self._forced.add((self.trace.family.instances[moved.instance].id, moved.target))

    @on(FlowRoute)
    def note_jump(self, event: FlowRoute) -> None:
        if event.route_action == "SPECIAL_SEND":
            self._forced.update((event.process_inst_id, target) for target in event.to)

    @on(Committed)
    def check(self, _: Committed) -> None:
        trace, graphs = self.trace, self.world.plan.program.graphs
        for instance_id, join, needed, count in self._short.values():
            if (instance_id, join) not in self._forced:
                self.broken(f"{join} needs {needed} arrivals, and started with {count}.")
        for instance_id in self._moved:
            if problem := surplus_run(
                graphs[trace.flows[instance_id]], trace.observer(RunRecords).of(instance_id)
            ):
                self.broken(problem)
        self._short, self._moved = {}, {}
