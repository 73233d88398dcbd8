"""Reading findings off facts as they are recorded, by the search's core or by a real engine."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct

from trioflow.activities.skills.loading import Skills
from trioflow.core.commands import Command, FinishJob
from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state import Plain
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.effects import EffectsUndone
from trioflow.core.state.facts.instances import Ended, Operated, SecretsKept, VariablesChanged
from trioflow.core.state.facts.routing import Deferred, Finished, MovedBack, Started
from trioflow.core.state.facts.runs import Failed, Noted
from trioflow.core.state.facts.work import ItemEnded, ItemTaken, JobAdded, JobEnded, TaskOpened
from trioflow.core.state.family import InstanceState
from trioflow.core.state.jobs import Job
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.core.state.lineage import ancestors
from trioflow.core.state.tasks import Trip
from trioflow.errors import Refused
from trioflow.events.contract import Event, FlowRoute
from trioflow.sim.properties import Call, Monitor
from trioflow.sim.verify.flows.second_effects import Earlier, SecondEffects
from trioflow.sim.verify.flows.skills import broken_rule, misfit
from trioflow.sim.verify.flows.steps import label_of
from trioflow.sim.virtual.machine import EPOCH_MS

Severity = Literal["error", "warning"]
SEVERITIES: dict[str, Severity] = {
    "no_route_matched": "error",
    "expression_failed": "error",
    "join_unreachable": "error",
    "write_conflict": "error",
    "repeated_effect": "error",
    "property_broken": "error",
    "property_never_applied": "error",
    "unchecked_value": "warning",
    "unhandled_deadline": "warning",
    "unhandled_child_failure": "warning",
    "unsent_signal": "warning",
    "unbounded_loop": "warning",
    "unmarked_loop": "warning",
    "effect_after_failure": "warning",
    "unreached_activity": "warning",
    "unreached_route": "warning",
}
_LOOP_LIMITS = (
    "backward_exhausted",
    "global_backward_exceeded",
    "step_limit_exceeded",
    "loop_limit_exceeded",
    "signal_chain_exceeded",
)
_QUOTED_EXPRESSION = re.compile(r"in `(.*?)…?`: ", re.DOTALL)
_ALSO_FAILED = re.compile(r"(?:Its error routes failed too,|`guards.assignees` failed:) (.*)", re.DOTALL)


class Fault(Struct, frozen=True):
    kind: str
    flow_id: str
    activity: str | None
    detail: str | int
    """What sets it apart at its activity: an expression's text, a property's index or a route's target."""
    message: str
    is_handled: bool = False
    """An error route with no condition takes it."""

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.kind, self.flow_id, self.activity, self.detail


def after_unchecked(faults: Iterable[Fault], name: str) -> list[Fault]:
    """What a story's faults amount to, if `name` is an unchecked value in it."""
    if not name:
        return list(faults)
    cause = f"Nothing checks {name!r}."
    return [
        Fault("unchecked_value", each.flow_id, each.activity, each.detail, f"{cause} {each.message}")
        for each in faults
        if (SEVERITIES[each.kind] == "error" or each.kind == "unchecked_value") and not each.is_handled
    ]


class WatchedDecision(Decision):
    """It sees the state as each fact leaves it, and so also what one decision both does and undoes."""

    def watch(self, monitor: Monitor, skills: Skills, command: Command | None, earlier: Earlier = ()) -> None:
        """Before each command."""
        self.monitor, self._skills, self.second_effects = monitor, skills, SecondEffects(earlier)
        self.succeeded = {command.job} if type(command) is FinishJob and command.failure is None else set()
        self._unanswered = {
            job.id for job in self.family.jobs.values() if job.kind not in ("model", "source")
        }
        """The calls that have been able to act. One that a decision both asks for and cancels never runs."""
        if type(command) is FinishJob and not (command.failure and command.failure.outcome_unknown):
            self._unanswered.discard(command.job)
        self.cut_before_key: set[str] = set()
        """The activities whose skills a property counts, but were cut short before reading their keys."""
        self._faults: list[Fault] = []
        self.reached: set[tuple[str, str]] = set()
        self.taken: set[tuple[str, str, str, bool]] = set()
        """Each route's flow, source and target, and whether it is an error route."""
        self.was_refused = False
        self._previous: Fact | None = None
        self._starting: RunContext | None = None
        self._finished: RunContext | None = None

    @property
    def faults(self) -> list[Fault]:
        broken = self.monitor.breaches
        return [
            *self._faults,
            *(Fault("property_broken", b.flow_id, b.activity, b.index, b.message) for b in broken),
            *self._unsent_signals(),
        ]

    def _unsent_signals(self) -> list[Fault]:
        """The WAITs that are left to the family's own EMITs, once nothing else is left that could move."""
        family, faults = self.family, []
        if not self.program.emits or family.timers or family.tasks or family.jobs:
            return []
        for each in family.subscriptions.values():
            ctx = RunContext.at(self, each.instance, each.run)
            if ctx.instance.hold == "OPERATOR" or not self.program.emits_to_itself(ctx.node):
                return []
            if ctx.node.kind == "WAIT":
                message = (
                    f"{ctx.node.name!r} waits for {each.event!r}, and no EMIT is left to send it. "
                    "If it can also come from outside, give `senders`."
                )
                faults.append(Fault("unsent_signal", ctx.instance.flow_id, ctx.node.id, "", message))
        return faults

    def record(self, fact: Fact) -> None:
        # A run that a move back starts is told of that move by the fact after its start.
        if self._starting is not None and type(fact) is not Deferred:
            self._check_start()
        instance = self.family.instances[fact.instance]
        is_first = type(fact) is VariablesChanged and not instance.runs
        if type(fact) is JobEnded and (fact.job in self.succeeded or self._is_own_signal(fact.job)):
            self._note_success(fact.job)
        elif type(fact) is JobEnded and fact.job in self._unanswered:
            self._note_doubt(self._call(self.family.jobs[fact.job]))
        elif type(fact) is JobAdded and self.second_effects.earlier:
            self._check_second_effect(self._call(fact.job))
        elif type(fact) is EffectsUndone:
            self.second_effects.undoing(self, fact)
        super().record(fact)
        if is_first:
            self.variable_states.pop(instance.key, None)
            self.monitor.instance_began(self, instance)
        self._note(instance, fact)
        self._previous = fact

    def read_entry(self, facts: list[Fact]) -> None:
        """Follow what an engine has stored."""
        # An entry's passwords are its last fact, and the facts before that may already hold them.
        for fact in facts:
            if type(fact) is SecretsKept:
                self.secrets.read_notes(fact.secrets)
        for fact in facts:
            self.variable_states.clear()
            self.record(fact)
        self._check_start()

    def emit(self, instance: InstanceState, event: Event) -> None:
        """Events are not kept. Only they say which backward route was taken."""
        if type(event) is FlowRoute and event.route_action in ("FORWARD", "BACKWARD") and event.origin:
            is_error = self._finished is not None and self._finished.run.status == "failed"
            self.taken.update((instance.flow_id, event.origin, target, is_error) for target in event.to)

    def note_refusal(self, signal: str, refusal: Refused) -> bool:
        """A payload has all that the filters read, so one that refuses it fails on something else."""
        if refusal.code == "invalid_payload":
            for each in self.family.subscriptions.values():
                ctx = RunContext.at(self, each.instance, each.run)
                quoted, written = _QUOTED_EXPRESSION.search(str(refusal)), ctx.node.config.filter or ""
                if each.event == signal and quoted and " ".join(written.split()).startswith(quoted[1]):
                    self._expression_failed(ctx, str(refusal)[quoted.start() :])
            self.was_refused = True
        return self.was_refused

    def _is_own_signal(self, job_id: int) -> bool:
        job = self.family.jobs[job_id]
        return job.kind == WITHIN_FAMILY and job.key in self.family.ledger.effects

    def moment_ms(self, value: Plain) -> int:
        """The search's clock begins far ahead of a replay's, and a date must be as far off on both."""
        return super().moment_ms(value) + self.family.origin.started_at_ms - EPOCH_MS

    def _check_start(self) -> None:
        ctx, self._starting = self._starting, None
        if ctx is not None:
            self.monitor.activity_started(ctx, self._under_way())

    def _under_way(self) -> Iterator[Call]:
        yield from (self._call(job) for job in self.family.jobs.values() if job.id in self._unanswered)

    def _note(self, instance: InstanceState, fact: Fact) -> None:
        def at(run_id: int) -> RunContext:
            return RunContext(self, instance, instance.runs[run_id])

        if type(fact) is Started:
            self.reached.add((instance.flow_id, fact.activity))
            self._starting = at(fact.run)
            self.second_effects.run_started()
        elif type(fact) is Deferred:
            self._check_start()
        elif type(fact) is Finished:
            self._finished = at(fact.run)
            if fact.status == "completed":
                self.monitor.activity_completed(self._finished)
            elif fact.status == "failed":
                self.second_effects.run_failed(self._finished)
        elif type(fact) is MovedBack and self._finished is not None:
            self.second_effects.moved_back(self._finished, self.graph(instance).nodes[fact.target])
        elif type(fact) is Failed and fact.failure.type == "ExpressionError":
            self._expression_failed(at(fact.run), fact.failure.message)
        elif type(fact) is ItemEnded and fact.error and type(self._previous) is ItemTaken:
            self._expression_failed(at(fact.run), fact.error)
        elif type(fact) is JobAdded and fact.job.kind == "skill" and not fact.job.part:
            self._check_arguments(at(fact.job.run), fact.job)
        elif type(fact) is Noted and "operations" in fact.appended:
            self.monitor.operated(instance, fact.appended["operations"]["operation"])
        elif type(fact) is Operated:
            self.monitor.operated(instance, fact.entry["operation"])
        elif type(fact) is TaskOpened and fact.task.trip is not None:
            self._tripped(at(fact.task.run), fact.task.trip)
        elif type(fact) is Ended:
            self.second_effects.instance_ended(instance.key)
            self._ended(instance)

    def _check_second_effect(self, call: Call) -> None:
        if call.is_effect and call.job.key not in self.family.ledger.effects:
            self._faults += (Fault(*each) for each in self.second_effects.suspects(call.ctx, call.job))

    def _check_arguments(self, ctx: RunContext, job: Job) -> None:
        skill, arguments = self._skills[job.name], self.secrets.unseal(job.input)
        if problem := misfit(skill, arguments):
            self._expression_failed(ctx, problem)
        elif not _handles_errors(ctx) and (problem := broken_rule(skill, arguments)):
            self._found(ctx, "unchecked_value", f"{ctx.node.name!r} fails: {problem.rstrip('.')}.")

    def _ended(self, instance: InstanceState) -> None:
        reason: Any = instance.reason_code
        if reason not in (None, "end_fail", "no_end_reached") and instance.status == "failed":
            # With `onTrip: FAIL` the guard fails its run and the instance, and no fact has the trip.
            failed = [run for run in instance.runs.values() if run.status == "failed" and not run.took]
            count = len(self._faults)
            self._tripped(RunContext(self, instance, failed[-1]), Trip(reason, instance.error or ""))
            if any(SEVERITIES[each.kind] == "error" for each in self._faults[count:]):
                return
        self.monitor.instance_ended(self, instance)

    def _note_success(self, job_id: int) -> None:
        job = self.family.jobs[job_id]
        if job.kind != "model":
            call = self._call(job)
            self.monitor.call_succeeded(call.ctx, job, is_effect=call.is_effect)

    def _note_doubt(self, call: Call) -> None:
        if not call.is_effect or call.job.key in self.family.ledger.effects:
            self.monitor.call_given_up(call)
        elif self.monitor.counts(call):
            self.cut_before_key.add(label_of(self, call.job))

    def _call(self, job: Job) -> Call:
        is_effect = self._skills[job.name].reads_key if job.effect is None else job.effect
        return Call(RunContext.at(self, job.instance, job.run), job, is_effect)

    def _found(
        self, ctx: RunContext, kind: str, message: str, detail: str = "", is_handled: bool = False
    ) -> None:
        self._faults.append(
            Fault(kind, ctx.instance.flow_id, ctx.node.id, detail, self.secrets.mask(message), is_handled)
        )

    def _expression_failed(self, ctx: RunContext, problem: str, *, has_tripped: bool = False) -> None:
        quoted = _QUOTED_EXPRESSION.search(problem)
        hidden = " An error route would hide this." if ctx.node.error_routes else ""
        message = f"{ctx.node.name!r} fails{' ' if quoted else ': '}{problem.rstrip('.')}.{hidden}"
        self._found(
            ctx,
            "expression_failed",
            message,
            quoted[1] if quoted else "",
            _handles_errors(ctx) and not has_tripped,
        )

    def _tripped(self, ctx: RunContext, cause: Trip) -> None:
        reason, error, name = cause.reason, ctx.run.error, ctx.node.name
        if also := _ALSO_FAILED.search(cause.message):
            self._expression_failed(ctx, also[1], has_tripped=True)
        if self.monitor.escalated(ctx, reason):
            if error is not None and error.type == "ExpressionError":
                own = ("expression_failed", ctx.instance.flow_id, ctx.node.id)
                self._faults = [each for each in self._faults if each.identity[:3] != own]
        elif reason in ("no_route_matched", "join_unreachable", "write_conflict"):
            self._found(ctx, reason, cause.message)
        elif reason in ("repeated_effect", "outcome_unknown"):
            # After a call whose outcome nobody knows, asking a person is the guard's job.
            is_doubt = "Nobody knows" in cause.message or "no clear outcome" in cause.message
            if not is_doubt and (reason == "repeated_effect" or "has already been made" in cause.message):
                self._found(ctx, "repeated_effect", re.split(r" (?:RESUME|Find out)", cause.message)[0])
        elif reason in _LOOP_LIMITS:
            if not _is_driven_by_people(ctx, reason):
                self._found(ctx, "unbounded_loop", f"Only the guard ends this loop. {cause.message}")
        elif reason == "activity_failed" and error is not None and not also:
            if error.type == "Timeout" and ctx.node.kind not in ("SKILL", "HTTP", "CHAT", "INTENT"):
                self._found(
                    ctx, "unhandled_deadline", f"{name!r} can pass its deadline, and no error route is taken."
                )
            elif error.type == "ChildFailed" and not self._faults:
                self._found(
                    ctx,
                    "unhandled_child_failure",
                    f"{name!r} fails, and no error route is taken. {error.message}",
                )


def _handles_errors(ctx: RunContext) -> bool:
    return any(edge.condition is None for edge in ctx.node.error_routes)


def _is_driven_by_people(ctx: RunContext, reason: str) -> bool:
    """Whether a person has answered in the round that has just ended."""
    if reason in ("loop_limit_exceeded", "step_limit_exceeded"):
        return ctx.run.answered
    targets = [edge.target for edge in ctx.node.routes + ctx.node.error_routes if edge.backward]
    nodes = ctx.graph.nodes
    in_round = (
        run
        for run in ancestors(ctx.instance, [ctx.run])
        if any(t.onward & nodes[run.activity].bit for t in targets)
    )
    is_return = ctx.node.definition.type == "HUMAN" and (
        ctx.run.error is None or ctx.run.error.type != "Timeout"
    )
    return is_return or any(run.answered for run in in_round)
