"""Going back: the target's run is replaced by a new one on the same basis, and its descendants fall."""

from collections.abc import Iterable
from operator import or_

from trioflow.core.facts.routing import LosersKept, MovedBack
from trioflow.core.flow.jumps import shorten_jump
from trioflow.core.flow.slots import is_match, jumped_over, meeting_scopes, occupant, outer_scopes, work_ahead
from trioflow.core.flow.start import defer, open_scope, start, stop_accepting
from trioflow.core.flow.undo import undo
from trioflow.core.guards import allowance, trip
from trioflow.core.ledger import Move
from trioflow.core.lineage import ancestors, descendants
from trioflow.core.state import MoveBack, Run, RunStatus, Scope, Trip
from trioflow.core.step import Step
from trioflow.definition.graph import Node


def return_targets(step: Step) -> list[str]:
    """The activities that a person can send this run back to, oldest first."""
    nodes = step.graph.nodes
    earlier = (
        run
        for run in ancestors(step.instance, [step.run])[:-1]
        if run.status not in ("live", "exited") and run.role != "mark"
    )
    targets = (run.activity for run in earlier if nodes[run.activity].kind not in ("START", "LISTEN"))
    return list(dict.fromkeys(targets))


def move_back(step: Step, move: MoveBack, *, counted: bool = True) -> None:
    """An answer to an escalation is not `counted` against the limits, which are there to get a person."""
    case, instance, run = step.case, step.instance, step.run
    if counted and (cause := _limit_in_the_way(step, move)):
        trip(step, cause)
        return
    step.show("routing")
    status: RunStatus = "failed" if run.error else "returned" if move.by_person else "completed"
    step.finish(status)
    step.show_route("RETURNED" if move.by_person else "BACKWARD", list(move.targets))
    why = f"the case went back to {' and '.join(move.targets)}"
    roots: list[Run] = []
    replaced: list[Run] = []
    skipped: list[tuple[Node, list[Run]]] = []
    for target in map(step.graph.nodes.__getitem__, move.targets):
        case.record(MovedBack(instance.key, target.id, counted))
        since = _path_since(step, target)
        led_here = next((each for each in reversed(since) if each.activity == target.id), None)
        if led_here is not None and is_match(instance, led_here):
            roots.append(led_here)  # Its LISTEN is still subscribed, and waits for the next signal.
        elif led_here is not None and led_here.role != "parked":
            replaced.append(instance.runs[led_here.entry or led_here.id])
        else:
            # No run of the target led here. What went on without it is undone all the same.
            roots += (each for each in since if target.onward & step.graph.nodes[each.activity].bit)
            earlier = ancestors(instance, [step.run])
            beside = occupant(instance, instance.scopes[_last_before(step, target, earlier).scope], target.id)
            if beside is not None and beside.role != "mark":
                replaced.append(beside)
            skipped.append((target, earlier))
    for restarted in replace(step, replaced, why, _kind_of(step, move, roots + replaced), also=roots):
        defer(restarted, move.returned)
    for target, earlier in skipped:
        standing = [each for each in earlier if each.id in instance.runs]
        _take_back_jumps(step, target, standing, why)
        if (started := _start_skipped(step, target, standing, why)) is not None:
            defer(started, move.returned)


def replace(
    step: Step,
    runs: list[Run],
    why: str,
    move: Move,
    *,
    also: Iterable[Run] = (),
    reruns_races: bool = False,
) -> list[Step]:
    """Undo the runs, and fill the slot of each whose basis still stands with a new run on that basis."""
    case, instance = step.case, step.instance
    scopes = {run.id: instance.scopes[run.scope] for run in runs}
    fallen = {run.id for run in descendants(instance, [*runs, *also])}
    restarting = {run.id: run for run in runs if fallen.isdisjoint(run.basis)}
    undo(case, instance, [*runs, *also], why, move, replaced=restarting, reruns_races=reruns_races)
    steps = []
    for run in restarting.values():
        scope = scopes[run.id]
        if scope.id == run.id:
            scope = open_scope(case, instance, instance.scopes[scope.parent], scope.kind, scope.place)
        steps.append(start(case, instance, scope, step.graph.nodes[run.activity], run.basis))
        if run.early:
            stop_accepting(steps[-1])
            case.record(LosersKept(*steps[-1].ids, run.losers))
    return steps


def _limit_in_the_way(step: Step, move: MoveBack) -> Trip | None:
    instance, graph = step.instance, step.graph
    for target in move.targets:
        node, limit = graph.nodes[target], f"backward:{target}"
        own = node.definition.max_backward
        size = graph.guards.max_backward if own is None else own
        if instance.moves_back_to.get(target, 0) >= (allowed := allowance(step, limit, size)):
            message = (
                f"{step.node.name!r} would go back to {node.name!r} again, "
                f"but its maxBackward of {allowed} is used up."
            )
            return Trip("backward_exhausted", message, limit, size, move=move)
    size = graph.guards.max_global_backward
    if instance.moves_back >= (allowed := allowance(step, "backward", size)):
        message = (
            f"{step.node.name!r} would go back, but the flow's maxGlobalBackward of {allowed} is used up."
        )
        return Trip("global_backward_exceeded", message, "backward", size, move=move)
    return None


def _kind_of(step: Step, move: MoveBack, roots: list[Run]) -> Move:
    if move.by_person or step.run.error or move.rework:
        return "rework"
    if move.rework is False:
        return "loop"
    # "Do it again" and "next instalment" look alike once a person has answered.
    return "unknown" if any(run.answered for run in descendants(step.instance, roots)) else "loop"


def _path_since(step: Step, target: Node) -> list[Run]:
    """The run and its ancestors. A loop's round reads only its own, however long the way to the loop was."""
    own = occupant(step.instance, step.scope, target.id)
    recent = [] if own is None else ancestors(step.instance, [step.run], since=own.id)
    return recent if recent and recent[0] is own else ancestors(step.instance, [step.run])


def _last_before(step: Step, target: Node, earlier: list[Run]) -> Run:
    """Of these runs, the latest in the innermost scope that could have led to the target."""
    instance, nodes = step.instance, step.graph.nodes
    before = (run for run in earlier if nodes[run.activity].leads_to(target))
    return max(
        before, key=lambda run: (len(list(outer_scopes(instance, instance.scopes[run.scope]))), run.id)
    )


def _take_back_jumps(step: Step, target: Node, earlier: list[Run], why: str) -> None:
    """A jump that led here past the target now ends where its branch first meets the target's.

    h > middle > last     After `h` has jumped to `last`, going back to `middle` must not open `last` again.
    """
    graph = step.graph
    for jumper in [step.other(run) for run in earlier if run.jumped and run.took]:
        landing = graph.nodes[jumper.run.took[0]]
        shared = [each for each in jumped_over(graph, jumper.run, landing) if each.bit & target.onward]
        if shared and jumper.run.id in jumper.scope.unread.get(landing.id, ()):
            shorten_jump(jumper, max(shared, key=lambda each: each.onward.bit_count()), why)


def _start_skipped(step: Step, target: Node, earlier: list[Run], why: str) -> Step | None:
    """Start a target that has no run, unless other work is on its way there."""
    case, instance = step.case, step.instance
    if not any(step.graph.nodes[run.activity].leads_to(target) for run in earlier):
        return None
    before = _last_before(step, target, earlier)
    scope = instance.scopes[before.scope]
    if (mark := occupant(instance, scope, target.id)) is not None and mark.role == "mark":
        undo(case, instance, [mark], why)
    if target.id in scope.slots or _is_on_its_way(step, scope, target):
        return None
    waiting = scope.unread.get(target.id, [before.id])
    started = start(case, instance, scope, target, tuple(waiting[:1] if target.per_arrival else waiting))
    if target.is_strict:
        stop_accepting(started)
    return started


def _is_on_its_way(step: Step, scope: Scope, target: Node) -> bool:
    scopes = meeting_scopes(step.instance, scope)
    return bool(or_(*work_ahead(step.case.family, step.graph, step.instance, scopes)) & target.inputs)
