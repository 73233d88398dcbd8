"""When an instance ends, so do its tasks, timers and subscriptions, and the calls that it had under way."""

from trioflow.core.state.facts.instances import Ended
from trioflow.sim.harness.trace import Committed, Settled, Trace, on
from trioflow.sim.invariants.base import Invariant


class NothingOutlives(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._listed_tasks: set[str] = set()

    @on(Ended)
    def check_state(self, ended: Ended) -> None:
        family = self.trace.family
        for noun, things in (
            ("task", family.tasks.values()),
            ("job", family.jobs.values()),
            ("timer", family.timers.values()),
            ("subscription", family.subscriptions.values()),
        ):
            if any(thing.instance == ended.instance for thing in things):
                self.broken(f"An instance ended and left a {noun} behind.")

    @on(Committed)
    def check_task_list(self, committed: Committed) -> None:
        if (changes := committed.write.indexes) is not None:
            self._listed_tasks.update(row.confirm_id for row in changes.opened_tasks)
            self._listed_tasks.difference_update(changes.closed_tasks)
        if self._listed_tasks != self.trace.family.tasks.keys():
            self.broken("The store's list of open tasks differs from the instance's own.")

    @on(Settled)
    def check_runtime(self, _: Settled) -> None:
        for work in self.trace.calls_under_way:
            self.broken(f"A call of {work.node.id} is still under way after its instance has ended.")
        if self.trace.root in self.world.machine.engine.host.actors:
            self.broken("An instance that has ended is still in the engine's memory.")
