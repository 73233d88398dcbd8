"""The places in one instance at which something may move. It is not stored, since it only saves time."""

from enum import IntEnum
from heapq import heappop, heappush
from math import inf

from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Scope
from trioflow.definition.graph import Node


class Stage(IntEnum):
    """Each stage is finished in every scope before the next begins in any."""

    ROUTES = 0
    JOINS = 1
    ESCALATIONS = 2
    DEADLOCKS = 3


def flow_order(join: Node) -> tuple[int, int]:
    """An activity has more ahead of it than any that it leads to."""
    return -join.onward.bit_count(), join.bit


_Entry = tuple[Stage, tuple[int, int], tuple[float, ...], int, str]


class Worklist:
    """Without it, a move in one LISTEN match would judge the joins of all the others.

    Within a stage, and at one join, a scope comes before those around it, so that a match can take a route
    that waits outside it. Otherwise the oldest comes first, so that signals are worked on in their order.
    """

    def __init__(self, instance: InstanceState) -> None:
        self._instance = instance
        self._heap: list[_Entry] = []
        self._listed: set[_Entry] = set()
        for scope in instance.scopes.values():
            if scope.unread or scope.parked or scope.kind == "group":
                self._add(scope)

    def touch(self, scope: Scope) -> None:
        """Something has changed in the scope, which matters to it and to all that it meets."""
        self._add(scope)
        for inner in self._instance.inner_scopes(scope):
            if inner.unread:
                self._add(inner)

    def first(self) -> tuple[Stage, Scope, str] | None:
        """The stage and the scope, and the join if the stage is about one."""
        while self._heap:
            stage, _, _, scope_id, join = self._heap[0]
            if (scope := self._instance.scopes.get(scope_id)) is not None:
                return stage, scope, join
            self.pop()
        return None

    def pop(self) -> None:
        self._listed.remove(heappop(self._heap))

    def put_off(self) -> None:
        """The first join's escalation must open or close. Judge it again when no other join can start."""
        entry = self._heap[0]
        self.pop()
        self._push((Stage.ESCALATIONS, *entry[1:]))

    def pass_on(self, scope: Scope, joins: list[Node]) -> None:
        """The scope, which is first, has no routes left to follow. List it for the later stages."""
        rank = self._heap[0][2]
        self.pop()
        for join in joins:
            self._push((Stage.JOINS, flow_order(join), rank, scope.id, join.id))
        if scope.kind == "group":
            self._push((Stage.DEADLOCKS, (0, 0), rank, scope.id, ""))

    def _add(self, scope: Scope) -> None:
        outward = [scope]
        while outward[-1].id:
            outward.append(self._instance.scopes[outward[-1].parent])
        path: tuple[int, ...] = ()
        for each in reversed(outward):
            path += (each.id,)
            self._push((Stage.ROUTES, (0, 0), (*path, inf), each.id, ""))

    def _push(self, entry: _Entry) -> None:
        if entry not in self._listed:
            self._listed.add(entry)
            heappush(self._heap, entry)
