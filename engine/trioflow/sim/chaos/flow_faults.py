"""The flow's own faults in one instance, as `verify` would judge its log."""

from typing import NamedTuple

from trioflow.core.decision import Provided
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.runs import Failed
from trioflow.core.state.facts.work import ItemEnded, TaskOpened
from trioflow.core.state.log import facts_in, initial_family
from trioflow.core.state.tasks import Trip
from trioflow.events.contract import HumanOperation
from trioflow.sim.harness.tally import Trouble
from trioflow.sim.harness.trace import Answered, Committed, Observer, SignalRefused, Trace, on
from trioflow.sim.properties import Monitor, Properties
from trioflow.sim.verify.flows.watcher import SEVERITIES, Fault, WatchedDecision


class _Step(NamedTuple):
    what: bytes | SignalRefused
    """An entry's facts, or a refusal between two entries."""
    is_undisturbed: bool
    moments: int


class FlowFaults(Observer):
    """Like `verify`, it stops where an admin steps in, so that no property has to allow for that."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._steps: list[_Step] = []
        self._succeeded: set[int] = set()
        self._is_over = False
        # Reading the log again takes time, so only an instance that can have a fault pays for it.
        self._is_suspect = any(graph.flow.properties for graph in self.world.plan.program.graphs.values())

    @on(Failed, ItemEnded, TaskOpened, Ended, SignalRefused)
    def suspect(self, item: Failed | ItemEnded | TaskOpened | Ended | SignalRefused) -> None:
        match item:
            case SignalRefused():
                self._add(item)
            case ItemEnded(error=None) | Ended(status="completed"):
                return
            case TaskOpened(task=task) if task.trip is None:
                return
        self._is_suspect = True

    @on(Answered)
    def note_success(self, answered: Answered) -> None:
        self._succeeded.add(answered.job.id)

    @on(HumanOperation)
    def note_admin(self, event: HumanOperation) -> None:
        is_answer = (event.confirm_id or "").startswith("intervene-")
        self._is_over |= is_answer or (event.operation == "TERMINATE" and event.confirm_id is None)

    @on(Committed)
    def keep(self, committed: Committed) -> None:
        self._add(committed.write.facts)

    def _add(self, what: bytes | SignalRefused) -> None:
        if not self._is_over:
            self._steps.append(_Step(what, not self.world.faults.struck, len(self.world.moments or ())))

    def judge(self) -> None:
        """Add them to the world's tally, each once."""
        if not (self._is_suspect and self._steps and isinstance(first := self._steps[0].what, bytes)):
            return
        world, plan = self.world, self.world.plan
        family, services = initial_family(facts_in([first])), self.trace.decision().services
        judge = _Judge(plan.program, family, services, Provided(), 0)
        judge.running = set(plan.callable_skills)
        properties, seen = Properties(plan.program), set()
        judge.monitor = Monitor(properties)
        for what, is_undisturbed, moments in self._steps:
            judge.watch(Monitor(properties, judge.monitor.entries), plan.project.skills, None)
            judge.succeeded = self._succeeded
            if isinstance(what, bytes):
                judge.read_entry(list(facts_in([what])))
            else:
                judge.note_refusal(what.name, what.refusal)
            for fault in judge.faults:
                if SEVERITIES.get(fault.kind) != "warning" and (trouble := _trouble(fault)) not in seen:
                    seen.add(trouble)
                    message = judge.secrets.mask(fault.message)
                    world.tally.meet(trouble, world.seed, message, is_undisturbed=is_undisturbed)
                    world.places.setdefault(trouble, (self.trace.number, moments))
        world.tally.applied.update(properties.applied)


class _Judge(WatchedDecision):
    running: set[str]
    """The skills that are really called."""

    def _tripped(self, ctx: RunContext, cause: Trip) -> None:
        skill, error = ctx.node.config.skill, ctx.run.error
        before = len(self._faults)
        super()._tripped(ctx, cause)
        if skill is None or self.monitor.is_meant(ctx.node, cause.reason):
            return
        if skill not in self.running:
            # An invented skill always reads its key, which the real one may never do.
            real, config = self._skills[skill], ctx.node.config
            is_marked = real.effect or config.effect or False in (real.idempotent, config.idempotent)
            if cause.reason == "repeated_effect" and not (is_marked or real.reads_key):
                del self._faults[before:]
        elif cause.reason in ("activity_failed", "outcome_unknown") and error is not None:
            is_known = any(each.activity == ctx.node.id for each in self._faults)
            if error.type not in ("ExpressionError", "Timeout") and not is_known:
                message = (
                    f"{ctx.node.name!r} raises {error.type}, and no error route is taken: {error.message}"
                )
                self._found(ctx, "skill_failed", message)


def _trouble(fault: Fault) -> Trouble:
    """A property's message quotes values, so its position tells it apart."""
    detail = f"property {fault.detail}" if fault.kind == "property_broken" else Trouble.pattern(fault.message)
    return Trouble("fault", fault.flow_id, fault.activity, fault.kind, detail)
