"""Emptying slots. A run falls with all that descends from it, and frees the work that it cut short."""

from collections.abc import Collection, Iterable

from trioflow.core.decision import Decision
from trioflow.core.flow.slots import has_run_out, is_match
from trioflow.core.flow.start import defer
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import Reopened, Rerouted, Undone
from trioflow.core.state.facts.signals import MatchDropped, SignalsGivenBack
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ledger import Move
from trioflow.core.state.lineage import descendants
from trioflow.core.state.runs import Run
from trioflow.core.work import effects
from trioflow.core.work.cancel import cancel


def undo(
    decision: Decision,
    instance: InstanceState,
    roots: Iterable[Run],
    why: str,
    move: Move = "rework",
    *,
    replaced: Collection[int] = (),
    reruns_races: bool = False,
) -> None:
    """The losers of the `replaced` runs stay lost, for the runs that take their slots to inherit.

    A race's losers stay lost unless `reruns_races`. Otherwise one of them could win at once, and so cut short
    the very branch that the instance has gone back into.
    """
    roots = list(roots)
    revived: list[int] = []
    while fallen := descendants(instance, roots):
        roots, fallen_ids = [], {run.id for run in fallen}
        for run in fallen:
            is_final = not reruns_races and _is_won_race(decision, instance, run)
            # A mark's parent is the race itself, which is not over if it is only being replaced.
            kept = replaced if run.role == "mark" else ()
            if is_final and any(each in fallen_ids and each not in kept for each in run.parents):
                _drop_late_routes(decision, instance, run)
            freed = run.blocked if is_final or run.id in replaced else run.blocked + run.losers
            roots += (instance.runs[each] for each in freed if each in instance.runs)
        _take_out(decision, instance, fallen, why, move)
        revived += (run.entry for run in fallen if run.entry)
        roots = [run for run in roots if run.id in instance.runs]
        # The matches of a LISTEN that was cut short still stand, so it listens on and is not undone.
        revived += (run.id for run in roots if _is_listener(decision, instance, run))
        roots = [run for run in roots if not _is_listener(decision, instance, run)]
    for run_id in revived:
        if run_id in instance.runs and instance.runs[run_id].status != "live":
            reopen(RunContext(decision, instance, instance.runs[run_id]))


def keep_late_routes_lost(decision: Decision, instance: InstanceState, falling: Iterable[Run]) -> None:
    """For runs that a move back undoes while their parents stand. A late route must not win such a race."""
    for run in falling:
        if _is_won_race(decision, instance, run):
            _drop_late_routes(decision, instance, run)


def release(decision: Decision, instance: InstanceState, marks: Iterable[Run], why: str) -> None:
    """Let work that was cut short start again, although what cut it short still stands."""
    for mark in marks:
        if mark.id in instance.runs and _is_listener(decision, instance, mark):
            reopen(RunContext(decision, instance, mark))
        elif mark.id in instance.runs:
            undo(decision, instance, [mark], why)


def clear_group(group: RunContext, why: str) -> None:
    """Undo all inside a group whose entry is live."""
    undo(group.decision, group.instance, group.instance.first_inside(group.run), why)


def _is_listener(decision: Decision, instance: InstanceState, run: Run) -> bool:
    node = decision.graph(instance).nodes[run.activity]
    return node.opens_matches and run.role == "work" and not is_match(instance, run)


def _is_won_race(decision: Decision, instance: InstanceState, run: Run) -> bool:
    return run.early and not run.forced and bool(decision.graph(instance).nodes[run.activity].quorum)


def _drop_late_routes(decision: Decision, instance: InstanceState, race: Run) -> None:
    for source in list(instance.scopes[race.scope].unread.get(race.activity, ())):
        others = [target for target in instance.runs[source].took if target != race.activity]
        decision.record(Rerouted(instance.key, source, others, (race.activity,)))


def _take_out(decision: Decision, instance: InstanceState, fallen: list[Run], why: str, move: Move) -> None:
    unfinished = _unfinished_matches(decision, instance, fallen) if move == "unknown" else set()
    for run in fallen:
        if run.status == "live":
            cancel(RunContext(decision, instance, run), why)
    fallen_ids = {run.id for run in fallen}
    for run in fallen:
        if matches := [match for match in run.heard or () if move == "rework" or match in unfinished]:
            decision.record(SignalsGivenBack(instance.key, run.id, matches))
        if (
            is_match(instance, run)
            and run.basis[0] not in fallen_ids
            and run.id in (instance.runs[run.basis[0]].heard or ())
        ):
            decision.record(MatchDropped(instance.key, run.basis[0], run.id))
    effects.undo(decision, instance, fallen, move)
    decision.record(Undone(instance.key, [run.id for run in fallen]))


def _unfinished_matches(decision: Decision, instance: InstanceState, fallen: list[Run]) -> set[int]:
    """The falling matches that still have work. Their signals are given back even if a new round begins."""
    matches = (instance.scopes[run.id] for run in fallen if is_match(instance, run))
    return {
        each.id
        for each in matches
        if not has_run_out(decision.family, decision.graph(instance), instance, each)
    }


def reopen(ctx: RunContext) -> None:
    """A group or a LISTEN begins to wait afresh, and keeps the runs that it holds."""
    ctx.decision.record(Reopened(*ctx.ids))
    if ctx.node.start is None:
        defer(ctx)
        return
    ctx.show("executing")
    if ctx.timeout_ms is not None:
        ctx.set_timer("deadline", ctx.timeout_ms)
