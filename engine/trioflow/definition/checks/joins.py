"""Joins that no path can satisfy, such as `join: ALL` after both arms of one choice.

A *case* is one outcome of one activity's routes, with every other activity free to take all of its own. Sets
of cases are bits, so one pass finds which cases reach each activity. A join is refused only if it lacks
inputs in every case of some activity, and whatever could fill an input in another way counts as filling it.
"""

from functools import reduce
from graphlib import TopologicalSorter
from operator import and_

from trioflow.definition.checks.subject import Level, Subject
from trioflow.definition.kinds import opens_matches
from trioflow.definition.structs import ActivityDefinition, Route

_EVERY_CASE = -1


def check_joins(subject: Subject) -> None:
    """It takes the graph for sound, so it waits until nothing else is wrong."""
    if not subject.document.problems:
        for level in subject.levels:
            if any(_needs_several(entry.activity) for entry in level.entries):
                _check_level(subject, level)


def _needs_several(activity: ActivityDefinition) -> bool:
    return activity.join == "ALL" or (isinstance(activity.join, int) and activity.join > 1)


def _check_level(subject: Subject, level: Level) -> None:
    entries = {entry.activity.id: entry for entry in level.entries}
    leaving: dict[str, list[Route]] = {name: [] for name in entries}
    arrivals: dict[str, dict[str, int]] = {name: {} for name in entries}
    """For each activity and source, the cases in which that source's route comes."""
    for _, route in level.routes:
        leaving[route.source].append(route)
        if not route.backward:
            arrivals[route.target][route.source] = 0
    # Going back can start its target with no route at all.
    restarted = {route.target for _, route in level.routes if route.backward}
    unbound: set[str] = set()
    """Those that can take several outcomes: in passes of their own, or as a jump stands in for them."""
    choices: dict[str, int] = {}
    count = 0
    for name in TopologicalSorter(arrivals).static_order():
        activity, inputs = entries[name].activity, arrivals[name]
        is_free = name in restarted or not inputs
        if _needs_several(activity) and not is_free:
            needed = activity.join if isinstance(activity.join, int) else len(inputs)
            enough = _at_least(needed, list(inputs.values()))
            if choice := next((each for each, cases in choices.items() if not cases & enough), None):
                subject.report(
                    (*entries[name].place, "join"),
                    f"no path can satisfy this join: whichever routes {choice!r} takes, fewer than {needed} "
                    "inputs can arrive; to merge the arms of a choice, leave `join` out",
                )
                return
        reached = _EVERY_CASE if is_free else _at_least(1, list(inputs.values()))
        repeats = opens_matches(activity) or activity.join == "EACH"
        if repeats or activity.config.special_targets or not unbound.isdisjoint(inputs):
            unbound.add(name)
        outcomes = [] if name in unbound else _outcomes(activity, leaving[name])
        own = 0
        if len(outcomes) > 1:
            own = choices[name] = ((1 << len(outcomes)) - 1) << count
        for route in leaving[name]:
            if not route.backward:
                taken = sum(1 << at for at, each in enumerate(outcomes, count) if route in each) if own else 0
                arrivals[route.target][name] |= reached & (~own | taken)
        count += own.bit_count()


def _outcomes(activity: ActivityDefinition, routes: list[Route]) -> list[set[Route]]:
    """The sets of routes that it can take together."""
    outcomes = []
    for on_error in (False, True):
        read = [route for route in routes if route.on_error == on_error]
        always = {route for route in read if route.when is None and not route.otherwise}
        conditional = [route for route in read if route.when is not None]
        picks = [set(conditional)] if activity.split == "ALL" else [{route} for route in conditional]
        picks.append({route for route in read if route.otherwise})
        outcomes += [always | pick for pick in picks if always or pick]
    return outcomes


def _at_least(needed: int, inputs: list[int]) -> int:
    """The cases in which that many of the inputs come."""
    if needed == len(inputs):
        return reduce(and_, inputs)
    counts = [_EVERY_CASE] + [0] * needed
    for cases in inputs:
        for number in range(needed, 0, -1):
            counts[number] |= counts[number - 1] & cases
    return counts[needed]
