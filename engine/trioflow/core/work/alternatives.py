"""The earlier calls that a new one could be taking the place of.

The engine cannot tell which skills, tools or flows do the same job. So a call that going back undid, and that
nothing has matched, is weighed against every new call in the work that is done again, unless it is sure to
come again itself. A call whose outcome is unknown is weighed against its agent's other tools, and against the
later work that its success might not have led to.

enter > card or wire > review     `card` has paid, and a corrected entry leads to `wire`: the guard asks.
enter > (fee) > card > review     The correction adds `fee`, and `card` is sure to follow: nobody is asked.
card > end; card ! wire > end     `card` times out, and its error route leads to `wire`: the guard asks.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import product
from operator import and_, or_

from trioflow.core.flow.slots import is_waiting, meeting_scopes
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts import run_and_callers
from trioflow.core.state.ledger import (
    Effect,
    callee_of,
    enclosing_paths,
    in_dropped_matches,
    is_same_work,
    is_within_family,
    match_of,
    without_arrivals,
)
from trioflow.core.state.lineage import descends
from trioflow.core.work.effects import place_of
from trioflow.core.work.places import activities_in, makes_call
from trioflow.definition.graph import Edge, Graph, Node, with_groups


def left_behind(ctx: RunContext, work: str) -> Iterator[Iterator[str]]:
    """For each other work, the keys of its questioned calls that a call of `work` could replace."""
    family = ctx.decision.family
    ledger, own = family.ledger, without_arrivals(work)
    callers = [RunContext(ctx.decision, *each) for each in run_and_callers(family, ctx.instance, ctx.run.id)]
    for item_path in enclosing_paths(ctx.instance.item_path):
        for other in ledger.questioned_beside(item_path, own):
            if "/" not in other or is_within_family(other) != is_within_family(work):
                continue
            keys = ledger.questioned[item_path][other]
            if not is_same_work(other, own) and _could_replace(
                callers, own, without_arrivals(other), len(keys)
            ):
                effects = map(ledger.effects.__getitem__, keys)
                yield (each.key for each in effects if _is_replaced(callers, work, each))


def _could_replace(callers: list[RunContext], work: str, other: str, open_calls: int) -> bool:
    ctx, match, other_match = callers[0], match_of(work), match_of(other)
    allowed = ctx.decision.family.ledger.allowed_beside.get(other, {})
    is_allowed = not allowed.keys().isdisjoint((work, *in_dropped_matches(work)))
    if is_allowed or not (match.startswith(other_match) or other_match.startswith(match)):
        return False
    caller = next(each for each in callers if other.startswith(without_arrivals(each.instance.place)))
    within = other.removeprefix(without_arrivals(caller.instance.place))
    path = list(activities_in(ctx.decision.program, caller.instance, within))
    if not path or path[0] is caller.node:
        return True
    # A person has been told of the earlier call, and this is a different one that could have followed it.
    if allowed and _could_follow(path[0], caller.node) and callee_of(work) != callee_of(other):
        return False
    # Work that is sure to come again is only sure to make one call.
    return open_calls > 1 or not (makes_call(path[-1], callee_of(other)) and _is_sure_to_come(caller, path))


def _is_done_again(callers: list[RunContext], work: str, earlier: Effect) -> bool:
    """Whether the new call lies in the work that the earlier call's undoing led to."""
    if not earlier.redone_from:
        return work.startswith(earlier.work.removesuffix(callee_of(earlier.work)))
    for place in earlier.redone_from:
        caller = next(each for each in callers if place.startswith(each.instance.place))
        program, instance = caller.decision.program, caller.instance
        within = place.removeprefix(instance.place)
        if (target := next(activities_in(program, instance, within), None)) is None:
            return True  # A migration has removed it.
        lane = f"/{within}".partition(f"/{instance.first_ids.get(target.id, target.id)}/")[0]
        if f"/{caller.place}".startswith(f"{lane}/") and (
            target is caller.node or _leads_to(target, caller.node)
        ):
            return True
    return False


def _is_replaced(callers: list[RunContext], work: str, earlier: Effect) -> bool:
    if earlier.is_inherited:
        return True
    origins = list(_gone_on_from(callers, earlier))
    if any(_is_compensated(origin) for origin, _ in origins):
        return False
    if _is_done_again(callers, work, earlier):
        return True
    # One that succeeded and is not undone is open because its repeat failed, so the case takes it for unmade.
    is_given_up = earlier.outcome == "unknown" or not earlier.redone_from
    return is_given_up and not all(_follows_success(origin, ctx.node) for origin, ctx in origins)


def _gone_on_from(callers: list[RunContext], earlier: Effect) -> Iterator[tuple[RunContext, RunContext]]:
    """Each ended run in which the earlier call was made, with the caller that comes after it."""
    for ctx, holder in product(callers, earlier.holders):
        run = ctx.instance.runs.get(abs(holder))
        if run is None or run.status == "live":
            continue
        origin = RunContext(ctx.decision, ctx.instance, run)
        # Nothing descends from the loser of a race.
        is_before = _leads_to(origin.node, ctx.node) and (run.status == "cancelled" or descends(ctx.run, run))
        if is_before and _was_made_in(origin, earlier):
            yield origin, ctx


def _was_made_in(ctx: RunContext, effect: Effect) -> bool:
    """A run also holds the effects of later runs that were undone. A place does not name its groups."""
    if ctx.node.start is None:
        return effect.work.startswith(place_of(ctx))
    within = effect.work.removeprefix(ctx.instance.place)
    return ctx.node in with_groups(next(activities_in(ctx.decision.program, ctx.instance, within), None))


def _is_compensated(origin: RunContext) -> bool:
    taken = [edge for edge in origin.node.error_routes if edge.target.id in origin.run.took]
    return origin.run.status == "failed" and bool(taken) and all(edge.rework is False for edge in taken)


def _follows_success(origin: RunContext, later: Node) -> bool:
    after_success = _surely_after(origin.node.routes, _surely_reached(origin.graph))
    return any(after_success & each.bit for each in with_groups(later))


def _could_follow(node: Node, other: Node) -> bool:
    """Whether `other` can come after the success of `node`."""
    routes = (edge for each in with_groups(node) for edge in each.routes)
    return any(not edge.backward and _leads_to(edge.target, other) for edge in routes)


def _leads_to(node: Node, other: Node) -> bool:
    later = list(with_groups(other))
    return node in later or any(each.leads_to(ahead) for each in with_groups(node) for ahead in later)


def _is_sure_to_come(ctx: RunContext, path: list[Node]) -> bool:
    """`path` is the earlier call's activity in this instance, and those in the children below it."""
    if any(node.kind in ("CHAT", "EACH") for node in path):
        return False  # A model may not call the tool again, and the item may have left the list.
    if _leads_to(path[0], ctx.node):
        return False  # It has been passed, and a branch that still leads to it will be late.
    instance, graph, program = ctx.instance, ctx.graph, ctx.decision.program
    around = [ctx.run, *instance.groups_around(ctx.run)]
    sure, reached = _surely_reached(graph), 0
    for scope in (each for run in around for each in meeting_scopes(instance, instance.scopes[run.scope])):
        for run in map(instance.runs.__getitem__, scope.live):
            if run.role != "parked" and not ctx.decision.family.is_listening(graph.nodes[run.activity], run):
                reached |= sure[graph.nodes[run.activity]]
        for name in scope.unread:
            if is_waiting(scope, graph.nodes[name]) and not graph.nodes[name].is_strict:
                reached |= sure[graph.nodes[name]]
    entered = {run.activity for run in around}
    children = [
        each for node in path[1:] for each in program.graphs.values() if each.nodes.get(node.id) is node
    ]
    return _is_among(graph, path[0], reached, entered) and all(
        _is_among(each, node, _surely_reached(each)[each.start], set())
        for each, node in zip(children, path[1:], strict=True)
    )


def _is_among(graph: Graph, node: Node, reached: int, entered: set[str]) -> bool:
    """Work that leads to a race can be cancelled by it."""
    if any(each.quorum for each in graph.select(node.onward & ~node.bit)):
        return False
    if (group := node.group) is None or group.start is None or group.id in entered:
        return bool(reached & node.bit)
    return bool(_surely_reached(graph)[group.start] & node.bit) and _is_among(graph, group, reached, entered)


@lru_cache(maxsize=64)
def _surely_reached(graph: Graph) -> dict[Node, int]:
    """For each activity, as bits, those that it leads to whatever conditions say, and if it fails too."""
    sure: dict[Node, int] = {}
    for node in sorted(graph.nodes.values(), key=lambda each: each.onward.bit_count()):
        can_go_round = any(not edge.backward for edge in node.error_routes)
        after_failure = _surely_after(node.error_routes, sure) if can_go_round else -1
        sure[node] = node.bit | _surely_after(node.routes, sure) & after_failure
    return sure


def _surely_after(edges: list[Edge], sure: dict[Node, int]) -> int:
    forward = [edge for edge in edges if not edge.backward]
    always = [sure[edge.target] for edge in forward if edge.condition is None and not edge.otherwise]
    choices = [sure[edge.target] for edge in forward if edge.condition is not None or edge.otherwise]
    must_choose = choices and (not always or any(edge.otherwise for edge in forward))
    return reduce(or_, always, reduce(and_, choices) if must_choose else 0)
