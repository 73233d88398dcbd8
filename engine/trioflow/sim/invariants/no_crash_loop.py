"""Work that kills the process goes to a person after a few crashes."""

from trioflow.core.facts.work import TaskOpened
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.story import Called, on

_MAX_KILLS = 5
"""Three, and two more to narrow down a shared trial."""


class NoCrashLoop(Invariant):
    @on(Called)
    def check(self, called: Called) -> None:
        if self.world.outside.poison.kills(self.story.root, called.work.job) >= _MAX_KILLS:
            self.broken(f"{called.work.node.id} has killed the process {_MAX_KILLS} times, and runs again.")

    @on(TaskOpened)
    def cure(self, opened: TaskOpened) -> None:
        self.world.outside.poison.cure(self.story.root, opened.task.run)
