"""One run with all that surrounds it: what its expressions can see, and how it shows in the stream."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from trioflow.core.case import Case
from trioflow.core.facts.routing import Finished
from trioflow.core.facts.runs import Noted
from trioflow.core.facts.work import TimerSet
from trioflow.core.flow.slots import is_listening
from trioflow.core.lineage import descends
from trioflow.core.state import Instance, Job, Run, RunStatus, Scope, Timer, TimerPurpose
from trioflow.definition.graph import Node, scene_event_name
from trioflow.events.contract import ActivityEvent, FlowRoute, FlowStep, Phase, RouteAction, scene_event

_SCENE_ENDINGS = {"executing": "", "completed": "_done", "paused": "_wait", "failed": "_fail"}
_CLOSING_PHASES: dict[RunStatus, Phase] = {"completed": "completed", "returned": "completed"}


class Step:
    __slots__ = ("case", "graph", "instance", "node", "run")

    def __init__(self, case: Case, instance: Instance, run: Run) -> None:
        self.case = case
        self.instance = instance
        self.run = run
        self.graph = case.program.graphs[instance.flow_id]
        self.node: Node = self.graph.nodes[run.activity]

    @classmethod
    def at(cls, case: Case, instance_key: int, run_id: int) -> "Step":
        instance = case.family.instances[instance_key]
        return cls(case, instance, instance.runs[run_id])

    def other(self, run: Run) -> "Step":
        return Step(self.case, self.instance, run)

    @property
    def ids(self) -> tuple[int, int]:
        """How a fact names this run."""
        return self.instance.key, self.run.id

    @property
    def scope(self) -> Scope:
        return self.instance.scopes[self.run.scope]

    @property
    def place(self) -> str:
        return self.scope.place

    @property
    def is_listening(self) -> bool:
        return is_listening(self.case.family, self.node, self.run)

    def group_run(self) -> Run | None:
        return None if self.node.group is None else self.instance.groups_around(self.run)[0]

    def names(self, **names: Any) -> "RunScope":
        """`names` are in their stored form."""
        return RunScope(self, names)

    def render(self, key: str, **names: Any) -> Any:
        """The runtime value of one `config` key."""
        return self.node.template(key)(RunScope(self, names))

    def note(self, fields: dict[str, Any] | None = None, /, **appended: Any) -> None:
        self.case.record(Noted(*self.ids, fields or {}, appended))

    def set_timer(self, purpose: TimerPurpose, delay_ms: int = 0, job: Job | None = None) -> None:
        timer = Timer(self.case.next_id(), *self.ids, self.case.now_ms + delay_ms, purpose, job)
        self.case.record(TimerSet(self.instance.key, timer))

    def emit(self, event: ActivityEvent, phase: str = "") -> None:
        node = self.node
        event.activity_id = node.id
        event.activity_inst_id = self.run.inst_id
        if node.display and event.meta is None:
            own, kind = node.own_display, event.event_type
            event.meta = own.get(phase) or own.get(kind) or node.display.get(phase) or node.display.get(kind)
        self.case.emit(self.instance, event)

    def emit_all(self, events: list[ActivityEvent]) -> None:
        """The same as emitting each. Tokens come by the thousand, and mostly need no more than a stamp."""
        case = self.case
        if self.node.display or case.keeper.guarding:
            for event in events:
                self.emit(event)
            return
        activity_id, inst_id, instance_id = self.node.id, self.run.inst_id, self.instance.id
        parent_id, now_ms = instance_id.rpartition(".")[0] or None, case.now_ms
        for seq, event in enumerate(events, case.seq + 1):
            event.seq, event.timestamp = seq, now_ms
            event.process_inst_id, event.parent_inst_id = instance_id, parent_id
            event.activity_id, event.activity_inst_id = activity_id, inst_id
        case.seq += len(events)
        case.events += events

    def show(self, phase: Phase, error: str | None = None) -> None:
        node, run = self.node, self.run
        event = FlowStep(
            phase=phase,
            attempt=run.attempt,
            progress=100 if phase == "completed" else 0,
            domain=node.definition.domain,
            display_annotation=node.definition.display_annotation,
            error=error,
        )
        if phase in ("completed", "failed", "cancelled"):
            event.duration = max(self.case.now_ms - run.started_at_ms, 0)
            event.history_vfs_path = f"process-inst/{self.instance.id}/activities/{node.id}/history.json"
        self.emit(event, phase)
        if node.group is not None and node.group.config.scene and phase in _SCENE_ENDINGS:
            part = node.id + _SCENE_ENDINGS[phase]
            named = scene_event(scene_event_name(node.group, part))
            self.emit(named(crud_event_type=part, data={} if error is None else {"error": error}))

    def show_route(self, action: RouteAction, to: list[str]) -> None:
        event = FlowRoute(source="activity_routed", route_action=action, origin=self.node.id, to=to)
        event.meta = self.node.display.get("flow_route")
        self.case.emit(self.instance, event)

    def finish(self, status: RunStatus, *, to: Sequence[str] = (), jumped: bool = False) -> None:
        """The run must be waiting for nothing."""
        case = self.case
        case.record(Finished(self.instance.key, self.run.id, status, case.now_ms, to, jumped))
        case.touch(self.instance, self.instance.scopes[self.run.scope])
        if status == "failed":
            assert self.run.error is not None
            self.show("failed", self.run.error.message)
        else:
            self.show(_CLOSING_PHASES.get(status, "cancelled"))


class RunScope:
    __slots__ = ("_names", "_step", "variables")

    def __init__(self, step: Step, names: dict[str, Any]) -> None:
        self._step = step
        self._names = names
        step.case.keeper.evaluate_for((step.instance.key, step.run.id))
        self.variables: Any = None
        """A draft to read in place of the instance's variables."""

    def __getitem__(self, name: str) -> Any:
        step = self._step
        if name in self._names:
            return step.case.keeper.read(self._names[name])
        if name == "outputs":
            return _Outputs(step)
        if name == "returned":
            return self._returned()
        return (self.variables or step.case.variables(step.instance)).get(name)

    def _returned(self) -> Any:
        step = self._step
        returned = step.instance.runs[step.run.returned_at].returned if step.run.returned_at else None
        if returned is None:
            return None
        return step.case.keeper.unseal(
            {
                "from": returned.origin,
                "by": returned.by,
                "comment": returned.comment,
                "output": returned.output,
            }
        )


def producer(step: Step, activity: str) -> Run | None:
    """The run whose output `outputs.<activity>` is."""
    instance, scope = step.instance, step.scope
    runs = instance.runs
    # The scopes around the run come first, which spares a search through a LISTEN's other matches.
    while activity not in scope.slots and scope.id:
        scope = instance.scopes[scope.parent]
    nearest = [scope.slots[activity]] if activity in scope.slots else []
    for run_id in chain(nearest, reversed(instance.by_activity.get(activity, {}))):
        if runs[run_id].produced and descends(step.run, runs[run_id]):
            return runs[run_id]
    return None


class _Outputs(Mapping[str, Any]):
    def __init__(self, step: Step) -> None:
        self._step = step

    def __getitem__(self, activity: str) -> Any:
        run = producer(self._step, activity)
        if run is None:
            raise KeyError(activity)
        return self._step.case.keeper.read(run.output)

    def __iter__(self) -> Iterator[str]:
        return (activity for activity in self._step.instance.by_activity if producer(self._step, activity))

    def __len__(self) -> int:
        return sum(1 for _ in self)
