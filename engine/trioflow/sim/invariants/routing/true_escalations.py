"""A guard trips when it should and only then, says all that a page needs, and can be answered."""

from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import MovedBack
from trioflow.core.state.facts.work import TaskOpened
from trioflow.core.state.family import InstanceState
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run
from trioflow.core.state.tasks import Trip
from trioflow.definition.graph import Graph, Node
from trioflow.events.contract import GuardEscalation
from trioflow.sim.harness.trace import Trace, Unanswerable, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.invariants.durability.no_double_effect import NoDoubleEffect
from trioflow.sim.invariants.passes import count_passes, standing
from trioflow.sim.invariants.payments import Payments
from trioflow.sim.invariants.run_records import RunRecords

_ANSWERS = ["INTERVENE_EXCEPTION", "RESUME", "TERMINATE", "SEND"]


class TrueEscalations(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._expected: dict[str, tuple[Node, str, int]] = {}

    @on(TaskOpened)
    def check_reason(self, opened: TaskOpened) -> None:
        if (trip := opened.task.trip) is not None:
            instance = self.trace.family.instances[opened.instance]
            node = self.trace.node(instance, opened.task.run)
            if not self._is_true(trip, instance, instance.runs[opened.task.run], node):
                self.broken(f"{node.id} escalated with {trip.reason}, which is not so: {trip.message}")
            self._expected[opened.task.confirm_id] = node, trip.reason, instance.moves_back

    def _is_true(self, trip: Trip, instance: InstanceState, run: Run, node: Node) -> bool:
        graph, config, job = self.world.plan.program.graphs[instance.flow_id], node.config, trip.job
        granted = instance.grants.get(trip.limit, 0)
        match trip.reason:
            case "no_route_matched":
                scope = RunContext(self.trace.decision(), instance, run).names(output=run.output)
                return run.produced and not any(edge.when is None or edge.when(scope) for edge in node.routes)
            case "backward_exhausted":
                return trip.move is not None and any(
                    _is_spent(graph, instance, target) for target in trip.move.targets
                )
            case "global_backward_exceeded":
                return trip.move is not None and _all_are_spent(graph, instance)
            case "activity_failed":
                made, attempts = (
                    (job.failures + 1, job.attempts)
                    if job
                    else (run.failures, node.definition.retry.attempts or 1)
                )
                return run.error is not None and (not run.error.retryable or made >= attempts)
            case "outcome_unknown":
                return job is not None and not job.idempotent and self._payments().may_have_been_made(job.key)
            case "repeated_effect":
                return (
                    job is not None
                    and trip.earlier is not None
                    and self._payments().is_open(trip.earlier.key)
                )
            case "repeatedly_interrupted":
                if node.config.source is not None:
                    return True  # Its escalation keeps no job whose interruptions could be counted.
                return job is not None and job.interruptions is not None and job.interruptions.count >= 3
            case "join_unreachable":
                return node.inputs.bit_count() > 1  # Its arrivals are counted once their events have come.
            case "write_conflict":
                rivals = [
                    graph.nodes[other.activity]
                    for other in instance.runs.values()
                    if not descends(run, other)
                ]
                written = {update.variable for rival in rivals for update in rival.definition.set}
                declared = graph.flow.variables
                return bool(trip.variables) and all(
                    name in written and declared[name].merge is None for name in trip.variables
                )
            case "step_limit_exceeded":
                return instance.steps > graph.guards.max_steps + granted
            case "signal_chain_exceeded":
                taken = (
                    each.chain
                    for other in self.trace.family.instances.values()
                    for each in other.runs.values()
                )
                return max(taken) >= graph.guards.max_signal_chain + granted
            case "loop_limit_exceeded":
                return run.batch is not None and max(run.batch.results) + 1 >= config.max_iterations + granted
            case "tool_rounds_exhausted":
                return run.conversation is not None and run.conversation.rounds >= config.max_rounds + granted
            case "token_budget_exceeded":
                budget = config.max_tokens
                return (
                    run.conversation is not None
                    and budget is not None
                    and run.conversation.usage.total_tokens >= budget + granted
                )

    def _payments(self) -> Payments:
        return self.trace.observer(NoDoubleEffect).payments

    @on(MovedBack)
    def check_limits(self, moved: MovedBack) -> None:
        instance = self.trace.family.instances[moved.instance]
        if moved.counted and _is_spent(
            self.world.plan.program.graphs[instance.flow_id], instance, moved.target
        ):
            self.broken(f"The case went back to {moved.target} past its maxBackward, and no guard tripped.")

    @on(GuardEscalation)
    def check_payload(self, event: GuardEscalation) -> None:
        if event.confirm_id not in self._expected:
            self.broken(f"The escalation at {event.failed_activity_id} opened no task.")
        node, reason, moves_back = self._expected.pop(event.confirm_id)
        if reason == "join_unreachable" and self._can_start(event.process_inst_id, node):
            self.broken(f"{node.id} escalated with {reason}, although it has its arrivals: {event.message}")
        wanted = {
            "failed_activity_id": node.id,
            "failed_activity_name": node.name,
            "reason_code": reason,
            "intervention_activity_id": event.confirm_id,
            "intervention_activity_def_id": "EXCEPTION_INTERVENTION",
            "human_mode": "EXCEPTION_INTERVENTION",
            "human_mode_ui_type": "exception_panel",
            "pending_operation": "INTERVENE_EXCEPTION",
            "operation_permissions": _ANSWERS,
            "available_operations": _ANSWERS,
            "intervention_required": True,
            "guard_paused_reason": "HUMAN_ESCALATION",
            "global_backward_count": moves_back,
        }
        wrong = [name for name, value in wanted.items() if getattr(event, name) != value]
        context = event.exception_context
        if (context.global_backward_count, context.available_operations) != (moves_back, _ANSWERS):
            wrong.append("exception_context")
        if not event.confirm_id.startswith(f"intervene-{node.id}-"):
            wrong.append("confirm_id")
        wrong += [name for name in ("message", "assignees") if not getattr(event, name)]
        if wrong:
            self.broken(f"The escalation at {node.id} has the wrong {', '.join(wrong)}.")

    def _can_start(self, instance_id: str, join: Node) -> bool:
        """Events show neither which arrivals are of one pass, nor which have lost the race to a quorum."""
        graph = self.world.plan.program.graphs[self.trace.flows[instance_id]]
        history, inputs = self.trace.observer(RunRecords).of(instance_id), graph.select(join.inputs)
        filled = sum(any(join.id in run["to"] for run in standing(history, each.id)) for each in inputs)
        nodes, jumps = (
            graph.nodes,
            (each for name in history for run in standing(history, name) for each in run["operations"]),
        )
        if any(each["target"] in nodes and join.leads_to(nodes[each["target"]]) for each in jumps):
            return False  # A join that a jump has passed asks even with all its arrivals.
        return filled == len(inputs) and not join.quorum and count_passes(graph, history, join) == 1

    @on(Unanswerable)
    def check_answers(self, unanswerable: Unanswerable) -> None:
        if (trip := unanswerable.task.trip) is not None:
            refusals = " | ".join(dict.fromkeys(unanswerable.refusals))
            self.broken(f"Nothing but TERMINATE resolves a {trip.reason} escalation. {refusals}")


def _is_spent(graph: Graph, instance: InstanceState, target: str) -> bool:
    own = graph.nodes[target].definition.max_backward
    limit = graph.guards.max_backward if own is None else own
    return instance.moves_back_to.get(target, 0) >= limit + instance.grants.get(f"backward:{target}", 0)


def _all_are_spent(graph: Graph, instance: InstanceState) -> bool:
    return instance.moves_back >= graph.guards.max_global_backward + instance.grants.get("backward", 0)
