"""Work that kills the process goes to a person after a few crashes."""

from trioflow.core.state.facts.work import TaskOpened
from trioflow.sim.harness.trace import Called, on
from trioflow.sim.invariants.base import Invariant

_MAX_KILLS = 5
"""Three, and two more to narrow down a shared trial."""


class NoCrashLoop(Invariant):
    @on(Called)
    def check(self, called: Called) -> None:
        if self.world.poison.kills(self.trace.root, called.work.job) >= _MAX_KILLS:
            self.broken(f"{called.work.node.id} has killed the process {_MAX_KILLS} times, and runs again.")

    @on(TaskOpened)
    def cure(self, opened: TaskOpened) -> None:
        self.world.poison.cure(self.trace.root, opened.task.run)
