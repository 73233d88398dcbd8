"""Partial-order reduction: if one run's next step commutes with all other work, only it is tried.

    start > a, b > join      If `a` and `b` share nothing, "a, then b" finds all that "b, then a" would.

Work that waits for a run cannot come before it, so only the rest of other runs' futures counts. No story
returns to an earlier state, since moves back are counted, so no run is put off for ever. An END that stops a
root instance counts as no clash unless a property reads the ending: the search then makes sure that one of
the chosen steps lets all other work go on.
"""

from collections.abc import Mapping, Sequence

from trioflow.core.decision import Decision
from trioflow.core.state.runs import Run
from trioflow.sim.verify.flows.choices import Choice, Owner
from trioflow.sim.verify.flows.futures import Futures


def independent_run(
    decision: Decision, choices: Sequence[Choice], futures: Mapping[str, Futures], people_can_deviate: bool
) -> Owner | None:
    owners = [each.owner for each in choices]
    if any(each.step.do == "recall" for each in choices):
        return None
    # A run whose timer is not the next to fall due has a step that is not yet on offer.
    timed = {(timer.instance, timer.run) for timer in decision.family.timers.values()}
    untimed = [owner for owner in dict.fromkeys(owners) if owner not in timed]
    for owner in (*untimed, *(each.owner for each in choices if each.step.do == "wait")):
        if owner is not None and _is_independent(decision, owner, futures, people_can_deviate):
            return owner
    return None


def _is_independent(
    decision: Decision, owner: Owner, futures: Mapping[str, Futures], people_can_deviate: bool
) -> bool:
    """In its own instance, and the same for the run that started that instance."""
    instance = decision.family.instances[owner[0]]
    run, future = instance.runs[owner[1]], futures[instance.flow_id]
    node, around = future.graph.nodes[run.activity], [run, *instance.groups_around(run)]
    if node.is_in_timed_group or (run.children and node.has_timeout):
        return False
    has_siblings = len(run.children) > 1 or (run.batch is not None and run.batch.waiting)
    if has_siblings and future.shared_with_siblings(node):
        return False
    others = 0
    for other in instance.live_runs():
        if all(other is not each for each in around) and not _is_parked(decision, other):
            others |= future.ahead(future.graph.nodes[other.activity])
    if others and future.rivals(node, people_can_deviate) & others:
        return False
    parent = instance.parent
    return parent is None or _is_independent(
        decision, (parent.instance, parent.run), futures, people_can_deviate
    )


def _is_parked(decision: Decision, run: Run) -> bool:
    return any(decision.family.tasks[each].trip for each in run.tasks) and not (run.jobs or run.children)
