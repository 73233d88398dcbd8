"""Filling a slot. Beginning the run's work is a step of its own, which a pause can put off."""

from collections.abc import Iterable, Iterator
from itertools import count, dropwhile

from trioflow.core.decision import Decision
from trioflow.core.flow.slots import is_waiting, outer_scopes, work_ahead
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import Deferred, Preempted, ScopeOpened, Started, StartedEarly
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ledger import arrival_place
from trioflow.core.state.runs import Run, Scope, ScopeKind
from trioflow.core.state.tasks import Returned
from trioflow.definition.graph import Node


def start(
    decision: Decision, instance: InstanceState, scope: Scope, node: Node, basis: tuple[int, ...]
) -> RunContext:
    run_id = decision.next_id()
    decision.record(Started(instance.key, run_id, node.id, scope.id, basis, decision.now_ms))
    return RunContext(decision, instance, instance.runs[run_id])


def defer(ctx: RunContext, returned: Returned | None = None) -> None:
    ctx.decision.record(Deferred(*ctx.ids, returned))


def open_scope(
    decision: Decision, instance: InstanceState, parent: Scope, kind: ScopeKind, place: str
) -> Scope:
    """The caller must add the scope's first run next, since the two share an id."""
    scope_id = decision.next_id()
    decision.record(ScopeOpened(instance.key, scope_id, parent.id, kind, place))
    return instance.scopes[scope_id]


def scope_for_arrival(decision: Decision, instance: InstanceState, scope: Scope, node: Node) -> Scope:
    """An END or a `join: EACH` starts for every arrival. The first has the slot, and each other a scope."""
    if node.id not in scope.slots:
        return scope
    if node.is_end:
        return open_scope(decision, instance, scope, "arrival", scope.place)
    taken = {instance.scopes[inner].place for inner in scope.inner}
    name = instance.first_ids.get(node.id, node.id)
    places = (scope.place + arrival_place(name, number) for number in count(2))
    return open_scope(
        decision, instance, scope, "arrival", next(each for each in places if each not in taken)
    )


def lacks_inputs(ctx: RunContext) -> bool:
    """Whether the run's own scope has left one of its inputs empty."""
    own = sum(ctx.instance.runs[source].scope == ctx.run.scope for source in ctx.run.basis)
    return own < ctx.node.inputs.bit_count()


def stop_accepting(ctx: RunContext, outrun: Iterable[Scope] | None = None, *, forced: bool = False) -> None:
    """The run has started without some inputs, and they must not start it again when they come.

    start > listen, h;  listen, h > first     If a match wins, `h` must not start `first` outside the match.

    A run that replaces another has `outrun` the same scopes as that one had.
    """
    decision, instance = ctx.decision, ctx.instance
    decision.record(StartedEarly(*ctx.ids, forced))
    for outer in _on_their_way(ctx) if outrun is None else outrun:
        if ctx.node.id not in outer.slots:
            mark = decision.next_id()
            decision.record(Preempted(instance.key, mark, ctx.node.id, outer.id, (), (ctx.run.id,)))
            decision.record(StartedEarly(instance.key, mark, forced))


def outrun_by(instance: InstanceState, run: Run) -> list[Scope]:
    """The scopes in which `stop_accepting` left a mark for the run."""
    followers = map(instance.runs.__getitem__, run.followers)
    return [instance.scopes[each.scope] for each in followers if each.role == "mark" and each.early]


def _on_their_way(ctx: RunContext) -> Iterator[Scope]:
    """Each arrival at a `join: EACH` has a race of its own, so only the scopes around a match count."""
    around = [ctx.scope, *outer_scopes(ctx.instance, ctx.scope)] if lacks_inputs(ctx) else []
    for outer in list(dropwhile(lambda scope: scope.kind != "match", around))[1:]:
        moving, waiting = work_ahead(ctx.decision.family, ctx.graph, ctx.instance, [outer])
        if is_waiting(outer, ctx.node) or (moving | waiting) & ctx.node.inputs:
            yield outer
