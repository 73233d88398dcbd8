"""Which run descends from which.

`descends` answers without walking the past. A run continues its first parent's *strand* if no other run has
yet, and otherwise begins a strand of its own. It remembers the latest run that it has seen on every other
strand. A chain shares one such map, and only a fork or a join makes a new one.
"""

from collections.abc import Iterable

from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Run


def new_lineage(run_id: int, parents: list[Run]) -> tuple[int, dict[int, int]]:
    """The `strand` and `seen` of a run that begins, forks or joins. A run in a chain has its parent's."""
    if not parents:
        return run_id, {}
    first = parents[0]
    strand = run_id if first.followers else first.strand
    seen: dict[int, int] = {}
    for parent in parents:
        for other, latest in (*parent.seen.items(), (parent.strand, parent.id)):
            if latest > seen.get(other, 0):
                seen[other] = latest
    return strand, seen


def descends(run: Run, ancestor: Run) -> bool:
    """A run counts as descending from itself."""
    if run.strand == ancestor.strand:
        return run.id >= ancestor.id
    return run.seen.get(ancestor.strand, 0) >= ancestor.id


def ancestors(instance: InstanceState, runs: Iterable[Run], *, since: int = 0) -> list[Run]:
    """The runs and all that they descend from, oldest first, leaving out those older than `since`."""
    found = {run.id: run for run in runs if run.id >= since}
    unvisited = list(found.values())
    while unvisited:
        for parent in unvisited.pop().parents:
            if parent >= since and parent not in found:
                found[parent] = instance.runs[parent]
                unvisited.append(found[parent])
    return [found[run_id] for run_id in sorted(found)]


def descendants(instance: InstanceState, runs: Iterable[Run]) -> list[Run]:
    """The runs and all that descends from them, newest first."""
    found = {run.id: run for run in runs}
    unvisited = list(found.values())
    while unvisited:
        for follower in unvisited.pop().followers:
            if follower not in found:
                found[follower] = instance.runs[follower]
                unvisited.append(found[follower])
    return [found[run_id] for run_id in sorted(found, reverse=True)]
