"""Folding finished LISTEN matches out of the state, which would otherwise grow by whole branches."""

from trioflow.core.decision import Decision
from trioflow.core.flow.slots import has_run_out, outer_scopes
from trioflow.core.state.facts.routing import MatchesFolded
from trioflow.core.state.family import InstanceState
from trioflow.core.state.lineage import descendants
from trioflow.core.state.runs import Run, Scope
from trioflow.core.work import effects


def fold_match(decision: Decision, instance: InstanceState, match: Scope) -> None:
    """Note that a match has finished, and drop earlier ones whose runs `outputs` no longer shows."""
    parent = instance.scopes[match.parent]
    if match.id in parent.finished_matches or not _stands_alone(decision, instance, match):
        return
    kept: list[int] = []
    folded: list[int] = []
    shown: set[tuple[str, str, bool]] = set()
    writers = {run_id for run_ids in instance.writers.values() for run_id in run_ids}
    for scope_id in sorted([*parent.finished_matches, match.id], reverse=True):
        scope = instance.scopes.get(scope_id)
        if scope is None or (scope is not match and not _is_still_finished(decision, instance, scope)):
            continue
        runs = _runs_of(instance, scope)
        own = {(run.activity, run.status, run.output is None) for run in runs}
        if own <= shown and writers.isdisjoint(run.id for run in runs):
            # The LISTEN keeps their effects, as it would those of an earlier round.
            effects.undo(decision, instance, runs, "loop")
            folded += (run.id for run in runs)
        else:
            kept.append(scope_id)
            shown |= own
    decision.record(MatchesFolded(instance.key, parent.id, tuple(kept), folded))


def _runs_of(instance: InstanceState, match: Scope) -> list[Run]:
    return descendants(instance, [instance.runs[match.id]])


def _is_still_finished(decision: Decision, instance: InstanceState, match: Scope) -> bool:
    is_idle = has_run_out(decision.family, decision.graph(instance), instance, match)
    return is_idle and _stands_alone(decision, instance, match)


def _stands_alone(decision: Decision, instance: InstanceState, match: Scope) -> bool:
    """Whether the match is tied to no run outside it, holds no listener, and has nothing to recall."""
    nodes, runs = decision.graph(instance).nodes, _runs_of(instance, match)
    scopes = {match.id, *(inner.id for inner in instance.inner_scopes(match, groups=True))}
    return not _may_be_cut_short_from_outside(instance, match, runs) and all(
        run.scope in scopes
        and run.status != "live"
        and not run.heard
        and not (run.sent_by and "WITHDRAW" in nodes[run.activity].config.operations)
        and all(
            instance.runs[other].scope in scopes
            for other in (*run.blocked, *run.losers, *(() if run.id == match.id else run.parents))
            if other in instance.runs
        )
        for run in runs
    )


def _may_be_cut_short_from_outside(instance: InstanceState, match: Scope, runs: list[Run]) -> bool:
    """Such work starts again if the jump or the race that cancelled it is undone."""
    cut_short_inside = {other for run in runs for other in (*run.blocked, *run.losers)}
    if all(run.status != "cancelled" or run.id in cut_short_inside for run in runs):
        return False
    outside = (
        instance.runs[run_id]
        for scope in outer_scopes(instance, match)
        for run_id in (*scope.jumps, *scope.slots.values())
    )
    return any(run.blocked or instance.runs[run.entry or run.id].losers for run in outside)
