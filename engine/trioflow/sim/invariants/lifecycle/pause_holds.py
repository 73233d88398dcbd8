"""Nothing new starts in a paused instance or in its descendants."""

from trioflow.core.state.facts.instances import ChildCreated
from trioflow.core.state.facts.work import JobAdded
from trioflow.sim.harness.trace import on
from trioflow.sim.invariants.base import Invariant


class PauseHolds(Invariant):
    @on(JobAdded, ChildCreated)
    def check(self, fact: JobAdded | ChildCreated) -> None:
        instances = self.trace.family.instances
        instance = holder = instances[fact.instance]
        while holder.paused_by is None:
            if holder.parent is None:
                return
            holder = instances[holder.parent.instance]
        run = fact.job.run if isinstance(fact, JobAdded) else fact.parent.run
        self.broken(f"Work of {self.trace.label(instance, run)} started during a pause.")
