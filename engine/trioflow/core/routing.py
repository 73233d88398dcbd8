"""What follows when a run's work has succeeded or failed: its updates, then its routes."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from trioflow.core.facts.runs import Failed, Produced
from trioflow.core.flow.back import move_back
from trioflow.core.flow.jumps import jump
from trioflow.core.flow.undo import clear_group
from trioflow.core.guards import trip
from trioflow.core.plans import plan_of
from trioflow.core.repeats import unknown_outcome
from trioflow.core.state import Failure, Job, MoveBack, Returned, RunStatus, Trip
from trioflow.core.step import RunScope, Step
from trioflow.core.stopping import abort, conclude, stop_waiting
from trioflow.core.updates import apply_updates
from trioflow.definition.expressions import ExpressionError
from trioflow.definition.graph import Edge, Node, milliseconds
from trioflow.errors import Refused

EVALUATION_ERRORS = (ExpressionError, Refused)
"""What a run's own expressions and values can raise. Each fails that run alone."""


def complete(step: Step, output: Any, settled: Collection[str] = ()) -> None:
    """`output` is in its stored form. For `settled`, see `apply_updates`."""
    case, run = step.case, step.run
    if run.timers or run.tasks or run.jobs or run.children:
        stop_waiting(step, "its activity has completed")
    if not step.node.updates:
        case.record(Produced(step.instance.key, run.id, output, True))
    elif not _update(step, output, settled):
        return
    route(step)


def _update(step: Step, output: Any, settled: Collection[str]) -> bool:
    again = step.run.updated
    try:
        conflicts = apply_updates(step, output, settled, again=again)
    except EVALUATION_ERRORS as error:
        step.case.record(Produced(*step.ids, step.case.keeper.seal(output), again))
        fail_to_evaluate(step, error)
        return False
    if conflicts:
        step.case.record(Produced(*step.ids, step.case.keeper.seal(output), again))
        names = " and ".join(map(repr, conflicts))
        message = f"{step.node.name!r} and a parallel branch assigned different values to {names}."
        trip(step, Trip("write_conflict", message, variables=tuple(conflicts)))
    return not conflicts


def route(step: Step) -> None:
    node, run = step.node, step.run
    if node.is_end:
        _end(step)
    elif run.steered_to is not None:
        target = step.graph.nodes[run.steered_to]
        if run.jumps:
            jump(step, target, "completed")
        else:
            _send_on(step, [target.id], "completed")
    elif targets := _fixed_targets(node):
        _send_on(step, targets, "completed")
    else:
        try:
            taken = _choose(node, node.routes, RunScope(step, {"output": run.output}))
        except EVALUATION_ERRORS as error:
            fail_to_evaluate(step, error)
            return
        if taken:
            _follow(step, taken, "completed")
        else:
            names = ", ".join(dict.fromkeys(repr(edge.target.name) for edge in node.routes))
            message = f"{node.name!r} completed, but the condition of none of its routes holds (to {names})."
            trip(step, Trip("no_route_matched", message))


@lru_cache(maxsize=16_384)
def _fixed_targets(node: Node) -> list[str]:
    """Where it always goes, or nothing if that has to be worked out each time."""
    if any(edge.when or edge.backward for edge in node.routes):
        return []
    return list(dict.fromkeys(edge.target.id for edge in node.routes))


def _end(step: Step) -> None:
    step.finish("completed")
    if step.node.kind == "STOP":
        conclude(step.case, step.instance, step.run.output)
    elif step.node.kind == "FAIL":
        message = str(step.run.output or f"The flow ended at {step.node.name!r}.")
        abort(step.case, step.instance, "failed", message, "end_fail", "the instance failed")


def _choose(node: Node, edges: list[Edge], scope: RunScope) -> list[Edge]:
    taken, matched = [], False
    for edge in edges:
        if edge.when is None:
            taken.append(edge)
        elif (not matched or node.definition.split == "ALL") and edge.when(scope):
            taken.append(edge)
            matched = True
    return [edge for edge in taken if not edge.otherwise] if matched else taken


def _follow(step: Step, edges: list[Edge], status: RunStatus) -> None:
    backward = [edge.target.id for edge in edges if edge.backward]
    if not backward:
        _send_on(step, list(dict.fromkeys(edge.target.id for edge in edges)), status)
        return
    # Going back undoes this run, and so would undo whatever it sent forward.
    run = step.run
    returned = Returned(step.node.id, run.sent_by, run.comment, run.output)
    said = {edge.rework for edge in edges if edge.backward}
    rework = said.pop() if len(said) == 1 else True in said or None
    move_back(step, MoveBack(tuple(dict.fromkeys(backward)), returned, False, rework))


def _send_on(step: Step, targets: list[str], status: RunStatus) -> None:
    step.finish(status, to=targets)
    step.show_route("FORWARD", targets)
    if step.node.kind == "INTENT":
        step.case.announce(step.instance, plan_of([step.graph.nodes[each] for each in targets], "intent"))


def fail_to_evaluate(step: Step, error: Exception) -> None:
    fail(step, Failure(str(error), "ExpressionError", retryable=False))


def backoff_ms(node: Node, failures: int) -> int:
    retry = node.definition.retry
    return min(milliseconds(retry.backoff) << min(failures - 1, 40), milliseconds(retry.max_backoff))


def fail(step: Step, failure: Failure, job: Job | None = None) -> None:
    """A `job` has had its retries. Any other failure may be followed by another attempt at the whole run."""
    case, node, run = step.case, step.node, step.run
    failure = Failure(case.message(failure.message), failure.type, failure.retryable, failure.outcome_unknown)
    why = f"its activity failed ({failure.type})"
    stop_waiting(step, why)
    if node.start is not None and run.role == "work":
        clear_group(step, why)
    case.record(Failed(*step.ids, failure))
    case.touch(step.instance, step.scope)
    if job is None and failure.retryable and run.failures < (node.definition.retry.attempts or 1):
        step.show("failed", failure.message)
        step.set_timer("retry", backoff_ms(node, run.failures))
        return
    message = f"{node.name!r} failed: {failure.message}"
    try:
        scope = step.names(error={"message": failure.message, "type": failure.type})
        taken = _choose(node, node.error_routes, scope)
    except EVALUATION_ERRORS as error:
        taken, message = [], f"{message} Its error routes failed too, {error}"
    if taken:
        _follow(step, taken, "failed")
    elif job is not None and failure.outcome_unknown and not job.idempotent:
        trip(step, unknown_outcome(step, job, f"got no answer ({failure.message})"), failure)
    else:
        trip(step, Trip("activity_failed", message, job=job), failure)
