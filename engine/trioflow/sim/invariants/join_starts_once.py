"""An activity starts once in each pass, however many branches lead to it, and a join waits for its quorum."""

from trioflow.core.facts.runs import Started
from trioflow.core.facts.work import TaskClosed
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.story import Story, on


class JoinStartsOnce(Invariant):
    def __init__(self, story: Story) -> None:
        super().__init__(story)
        self._forced: set[tuple[int, str]] = set()
        """The joins that a person told to start with what had arrived."""

    @on(TaskClosed)
    def note_forcing(self, closed: TaskClosed) -> None:
        family = self.story.family
        task = family.tasks[closed.confirm_id]
        if closed.by is not None and task.trip is not None and task.trip.reason == "join_unreachable":
            self._forced.add((task.instance, family.instances[task.instance].runs[task.run].activity))

    @on(Started)
    def check(self, started: Started) -> None:
        instance = self.story.family.instances[started.instance]
        graph = self.world.plan.program.graphs[instance.flow_id]
        node = graph.nodes[started.activity]
        if not started.arrivals:
            return
        join = node.definition.join
        if node.waits and join not in (None, "ARRIVING") and not started.arrivals[0].direct:
            needed = join if isinstance(join, int) else node.inputs.bit_count()
            if len(started.arrivals) < needed and (instance.key, node.id) not in self._forced:
                self.broken(f"{node.id} needs {needed} arrivals, and started with {len(started.arrivals)}.")
        if instance.by_activity.get(node.id) and not node.is_end and not node.bit & graph.repeating:
            for run in instance.runs_of(node.id):
                # Work that was cut short starts again when what cut it short is undone.
                if run.arrivals and run.lane == started.lane and run.status != "cancelled":
                    self.broken(f"{node.id} started again, although its earlier run still stands.")
