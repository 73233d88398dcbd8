"""Going back: the target's run is replaced by a new one on the same basis, and its descendants fall."""

from collections.abc import Iterable

from trioflow.core.flow.joins import concerned_runs
from trioflow.core.flow.jumps import shorten_jump
from trioflow.core.flow.slots import (
    is_match,
    is_waiting,
    jumped_over,
    meeting_scopes,
    occupant,
    outer_scopes,
    work_ahead,
)
from trioflow.core.flow.start import defer, open_scope, outrun_by, start, stop_accepting
from trioflow.core.flow.undo import keep_late_routes_lost, undo
from trioflow.core.people.guards import allowance, trip
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import LosersKept, MovedBack
from trioflow.core.state.ledger import Move
from trioflow.core.state.lineage import ancestors, descendants
from trioflow.core.state.runs import Run, RunStatus, Scope
from trioflow.core.state.tasks import MoveBack, Trip
from trioflow.definition.graph import Node


def return_targets(ctx: RunContext) -> list[str]:
    """The activities that a person can send this run back to, oldest first."""
    instance, nodes = ctx.instance, ctx.graph.nodes
    parents = concerned_runs(ctx.decision, instance, ctx.run) if ctx.run.role == "parked" else ctx.run.parents
    earlier = (
        run
        for run in ancestors(instance, map(instance.runs.__getitem__, parents))
        if run.status not in ("live", "exited") and run.role != "mark"
    )
    targets = dict.fromkeys(nodes[run.activity] for run in earlier)
    return [node.id for node in targets if node.kind != "START" and not node.opens_matches]


def move_back(ctx: RunContext, move: MoveBack, *, counted: bool = True) -> None:
    """An answer to an escalation is not `counted` against the limits, which are there to get a person."""
    decision, instance, run = ctx.decision, ctx.instance, ctx.run
    if counted and (cause := _limit_in_the_way(ctx, move)):
        trip(ctx, cause)
        return
    ctx.show("routing")
    status: RunStatus = "failed" if run.error else "returned" if move.by_person else "completed"
    ctx.finish(status)
    ctx.show_route("RETURNED" if move.by_person else "BACKWARD", list(move.targets))
    why = f"the case went back to {' and '.join(move.targets)}"
    roots: list[Run] = []
    replaced: list[Run] = []
    skipped: list[tuple[Node, list[Run], list[Run]]] = []
    for target in map(ctx.graph.nodes.__getitem__, move.targets):
        decision.record(MovedBack(instance.key, target.id, counted))
        since = _path_since(ctx, target)
        led_here = next((each for each in reversed(since) if each.activity == target.id), None)
        if led_here is not None and is_match(instance, led_here):
            roots.append(led_here)  # Its LISTEN is still subscribed, and waits for the next signal.
        elif led_here is not None and led_here.role != "parked":
            replaced.append(instance.runs[led_here.entry or led_here.id])
        else:
            # No run of the target led here. What went on without it is undone all the same.
            roots += (each for each in since if target.onward & ctx.graph.nodes[each.activity].bit)
            earlier = ancestors(instance, [ctx.run])
            beside = occupant(instance, instance.scopes[_last_before(ctx, target, earlier).scope], target.id)
            if beside is not None and beside.role != "mark":
                replaced.append(beside)
            # A task inside a group can return to a join outside it that a person jumped from.
            scopes = meeting_scopes(instance, instance.scopes[(led_here or run).scope])
            skipped.append(
                (target, earlier, [instance.runs[each] for scope in scopes for each in scope.jumps])
            )
    keep_late_routes_lost(decision, instance, roots)
    for restarted in replace(ctx, replaced, why, _kind_of(ctx, move, roots + replaced), also=roots):
        defer(restarted, move.returned)
    for target, earlier, jumps in skipped:
        _take_back_jumps(ctx, target, jumps, why)
        standing = [each for each in earlier if each.id in instance.runs]
        if (started := _start_skipped(ctx, target, standing, why)) is not None:
            defer(started, move.returned)


def replace(
    ctx: RunContext,
    runs: list[Run],
    why: str,
    move: Move,
    *,
    also: Iterable[Run] = (),
    reruns_races: bool = False,
) -> list[RunContext]:
    """Undo the runs, and fill the slot of each whose basis still stands with a new run on that basis."""
    decision, instance = ctx.decision, ctx.instance
    scopes = {run.id: instance.scopes[run.scope] for run in runs}
    fallen = {run.id for run in descendants(instance, [*runs, *also])}
    restarting = {run.id: run for run in runs if fallen.isdisjoint(run.basis)}
    outrun = {run.id: outrun_by(instance, run) for run in runs if run.early}
    undo(decision, instance, [*runs, *also], why, move, replaced=restarting, reruns_races=reruns_races)
    steps = []
    for run in restarting.values():
        scope = scopes[run.id]
        if scope.id == run.id:
            scope = open_scope(decision, instance, instance.scopes[scope.parent], scope.kind, scope.place)
        steps.append(start(decision, instance, scope, ctx.graph.nodes[run.activity], run.basis))
        if run.early:
            stop_accepting(steps[-1], outrun[run.id], forced=run.forced)
            decision.record(LosersKept(*steps[-1].ids, run.losers))
    return steps


def _limit_in_the_way(ctx: RunContext, move: MoveBack) -> Trip | None:
    instance, graph = ctx.instance, ctx.graph
    for target in move.targets:
        node, limit = graph.nodes[target], f"backward:{target}"
        own = node.definition.max_backward
        size = graph.guards.max_backward if own is None else own
        if instance.moves_back_to.get(target, 0) >= (allowed := allowance(ctx, limit, size)):
            message = (
                f"{ctx.node.name!r} would go back to {node.name!r} again, "
                f"but its maxBackward of {allowed} is used up."
            )
            return Trip("backward_exhausted", message, limit, size, move=move)
    size = graph.guards.max_global_backward
    if instance.moves_back >= (allowed := allowance(ctx, "backward", size)):
        message = (
            f"{ctx.node.name!r} would go back, but the flow's maxGlobalBackward of {allowed} is used up."
        )
        return Trip("global_backward_exceeded", message, "backward", size, move=move)
    return None


def _kind_of(ctx: RunContext, move: MoveBack, roots: list[Run]) -> Move:
    if move.by_person or ctx.run.error or move.rework:
        return "rework"
    if move.rework is False:
        return "loop"
    # "Do it again" and "next instalment" look alike once a person has answered, or something has failed.
    undone = descendants(ctx.instance, roots)
    return "unknown" if any(run.answered or run.has_failure for run in undone) else "loop"


def _path_since(ctx: RunContext, target: Node) -> list[Run]:
    """The run and its ancestors. A loop's round reads only its own, however long the way to the loop was."""
    own = occupant(ctx.instance, ctx.scope, target.id)
    recent = [] if own is None else ancestors(ctx.instance, [ctx.run], since=own.id)
    return recent if recent and recent[0] is own else ancestors(ctx.instance, [ctx.run])


def _last_before(ctx: RunContext, target: Node, earlier: list[Run]) -> Run:
    """Of these runs, the latest in the innermost scope that could have led to the target."""
    instance, nodes = ctx.instance, ctx.graph.nodes
    before = (run for run in earlier if nodes[run.activity].leads_to(target))
    return max(
        before, key=lambda run: (len(list(outer_scopes(instance, instance.scopes[run.scope]))), run.id)
    )


def _take_back_jumps(ctx: RunContext, target: Node, jumps: list[Run], why: str) -> None:
    """A jump past the target now ends where its branch first meets the target's.

    h > middle > last     After `h` has jumped to `last`, going back to `middle` must not open `last` again.
    """
    graph = ctx.graph
    for jumper in [ctx.other(run) for run in jumps if run.jump_target and run.id in ctx.instance.runs]:
        landing = graph.nodes[jumper.run.jump_target[0]]
        shared = [each for each in jumped_over(graph, jumper.run, landing) if each.bit & target.onward]
        if jumper.run.id not in ctx.instance.runs:
            continue
        if jumper.node in shared:
            undo(ctx.decision, ctx.instance, [jumper.run], why)  # It left out the very join that it was from.
        elif shared:
            shorten_jump(jumper, max(shared, key=lambda each: each.onward.bit_count()), why)


def _start_skipped(ctx: RunContext, target: Node, earlier: list[Run], why: str) -> RunContext | None:
    """Start a target that has no run, unless other work is on its way there."""
    decision, instance = ctx.decision, ctx.instance
    if not any(ctx.graph.nodes[run.activity].leads_to(target) for run in earlier):
        return None
    before = _last_before(ctx, target, earlier)
    scope = instance.scopes[before.scope]
    if (mark := occupant(instance, scope, target.id)) is not None and mark.role == "mark":
        undo(decision, instance, [mark], why)
    if target.id in scope.slots or _is_on_its_way(ctx, scope, target):
        return None
    waiting = scope.unread.get(target.id, [before.id])
    started = start(decision, instance, scope, target, tuple(waiting[:1] if target.per_arrival else waiting))
    if target.is_strict:
        stop_accepting(started, forced=True)
    return started


def _is_on_its_way(ctx: RunContext, scope: Scope, target: Node) -> bool:
    scopes = list(meeting_scopes(ctx.instance, scope))
    if any(is_waiting(other, target) for other in scopes[1:]):
        return True
    moving, waiting = work_ahead(ctx.decision.family, ctx.graph, ctx.instance, scopes)
    return bool(moving & target.bit or waiting & target.inputs)
