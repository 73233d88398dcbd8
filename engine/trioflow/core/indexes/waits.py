"""Where a family waits, counted from its facts so that a command's cost does not grow with what is open."""

from collections.abc import Iterable

from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.work import (
    Subscribed,
    TaskClosed,
    TaskOpened,
    TimerEnded,
    TimerSet,
    Unsubscribed,
)
from trioflow.core.state.family import Family


class OpenWaits:
    def __init__(self, family: Family) -> None:
        self._counted: dict[tuple[str, object], list[tuple[str, str]]] = {}
        self._counts: dict[tuple[str, str], int] = {}
        for confirm_id in family.tasks:
            self._task(family, confirm_id)
        for run in family.subscriptions:
            self._subscription(family, run)
        for timer in family.timers:
            self._timer(family, timer)

    def values(self, field: str) -> tuple[str, ...]:
        """Each distinct `activity`, a task's `flow`, an escalation's `reason` or where it `escalated`."""
        return tuple(sorted(value for each, value in self._counts if each == field)) if self._counts else ()

    def note(self, family: Family, facts: Iterable[Fact]) -> None:
        """`family` is the state after the facts."""
        if not (self._counted or family.tasks or family.subscriptions or family.timers):
            return
        for fact in facts:
            if type(fact) is TaskOpened:
                self._task(family, fact.task.confirm_id)
            elif type(fact) is TaskClosed:
                self._task(family, fact.confirm_id)
            elif type(fact) is Subscribed or type(fact) is Unsubscribed:
                self._subscription(family, fact.run)
            elif type(fact) is TimerSet:
                self._timer(family, fact.timer.id)
            elif type(fact) is TimerEnded:
                self._timer(family, fact.timer)

    def _task(self, family: Family, confirm_id: str) -> None:
        fields = []
        if task := family.tasks.get(confirm_id):
            fields = _place(family, task.instance, task.run)
            fields.append(("flow", family.instances[task.instance].flow_id))
            if task.trip:
                fields += [("reason", task.trip.reason), ("escalated", fields[0][1])]
        self._count(("task", confirm_id), fields)

    def _subscription(self, family: Family, run: int) -> None:
        found = family.subscriptions.get(run)
        self._count(("subscription", run), _place(family, found.instance, run) if found else [])

    def _timer(self, family: Family, timer_id: int) -> None:
        timer = family.timers.get(timer_id)
        fields = _place(family, timer.instance, timer.run) if timer and timer.purpose != "deadline" else []
        self._count(("timer", timer_id), fields)

    def _count(self, key: tuple[str, object], fields: list[tuple[str, str]]) -> None:
        for field in self._counted.pop(key, ()):
            self._counts[field] -= 1
            if not self._counts[field]:
                del self._counts[field]
        if fields:
            self._counted[key] = fields
        for field in fields:
            self._counts[field] = self._counts.get(field, 0) + 1


def _place(family: Family, instance: int, run: int) -> list[tuple[str, str]]:
    return [("activity", family.instances[instance].runs[run].activity)]
