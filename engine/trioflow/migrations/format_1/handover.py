"""At the end of a log: making the routes that wait in slots the very ones that waited as tokens.

Format 1 dropped and restored tokens, where slots keep marks. What a reader is shown depends on neither, so
they need agree only from here on, where new ids are free.
"""

from collections import defaultdict

from trioflow.core.flow.start import scope_for_arrival, stop_accepting
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import BlockedChanged, Deferred, LosersKept, Preempted, Rerouted
from trioflow.core.state.runs import Run
from trioflow.migrations.format_1 import facts as old
from trioflow.migrations.format_1.runs import Runs


def hand_over(runs: Runs) -> None:
    _start_held_work(runs)
    _restore_routes(runs)
    instance = runs.instance
    for run in [run for run in instance.runs.values() if run.early and run.scope]:
        stop_accepting(RunContext(runs.decision, instance, run))
    for run_id, overtaken in sorted(runs.tokens.overtaken.items(), reverse=True):
        if run_id in instance.runs:
            _block(runs, instance.runs[run_id], overtaken)
    _drop_routes(runs)


def _start_held_work(runs: Runs) -> None:
    """A pause held these tokens back, and they would have started their activity whatever else came."""
    decision, instance, tokens = runs.decision, runs.instance, runs.tokens
    nodes = decision.graph(instance).nodes
    together: defaultdict[tuple[str, old.Lane, int], list[old.Arrival]] = defaultdict(list)
    for source, waiting in tokens.waiting.items():
        for arrival in [each for each in waiting if each.direct or not each.via]:
            waiting.remove(arrival)
            together[arrival.to, arrival.lane, 0 if nodes[arrival.to].waits else source].append(arrival)
    # A match's join may have had an input from outside the match.
    for activity, lane, source in sorted(together, key=lambda each: len(each[1]), reverse=True):
        for depth in range(len(lane)) if together[activity, lane, source] and not source else ():
            if outer := together.get((activity, lane[:depth], 0)):
                together[activity, lane, source] += outer
                outer.clear()
    for (activity, _, _), arrivals in together.items():
        if arrivals:
            run, node = runs.fill_slot(activity, arrivals, decision.now_ms), nodes[activity]
            decision.record(Deferred(instance.key, run.id, arrivals[0].returned))
            if node.is_strict and len(arrivals) < node.inputs.bit_count():
                stop_accepting(RunContext(decision, instance, run))


def _restore_routes(runs: Runs) -> None:
    """Every token that waits must be a route that waits, at a slot that cancelled work does not hold."""
    instance = runs.instance
    for source, waiting in runs.tokens.waiting.items():
        for target in dict.fromkeys(arrival.to for arrival in waiting):
            run = instance.runs[source]
            runs.retire(runs.readers(source, target))
            if (occupant := instance.scopes[run.scope].slots.get(target)) is not None:
                runs.retire([instance.runs[occupant]])
            if target not in run.took and not runs.readers(source, target):
                runs.decision.record(Rerouted(instance.key, source, (*run.took, target)))


def _block(runs: Runs, blocker: Run, overtaken: list[old.Arrival]) -> None:
    """The work that a jump, a race or a group's end cut short holds its slots until that is undone."""
    decision, instance = runs.decision, runs.instance
    nodes = decision.graph(instance).nodes
    blocked: dict[int, None] = {}
    dropped: defaultdict[tuple[int, str, int], dict[int, None]] = defaultdict(dict)
    for arrival in overtaken:
        if (source := instance.runs.get(arrival.source)) is None:
            continue
        readers = runs.readers(source.id, arrival.to)
        blocked |= {run.id: None for run in readers if run.status == "cancelled" and run.role == "work"}
        if arrival.to in source.took and not readers and not runs.tokens.is_waiting(source.id, arrival.to):
            dropped[source.scope, arrival.to, source.id if nodes[arrival.to].per_arrival else 0][
                source.id
            ] = None
    for (scope_id, activity, _), basis in dropped.items():
        scope, node = instance.scopes[scope_id], nodes[activity]
        is_wanted = any(runs.tokens.is_waiting(each, activity) for each in scope.unread[activity])
        if node.per_arrival or not (activity in scope.slots or is_wanted):
            scope = scope_for_arrival(decision, instance, scope, node)
            blocked[mark := decision.next_id()] = None
            decision.record(Preempted(instance.key, mark, activity, scope.id, tuple(basis)))
    # A join that started early and then jumped has cut short two kinds of work, which were listed as one.
    if losers := tuple(each for each in blocked if blocker.early and _leads_to(runs, each, blocker)):
        decision.record(LosersKept(instance.key, blocker.id, losers))
    if others := tuple(sorted(blocked.keys() - losers)):
        decision.record(BlockedChanged(instance.key, blocker.id, others))


def _leads_to(runs: Runs, run_id: int, join: Run) -> bool:
    nodes = runs.decision.graph(runs.instance).nodes
    return nodes[runs.instance.runs[run_id].activity].leads_to(nodes[join.activity])


def _drop_routes(runs: Runs) -> None:
    """A route whose token is gone starts nothing. It stays only as a latecomer to a join that went early."""
    instance = runs.instance
    for scope in instance.scopes.values():
        for target, sources in list(scope.unread.items()):
            occupant = instance.runs.get(scope.slots.get(target, 0))
            if occupant is not None and instance.runs[occupant.entry or occupant.id].early:
                continue
            for source in [each for each in sources if not runs.tokens.is_waiting(each, target)]:
                others = [each for each in instance.runs[source].took if each != target]
                runs.decision.record(Rerouted(instance.key, source, others))
