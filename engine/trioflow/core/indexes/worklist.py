"""The scopes of one instance in which something may move. It is not stored, since it only saves time."""

from heapq import heappop, heappush

from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Scope


class Worklist:
    """Without it, a move in one LISTEN match would judge the joins of all the others.

    The innermost scope comes first, so that a match can take a route that waits outside it. Among equals the
    oldest comes first, so that signals are worked on in the order in which they came.
    """

    def __init__(self, instance: InstanceState) -> None:
        self._instance = instance
        self._heap: list[tuple[int, int]] = []
        self._listed: set[int] = set()
        for scope in instance.scopes.values():
            if scope.unread or scope.parked or scope.kind == "group":
                self._add(scope)

    def touch(self, scope: Scope) -> None:
        """Something has changed in the scope, which matters to it and to all that it meets."""
        self._add(scope)
        for inner in self._instance.inner_scopes(scope):
            if inner.unread:
                self._add(inner)

    def first(self) -> Scope | None:
        while self._heap:
            if (scope := self._instance.scopes.get(self._heap[0][1])) is not None:
                return scope
            self.pop()
        return None

    def pop(self) -> None:
        self._listed.remove(heappop(self._heap)[1])

    def _add(self, scope: Scope) -> None:
        outward = [scope]
        while outward[-1].id:
            outward.append(self._instance.scopes[outward[-1].parent])
        for depth, each in enumerate(reversed(outward)):
            if each.id not in self._listed:
                self._listed.add(each.id)
                heappush(self._heap, (-depth, each.id))
