"""Which run descends from which, answered without walking the past.

A run continues its first parent's *strand* if no other run has yet, and otherwise begins a strand of its
own. It remembers the latest run that it has seen on every other strand. A chain shares one such map, and
only a fork or a join makes a new one.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import takewhile
from operator import attrgetter

from trioflow.core.state import Instance, Lane, Run

_by_age = attrgetter("id")


def inherit(run_id: int, parents: list[Run]) -> tuple[int, dict[int, int]]:
    """The `strand` and `seen` of a new run."""
    if not parents:
        return run_id, {}
    first = parents[0]
    strand = run_id if first.extended else first.strand
    first.extended = True
    if len(parents) == 1 and strand == first.strand:
        return strand, first.seen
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


def nearest(instance: Instance, run: Run, activity: str) -> Run | None:
    """The latest standing run of `activity` that `run` descends from."""
    for run_id in reversed(instance.by_activity.get(activity, {})):
        if descends(run, instance.runs[run_id]):
            return instance.runs[run_id]
    return None


class Kin:
    """The standing runs by strand, so that a question about one does not read them all."""

    def __init__(self, instance: Instance) -> None:
        self._mark = _mark(instance)
        self._strands: dict[int, list[Run]] = {}
        for run in instance.runs.values():
            self._strands.setdefault(run.strand, []).append(run)

    def is_of(self, instance: Instance) -> bool:
        """False once a run has started or been undone."""
        return self._mark == _mark(instance)

    def ancestors(self, run: Run) -> list[Run]:
        """Oldest first, and `run` itself last."""
        related = (each for strand in {run.strand, *run.seen} for each in self._strands.get(strand, ()))
        return sorted((each for each in related if descends(run, each)), key=_by_age)

    def descendants(self, roots: Collection[Run]) -> list[Run]:
        """The roots and all that descends from them, newest first."""
        strands = {
            strand for root in roots for strand in (root.strand, *self._followers.get(root.strand, ()))
        }
        related = (each for strand in strands for each in self._strands[strand])
        found = (each for each in related if any(descends(each, root) for root in roots))
        return sorted(found, key=_by_age, reverse=True)

    @cached_property
    def _followers(self) -> dict[int, list[int]]:
        """The strands that have seen each strand. A strand's last run has seen all that its others have."""
        followers: dict[int, list[int]] = {}
        for strand, runs in self._strands.items():
            for seen in runs[-1].seen:
                followers.setdefault(seen, []).append(strand)
        return followers


def _mark(instance: Instance) -> tuple[int, int]:
    return len(instance.runs), next(reversed(instance.runs), 0)


def since(instance: Instance, run_id: int) -> Iterator[Run]:
    """The standing runs from that one on, newest first."""
    return takewhile(lambda run: run.id >= run_id, reversed(instance.runs.values()))


def inside(instance: Instance, group: Run) -> list[Run]:
    """The standing runs within a scene group's run, newest first."""
    return [run for run in since(instance, group.id) if group.id in run.lane]


def lies_in(inner: Lane, outer: Lane) -> bool:
    """A lane counts as lying in itself."""
    return inner[: len(outer)] == outer


def may_meet(one: Lane, other: Lane) -> bool:
    """Work in two matches of a LISTEN, or in two runs of a group, never meets at a join."""
    return one[: len(other)] == other[: len(one)]
