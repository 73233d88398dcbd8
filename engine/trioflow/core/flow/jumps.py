"""Cutting short the work that a jump or a quorum has made pointless.

That work stays, as a cancelled run or a mark, for as long as the run that blocked it stands.
"""

from collections.abc import Callable

from trioflow.core.flow.slots import is_waiting, meeting_scopes, passed_joins
from trioflow.core.flow.start import scope_for_arrival
from trioflow.core.flow.undo import clear_group, keep_late_routes_lost, release, undo
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import BlockedChanged, Preempted, Rerouted, RouteCancelled
from trioflow.core.state.runs import RunStatus, Scope
from trioflow.core.work.cancel import cancel
from trioflow.definition.graph import Node
from trioflow.errors import Conflict


def jump(ctx: RunContext, target: Node, status: RunStatus) -> None:
    ctx.show("routing")
    ctx.finish(status, to=[target.id], jumped=True)
    ctx.show_route("SPECIAL_SEND", [target.id])
    if pointless := _made_pointless(ctx, target):
        why = f"{ctx.node.name!r} jumped ahead to {target.name!r}"
        ctx.decision.record(
            BlockedChanged(*ctx.ids, cut_short(ctx, lambda node: bool(node.bit & pointless), why))
        )


def shorten_jump(jumper: RunContext, target: Node, why: str) -> None:
    """The jump now ends at an activity that it had gone over. What started on it is undone."""
    decision, instance, nodes = jumper.decision, jumper.instance, jumper.graph.nodes
    # Other followers only name the jumper as a branch that went elsewhere, which it still is.
    followers = [instance.runs[each] for each in jumper.run.followers]
    landed = [run for run in followers if run.activity in jumper.run.took or run.role == "exit"]
    keep_late_routes_lost(decision, instance, landed)
    undo(decision, instance, [run for run in landed if (run.role, run.status) != ("parked", "live")], why)
    pointless = _made_pointless(jumper, target)
    blocked = [instance.runs[each] for each in jumper.run.blocked if each in instance.runs]
    freed = [run for run in blocked if not nodes[run.activity].bit & pointless]
    decision.record(Rerouted(*jumper.ids, [target.id]))
    decision.record(BlockedChanged(*jumper.ids, tuple(run.id for run in blocked if run not in freed)))
    release(decision, instance, freed, why)


def decided_join(ctx: RunContext, target: Node) -> Node | None:
    """A join on the way to the target that has gone on without this branch. No jump can pass it."""
    instance = ctx.instance
    for join in passed_joins(ctx.graph, ctx.run, target):
        for scope in meeting_scopes(instance, ctx.scope):
            if join.id in scope.slots:
                run = instance.runs[scope.slots[join.id]]
                # A mark only repeats what one match decided, which is nothing to the other matches.
                if run.role != "mark" and instance.runs[run.entry or run.id].early:
                    return join
    return None


def special_targets(ctx: RunContext) -> list[str]:
    """Those that a jump can still reach."""
    nodes = ctx.graph.nodes
    return [each for each in ctx.node.config.special_targets if decided_join(ctx, nodes[each]) is None]


def require_open_way(ctx: RunContext, target: str) -> None:
    if (join := decided_join(ctx, ctx.graph.nodes[target])) is not None:
        message = f"No jump can pass {join.name!r}, which has already gone on without this branch."
        raise Conflict(message, code="invalid_target")


def _made_pointless(jumper: RunContext, target: Node) -> int:
    """As bits: the joins that the jump passes, all that leads to them, and their way on to the target."""
    joins = passed_joins(jumper.graph, jumper.run, target)
    passed = sum(join.bit for join in joins)
    return sum(
        node.bit
        for node in jumper.graph.nodes.values()
        if node.onward & passed or (node.leads_to(target) and any(join.leads_to(node) for join in joins))
    )


def cut_short(ctx: RunContext, is_pointless: Callable[[Node], bool], why: str) -> tuple[int, ...]:
    """Stop the work at these activities, in every scope that the run's own can meet, and return its runs."""
    decision, instance, nodes = ctx.decision, ctx.instance, ctx.graph.nodes
    blocked = []
    for scope in list(meeting_scopes(instance, ctx.scope)):
        for other in [ctx.other(instance.runs[each]) for each in scope.live]:
            if other.run.status != "live" or other.is_listening or not is_pointless(other.node):
                continue
            if other.run.role == "parked":
                undo(decision, instance, [other.run], why)
                continue
            if other.node.start is not None and other.run.role == "work":
                clear_group(other, why)
            cancel(other, why)
            blocked.append(other.run.id)
        for node in [nodes[target] for target in scope.unread]:
            if is_waiting(scope, node) and is_pointless(node):
                blocked += _preempt(ctx, scope, node)
    return tuple(blocked)


def _preempt(ctx: RunContext, scope: Scope, node: Node) -> list[int]:
    decision, instance = ctx.decision, ctx.instance
    marks = []
    for source in list(scope.unread[node.id]):
        if node.per_arrival:
            home = scope_for_arrival(decision, instance, scope, node)
            marks.append(decision.next_id())
            decision.record(Preempted(instance.key, marks[-1], node.id, home.id, (source,)))
        else:
            marks.append(decision.next_id())
            decision.record(RouteCancelled(instance.key, marks[-1], node.id, source))
    return marks
