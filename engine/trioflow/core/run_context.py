"""One run with its instance and its activity: what its expressions can read, and the events it emits."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Literal

from msgspec import Struct

from trioflow.core.decision import Decision
from trioflow.core.state import Plain, Stored
from trioflow.core.state.facts.routing import Finished
from trioflow.core.state.facts.runs import Noted
from trioflow.core.state.facts.work import TimerSet
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ids import parent_id
from trioflow.core.state.jobs import Job, Timer, TimerPurpose
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run, RunStatus, Scope
from trioflow.definition.graph import SCENE_ENDINGS, Node, scene_event_name
from trioflow.events.contract import ActivityEvent, FlowRoute, FlowStep, Phase, RouteAction, scene_event

_LAST_PHASES = frozenset(("completed", "failed", "cancelled"))
_CLOSING_PHASES: dict[RunStatus, Phase] = {"completed": "completed", "returned": "completed"}


class RunContext:
    __slots__ = ("decision", "graph", "instance", "node", "run")

    def __init__(self, decision: Decision, instance: InstanceState, run: Run) -> None:
        self.decision = decision
        self.instance = instance
        self.run = run
        self.graph = graph = decision.program.graphs[instance.flow_id]
        self.node: Node = graph.nodes[run.activity]

    @classmethod
    def at(cls, decision: Decision, instance_key: int, run_id: int) -> "RunContext":
        instance = decision.family.instances[instance_key]
        return cls(decision, instance, instance.runs[run_id])

    def other(self, run: Run) -> "RunContext":
        return RunContext(self.decision, self.instance, run)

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
        return self.decision.family.is_listening(self.node, self.run)

    @property
    def deadline(self) -> int | None:
        timers = map(self.decision.family.timers.__getitem__, self.run.timers)
        return next((timer.due_ms for timer in timers if timer.purpose == "deadline"), None)

    @property
    def timeout_ms(self) -> int | None:
        return self.node.timeout_ms or self.run.timeout_ms

    def group_run(self) -> Run | None:
        return None if self.node.group is None else self.instance.groups_around(self.run)[0]

    def names(self, **names: Stored) -> "RunNames":
        """What the run's expressions can read, with these names added. Passwords count as read by it."""
        self.decision.secrets.evaluate_for((self.instance.key, self.run.id))
        return RunNames(self, names)

    def render(self, key: str, **names: Stored) -> Plain:
        """The value of one `config` key, with its templates filled in."""
        return self.node.template(key)(self.names(**names))

    def note(self, fields: dict[str, Any] | None = None, /, **appended: Any) -> None:
        self.decision.record(Noted(*self.ids, fields or {}, appended))

    def set_timer(self, purpose: TimerPurpose, delay_ms: int = 0, job: Job | None = None) -> None:
        timer = Timer(self.decision.next_id(), *self.ids, self.decision.now_ms + delay_ms, purpose, job)
        self.decision.record(TimerSet(self.instance.key, timer))

    def emit(self, event: ActivityEvent, phase: str = "") -> None:
        node = self.node
        event.activity_id = node.id
        event.activity_inst_id = self.run.inst_id
        if node.display and event.meta is None:
            own, kind = node.own_display, event.event_type
            event.meta = own.get(phase) or own.get(kind) or node.display.get(phase) or node.display.get(kind)
        self.decision.emit(self.instance, event)

    def emit_all(self, events: list[ActivityEvent]) -> None:
        """The same as emitting each. Tokens come by the thousand, and mostly need no more than a stamp."""
        decision = self.decision
        if self.node.display or decision.secrets.guarding:
            for event in events:
                self.emit(event)
            return
        activity_id, inst_id, instance_id = self.node.id, self.run.inst_id, self.instance.id
        parent, now_ms = parent_id(instance_id), decision.now_ms
        for seq, event in enumerate(events, decision.seq + 1):
            event.seq = seq
            event.timestamp = now_ms
            event.process_inst_id = instance_id
            event.activity_id = activity_id
            event.activity_inst_id = inst_id
            if parent is not None:
                event.parent_inst_id = parent
        decision.seq += len(events)
        decision.events += events

    def show(self, phase: Phase, error: str | None = None, resumes_at: int | None = None) -> None:
        """Emit the run's `flow_step`, and inside a scene the scene's event too."""
        node, run = self.node, self.run
        event = FlowStep(
            phase=phase,
            attempt=run.attempt,
            progress=100 if phase == "completed" else 0,
            domain=node.definition.domain,
            display_annotation=node.definition.display_annotation,
            error=error,
            resumes_at=resumes_at,
        )
        if run.timers:
            event.deadline = self.deadline
        if phase in _LAST_PHASES:
            duration_ms = self.decision.now_ms - run.started_at_ms
            event.duration = duration_ms if duration_ms > 0 else 0
            event.history_vfs_path = f"process-inst/{self.instance.id}/activities/{node.id}/history.json"
        self.emit(event, phase)
        if node.group is not None and node.group.config.scene and phase in SCENE_ENDINGS:
            part = node.id + SCENE_ENDINGS[phase]
            named = scene_event(scene_event_name(node.group, part))
            self.emit(named(crud_event_type=part, data={} if error is None else {"error": error}))

    def show_route(self, action: RouteAction, to: list[str]) -> None:
        event = FlowRoute(source="activity_routed", route_action=action, origin=self.node.id, to=to)
        if self.node.display:
            event.meta = self.node.display.get("flow_route")
        self.decision.emit(self.instance, event)

    def finish(self, status: RunStatus, *, to: Sequence[str] = (), jumped: bool = False) -> None:
        """End the run, which must wait for nothing, and take its routes `to` these activities."""
        decision = self.decision
        decision.record(Finished(self.instance.key, self.run.id, status, decision.now_ms, to, jumped))
        if status == "failed":
            assert self.run.error is not None
            self.show("failed", self.run.error.message)
        else:
            self.show(_CLOSING_PHASES.get(status, "cancelled"))


class RunNames(Struct):
    """What a run's expressions can read: variables, `outputs`, `errors`, `returned` and any given names."""

    _ctx: RunContext
    _names: dict[str, Any]
    variables: Any = None
    """A draft to read in place of the instance's variables."""

    def __getitem__(self, name: str) -> Any:
        ctx = self._ctx
        if name in self._names:
            return ctx.decision.secrets.read(self._names[name])
        if name == "outputs":
            return _Outputs(ctx)
        if name == "returned":
            return self._returned()
        if name == "errors" and name not in ctx.graph.flow.variables:
            return _Errors(ctx)
        return (self.variables or ctx.decision.variables(ctx.instance)).get(name)

    def _returned(self) -> Any:
        ctx = self._ctx
        returned = ctx.instance.runs[ctx.run.returned_at].returned if ctx.run.returned_at else None
        if returned is None:
            return None
        return ctx.decision.secrets.unseal(
            {
                "from": returned.origin,
                "by": returned.by,
                "comment": returned.comment,
                "output": returned.output,
            }
        )


def producer(ctx: RunContext, activity: str) -> Run | None:
    """The run whose output `outputs.<activity>` is."""
    return _nearest(ctx, activity, "produced")


def _nearest(ctx: RunContext, activity: str, having: Literal["produced", "error"]) -> Run | None:
    instance, scope = ctx.instance, ctx.scope
    runs = instance.runs
    # The scopes around the run come first, which spares a search through a LISTEN's other matches.
    while activity not in scope.slots and scope.id:
        scope = instance.scopes[scope.parent]
    nearest = [scope.slots[activity]] if activity in scope.slots else []
    for run_id in chain(nearest, reversed(instance.by_activity.get(activity, {}))):
        if getattr(runs[run_id], having) and descends(ctx.run, runs[run_id]):
            return runs[run_id]
    return None


class _Outputs(Mapping[str, Any]):
    _having: Literal["produced", "error"] = "produced"

    def __init__(self, ctx: RunContext) -> None:
        self._ctx = ctx

    def __getitem__(self, activity: str) -> Any:
        run = _nearest(self._ctx, activity, self._having)
        if run is None:
            raise KeyError(activity)
        return self._ctx.decision.secrets.read(self._value(run))

    def _value(self, run: Run) -> Any:
        return run.output

    def __iter__(self) -> Iterator[str]:
        return (each for each in self._ctx.instance.by_activity if _nearest(self._ctx, each, self._having))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Errors(_Outputs):
    _having = "error"

    def _value(self, run: Run) -> Stored:
        assert run.error is not None
        return {"message": run.error.message, "type": run.error.type}
