"""What follows when a run's work has succeeded or failed: its updates, then its routes."""

from collections.abc import Collection
from functools import lru_cache

from trioflow.core.flow.back import move_back
from trioflow.core.flow.conditions import route_conditions
from trioflow.core.flow.jumps import jump
from trioflow.core.flow.undo import clear_group
from trioflow.core.flow.updates import apply_updates
from trioflow.core.people.guards import trip
from trioflow.core.queries.plans import plan_of
from trioflow.core.run_context import RunContext, RunNames
from trioflow.core.state import Stored
from trioflow.core.state.facts.runs import Failed, Produced
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.runs import RunStatus
from trioflow.core.state.tasks import MoveBack, Returned, Trip
from trioflow.core.work.cancel import abort, conclude, stop_waiting
from trioflow.core.work.repeats import doubt_about, unknown_outcome
from trioflow.core.work.retries import backoff_ms
from trioflow.definition.expressions.compiling import ExpressionError
from trioflow.definition.graph import Edge, Node
from trioflow.errors import Refused

EVALUATION_ERRORS = (ExpressionError, Refused)
"""What a run's own expressions and values can raise. Each fails that run alone."""


def complete(ctx: RunContext, output: Stored, settled: Collection[str] = ()) -> None:
    """The run's work has succeeded. For `settled`, see `apply_updates`."""
    decision, run = ctx.decision, ctx.run
    if run.timers or run.tasks or run.jobs or run.children:
        stop_waiting(ctx, "its activity has completed")
    if not ctx.node.updates:
        decision.record(Produced(ctx.instance.key, run.id, output, True))
        route(ctx)
        return
    again = run.updated
    try:
        conflicts = apply_updates(ctx, output, settled, again=again)
    except EVALUATION_ERRORS as error:
        decision.record(Produced(*ctx.ids, decision.secrets.seal(output), again))
        fail_to_evaluate(ctx, error)
        return
    if conflicts:
        decision.record(Produced(*ctx.ids, decision.secrets.seal(output), again))
        names = " and ".join(map(repr, conflicts))
        message = f"{ctx.node.name!r} and a parallel branch assigned different values to {names}."
        trip(ctx, Trip("write_conflict", message, variables=tuple(conflicts)))
    else:
        route(ctx)


def route(ctx: RunContext) -> None:
    node, run = ctx.node, ctx.run
    if node.is_end:
        _end(ctx)
    elif run.steered_to is not None:
        target = ctx.graph.nodes[run.steered_to]
        if run.jumps:
            jump(ctx, target, "completed")
        else:
            _send_on(ctx, [target.id], "completed")
    elif targets := _fixed_targets(node):
        _send_on(ctx, targets, "completed")
    else:
        try:
            taken = _choose(node, node.routes, ctx.names(output=run.output))
        except EVALUATION_ERRORS as error:
            fail_to_evaluate(ctx, error)
            return
        if taken:
            _follow(ctx, taken, "completed")
        else:
            names = ", ".join(dict.fromkeys(repr(edge.target.name) for edge in node.routes))
            message = f"{node.name!r} completed, but the condition of none of its routes holds (to {names})."
            trip(ctx, Trip("no_route_matched", message, conditions=route_conditions(ctx, node.routes)))


@lru_cache(maxsize=16_384)
def _fixed_targets(node: Node) -> list[str]:
    """Where it always goes, or nothing if that has to be worked out each time."""
    if any(edge.when or edge.backward for edge in node.routes):
        return []
    return list(dict.fromkeys(edge.target.id for edge in node.routes))


def _end(ctx: RunContext) -> None:
    ctx.finish("completed")
    if ctx.node.kind == "STOP":
        conclude(ctx.decision, ctx.instance, ctx.run.output)
    elif ctx.node.kind == "FAIL":
        message = str(ctx.run.output or f"The flow ended at {ctx.node.name!r}.")
        abort(ctx.decision, ctx.instance, "failed", message, "end_fail", "the instance failed")


def _choose(node: Node, edges: list[Edge], names: RunNames) -> list[Edge]:
    taken, matched = [], False
    for edge in edges:
        if edge.when is None:
            taken.append(edge)
        elif (not matched or node.definition.split == "ALL") and edge.when(names):
            taken.append(edge)
            matched = True
    return [edge for edge in taken if not edge.otherwise] if matched else taken


def _follow(ctx: RunContext, edges: list[Edge], status: RunStatus) -> None:
    backward = [edge.target.id for edge in edges if edge.backward]
    if not backward:
        _send_on(ctx, list(dict.fromkeys(edge.target.id for edge in edges)), status)
        return
    # Going back undoes this run, and so would undo whatever it sent forward.
    run = ctx.run
    returned = Returned(ctx.node.id, run.sent_by, run.comment, run.output)
    said = {edge.rework for edge in edges if edge.backward}
    rework = said.pop() if len(said) == 1 else True in said or None
    move_back(ctx, MoveBack(tuple(dict.fromkeys(backward)), returned, False, rework))


def _send_on(ctx: RunContext, targets: list[str], status: RunStatus) -> None:
    ctx.finish(status, to=targets)
    ctx.show_route("FORWARD", targets)
    if ctx.node.kind == "INTENT":
        _show_intent(ctx, targets)


def _show_intent(ctx: RunContext, targets: list[str]) -> None:
    ctx.decision.announce(ctx.instance, plan_of([ctx.graph.nodes[each] for each in targets], "intent"))


def fail_to_evaluate(ctx: RunContext, error: Exception) -> None:
    fail(ctx, Failure(str(error), "ExpressionError", retryable=False))


def fail(ctx: RunContext, failure: Failure, job: Job | None = None) -> None:
    """A `job` has had its retries. Any other failure may be followed by another attempt at the whole run."""
    decision, node, run = ctx.decision, ctx.node, ctx.run
    failure = Failure(
        decision.message(failure.message), failure.type, failure.retryable, failure.outcome_unknown
    )
    why = f"its activity failed ({failure.type})"
    stop_waiting(ctx, why)
    if node.start is not None and run.role == "work":
        clear_group(ctx, why)
    decision.record(Failed(*ctx.ids, failure))
    if job is None and failure.retryable and run.failures < (node.definition.retry.attempts or 1):
        wait_ms = backoff_ms(node, run.failures)
        ctx.note(failedAttempts={"attempt": run.attempt, "error": failure.message, "at": decision.now_ms})
        ctx.show("failed", failure.message, decision.now_ms + wait_ms)
        ctx.set_timer("retry", wait_ms)
        return
    message = f"{node.name!r} failed: {failure.message}"
    try:
        names = ctx.names(error={"message": failure.message, "type": failure.type})
        taken = _choose(node, node.error_routes, names)
    except EVALUATION_ERRORS as error:
        taken, message = [], f"{message} Its error routes failed too, {error}"
    if taken:
        _follow(ctx, taken, "failed")
    elif job is not None and failure.outcome_unknown and not job.idempotent:
        trip(ctx, unknown_outcome(ctx, job, f"got no answer ({failure.message})"), failure)
    else:
        # With its updates made, only a route's condition can have failed.
        conditions = route_conditions(ctx, node.routes) if run.updated else ()
        message += doubt_about(ctx, job)
        trip(ctx, Trip("activity_failed", message, job=job, conditions=conditions), failure)
