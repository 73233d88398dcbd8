"""Filling a slot. Beginning the run's work is a step of its own, which a pause can put off."""

from itertools import count, dropwhile

from trioflow.core.case import Case
from trioflow.core.facts.routing import Deferred, Preempted, ScopeOpened, Started, StartedEarly
from trioflow.core.flow.slots import is_waiting, outer_scopes, work_ahead
from trioflow.core.state import Instance, Returned, Scope, ScopeKind
from trioflow.core.step import Step
from trioflow.definition.graph import Node


def start(case: Case, instance: Instance, scope: Scope, node: Node, basis: tuple[int, ...]) -> Step:
    run_id = case.next_id()
    case.record(Started(instance.key, run_id, node.id, scope.id, basis, case.now_ms))
    case.touch(instance, scope)
    if len(instance.scopes) > 1:
        for source in map(instance.runs.__getitem__, basis):
            if source.scope != scope.id and node.id in source.took:
                case.touch(instance, instance.scopes[source.scope])
    return Step(case, instance, instance.runs[run_id])


def defer(step: Step, returned: Returned | None = None) -> None:
    step.case.record(Deferred(*step.ids, returned))


def open_scope(case: Case, instance: Instance, parent: Scope, kind: ScopeKind, place: str) -> Scope:
    """Its first run must be added at once."""
    scope_id = case.next_id()
    case.record(ScopeOpened(instance.key, scope_id, parent.id, kind, place))
    return instance.scopes[scope_id]


def scope_for_arrival(case: Case, instance: Instance, scope: Scope, node: Node) -> Scope:
    """An END or a `join: EACH` starts for every arrival. The first has the slot, and each other a scope."""
    if node.id not in scope.slots:
        return scope
    if node.is_end:
        return open_scope(case, instance, scope, "arrival", scope.place)
    taken = {instance.scopes[inner].place for inner in scope.inner}
    places = (f"{scope.place}{node.id}/{number}/" for number in count(2))
    return open_scope(case, instance, scope, "arrival", next(each for each in places if each not in taken))


def lacks_inputs(step: Step) -> bool:
    """Whether the run's own scope has left one of its inputs empty."""
    own = sum(step.instance.runs[source].scope == step.run.scope for source in step.run.basis)
    return own < step.node.inputs.bit_count()


def stop_accepting(step: Step) -> None:
    """The run has started without some inputs, and they must not start it again when they come.

    start > listen, h;  listen, h > first     If a match wins, `h` must not start `first` outside the match.
    """
    case, instance, node = step.case, step.instance, step.node
    case.record(StartedEarly(*step.ids))
    around = [step.scope, *outer_scopes(instance, step.scope)] if lacks_inputs(step) else []
    # Each arrival at a `join: EACH` has a race of its own, so only the scopes around a match are marked.
    for outer in list(dropwhile(lambda scope: scope.kind != "match", around))[1:]:
        moving, waiting = work_ahead(case.family, step.graph, instance, [outer])
        if node.id not in outer.slots and (is_waiting(outer, node) or (moving | waiting) & node.inputs):
            mark = case.next_id()
            case.record(Preempted(instance.key, mark, node.id, outer.id, (), (step.run.id,)))
            case.record(StartedEarly(instance.key, mark))
            case.touch(instance, outer)
