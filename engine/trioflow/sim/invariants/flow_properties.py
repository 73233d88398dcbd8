"""Tells the monitor of a flow's `properties` what a trace shows. It raises nothing."""

import msgspec

from trioflow.core.run_context import RunContext
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.instances import Ended, Operated, VariablesChanged
from trioflow.core.state.facts.routing import Deferred, Finished, Started, StartedEarly
from trioflow.core.state.facts.runs import Noted
from trioflow.core.state.facts.work import JobEnded, TaskOpened
from trioflow.core.state.jobs import Job
from trioflow.core.state.log import FACT_TYPES
from trioflow.definition.structs import Property
from trioflow.sim.harness.trace import Answered, Committed, Observer, Presented, Trace, on
from trioflow.sim.properties import Monitor, Properties
from trioflow.sim.scenario.plan import Plan


def named_properties(plan: Plan) -> dict[tuple[str, int], tuple[str, Property]]:
    """By flow and position, each with a name for reports."""
    named = {}
    for flow_id, graph in plan.program.graphs.items():
        for index, each in enumerate(graph.flow.properties):
            name = ", ".join(f"{key}: {value}" for key, value in msgspec.to_builtins(each).items())
            named[flow_id, index] = (name if flow_id == plan.flow_id else f"{name} (in {flow_id})", each)
    return named


class FlowProperties(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.properties = Properties(self.world.plan.program)
        self.monitor = Monitor(self.properties)
        self._previous: Fact | None = None
        self._starting: Started | None = None
        self._succeeded: set[int] = set()
        self._presented: set[int] = set()

    def unmet(self) -> dict[str, str]:
        """Each property that was broken, with the reason in words."""
        named = named_properties(self.world.plan)
        return {named[each.flow_id, each.index][0]: each.message for each in self.monitor.breaches}

    def came_true(self) -> list[str]:
        """The `sometimes` properties that did."""
        named = named_properties(self.world.plan)
        return [
            name for key, (name, each) in named.items() if each.sometimes and key in self.properties.applied
        ]

    @on(Answered)
    def note_success(self, answered: Answered) -> None:
        self._succeeded.add(answered.job.id)

    @on(Presented)
    def note_effect(self, presented: Presented) -> None:
        if presented.is_new:
            self._presented.add(presented.work.job.id)

    @on(Committed, *FACT_TYPES)
    def follow(self, item: Fact | Committed) -> None:
        """A fact comes before it is applied, so its effect on the state is judged when the next one comes."""
        previous, self._previous = self._previous, item if isinstance(item, Fact) else None
        if previous is not None:
            self._take(previous)
        if self._starting is not None and not isinstance(item, Deferred | StartedEarly):
            self.monitor.activity_started(self._at(self._starting.instance, self._starting.run))
            self._starting = None
        if isinstance(item, JobEnded):
            self._count(self.trace.family.jobs[item.job])

    def _count(self, job: Job) -> None:
        """An effect that reached its service has happened, even if the engine never got the reply."""
        is_effect = job.key in self.trace.family.ledger.effects
        if (job.id in self._succeeded and job.kind != "model") or (is_effect and job.id in self._presented):
            self.monitor.call_succeeded(self._at(job.instance, job.run), job, is_effect=is_effect)

    def _at(self, instance: int, run: int) -> RunContext:
        return RunContext.at(self.trace.decision(), instance, run)

    def _take(self, fact: Fact) -> None:
        monitor, instance = self.monitor, self.trace.family.instances[fact.instance]
        match fact:
            case VariablesChanged() if not instance.runs:
                monitor.instance_began(self.trace.decision(), instance)
            case Started():
                self._starting = fact
            case Finished(status="completed"):
                monitor.activity_completed(self._at(fact.instance, fact.run))
            case Noted(appended={"operations": entry}) | Operated(entry=entry):
                monitor.operated(instance, entry["operation"])
            case TaskOpened(task=task) if task.trip is not None:
                monitor.escalated(self._at(fact.instance, task.run), task.trip.reason)
            case Ended():
                monitor.instance_ended(self.trace.decision(), instance)
