"""Taking out a finished activity that the new version lacks: the run before it inherits its routes."""

from trioflow.core.decision import Decision
from trioflow.core.state.facts.versions import RunRemoved
from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Run
from trioflow.core.versions.mapping import ActivityMapping


def remove_finished(decision: Decision, instance: InstanceState, mapping: ActivityMapping) -> list[str]:
    """The activities whose runs were taken out. `Plan` refuses the migration for any that had to stay."""
    removed = []
    for run in [each for each in instance.runs.values() if each.activity not in mapping]:
        if _is_link(instance, mapping, run) and not _is_needed(decision, instance, mapping, run):
            decision.record(RunRemoved(instance.key, run.id))
            removed.append(run.activity)
    return removed


def _is_link(instance: InstanceState, mapping: ActivityMapping, run: Run) -> bool:
    """Whether it only passed the case on, and the new version goes straight to where it went.

    A new activity in its place is more likely a rename that `renames` lacks.
    """
    if run.status != "completed" or run.role != "work" or not run.took or len(run.parents) != 1:
        return False
    before, followers = instance.runs[run.parents[0]], [instance.runs[each] for each in run.followers]
    if before.activity not in mapping or before.scope != run.scope or run.activity not in before.took:
        return False
    onward = {node.id for node in mapping[before.activity].successors()}
    return (
        not (run.early or run.jumped or before.jumped or before.steered_to or before.status != "completed")
        and all(
            each not in before.took and (each not in mapping or mapping[each].id in onward)
            for each in run.took
        )
        and all(
            each.role == "work" and run.id in each.basis and before.id not in each.parents
            for each in followers
        )
    )


def _is_needed(decision: Decision, instance: InstanceState, mapping: ActivityMapping, run: Run) -> bool:
    """Whether going back, or the search for write conflicts, may yet read the run."""
    held, runs = decision.family.ledger.held, instance.runs.values()
    return bool(
        run.id in held
        or -run.id in held
        or run.returned
        or run.heard
        or run.reversals
        or (run.answered and not run.followers)
        or mapping.old.nodes[run.activity].updates
        or any(run.id in writers for writers in instance.writers.values())
        or any(
            run.id in ids
            for each in runs
            for ids in (each.blocked, each.losers, *(each.displaced or {}).values())
        )
        or any(one.run == run.id for each in runs for one in (*each.reversals, *(each.inner_reversals or ())))
    )
