"""The earliest running timer of a family that has too many to look at each after every command."""

from heapq import heapify, heappop, heappush

from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.work import TimerSet
from trioflow.core.state.family import Family


class Alarms:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._rebuild()

    def _rebuild(self) -> None:
        self._heap = [(timer.due_ms, timer.id) for timer in self._family.timers.values()]
        heapify(self._heap)
        self._held: dict[int, list[tuple[int, int]]] = {}
        """By instance, the timers that a pause has stopped. Its next fact may have ended the pause."""

    def note(self, facts: list[Fact]) -> None:
        for fact in facts:
            if type(fact) is TimerSet:
                heappush(self._heap, (fact.timer.due_ms, fact.timer.id))
            for entry in self._held.pop(fact.instance, ()):
                heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._family.timers):
            self._rebuild()

    def wake_at_ms(self) -> int | None:
        """As `Family.wake_at_ms`."""
        family, heap = self._family, self._heap
        if family.postponed:
            return family.wake_at_ms()
        while heap:
            due_ms, timer_id = heap[0]
            if (timer := family.timers.get(timer_id)) is not None and timer.due_ms == due_ms:
                if not family.instances[timer.instance].holds(timer.run):
                    return due_ms
                self._held.setdefault(timer.instance, []).append(heap[0])
            heappop(heap)
        return None
