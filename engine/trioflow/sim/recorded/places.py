"""Names for runs and waits that stay the same when a flow is changed, as their ids do not."""

from typing import NamedTuple

from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.instances import ChildCreated, Created
from trioflow.core.state.facts.routing import GroupLeft, Parked, Preempted, Started
from trioflow.core.state.jobs import Job, Timer
from trioflow.core.state.tasks import Task


class Place(NamedTuple):
    path: str
    """Of the instance: empty for the root, and `check[2]/` for the child of the third item of `check`."""
    flow_id: str
    activity: str

    def __str__(self) -> str:
        return self.path + self.activity


WaitName = tuple[str, str]
"""Where a run waits, and for what. Waits of one name are told apart by their order."""


class Places:
    """Give it every fact of a log, in order."""

    def __init__(self) -> None:
        self.instances: dict[int, Place] = {}
        self.runs: dict[int, Place] = {}

    def take(self, fact: Fact) -> None:
        match fact:
            case Created():
                self.instances[0] = Place("", fact.flow_id, "")
            case ChildCreated(parent=parent):
                self.instances[fact.key] = Place(f"{self.runs[parent.run]}[{parent.part}]/", fact.flow_id, "")
            case Started() | Parked() | Preempted():
                self.runs[fact.run] = self.instances[fact.instance]._replace(activity=fact.activity)
            case GroupLeft():
                self.runs[fact.run] = self.runs[fact.entry]

    def name_of(self, wait: Job | Task | Timer) -> WaitName:
        if isinstance(wait, Timer):
            what = f"timer {wait.purpose}"
        elif isinstance(wait, Task):
            what = f"escalation {wait.trip.reason}" if wait.trip else f"task {wait.part}"
        elif wait.kind == "model":
            what = f"model {wait.part}"
        else:
            # A delegate's part has its task's id in it.
            what = f"{wait.kind} {wait.name} {'' if wait.part.startswith('delegate') else wait.part}"
        return str(self.runs[wait.run]), what
