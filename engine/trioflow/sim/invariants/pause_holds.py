"""Nothing new starts in a paused instance or in its descendants."""

from trioflow.core.facts.instances import ChildCreated
from trioflow.core.facts.work import JobAdded
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.story import on


class PauseHolds(Invariant):
    @on(JobAdded, ChildCreated)
    def check(self, fact: JobAdded | ChildCreated) -> None:
        instances = self.story.family.instances
        instance = holder = instances[fact.instance]
        while holder.paused_by is None:
            if holder.parent is None:
                return
            holder = instances[holder.parent.instance]
        run = fact.job.run if isinstance(fact, JobAdded) else fact.parent.run
        self.broken(f"Work of {self.story.label(instance, run)} started during a pause.")
