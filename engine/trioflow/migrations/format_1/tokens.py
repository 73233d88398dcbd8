"""Format 1's routing state, as far as a translation needs it."""

from collections import defaultdict
from collections.abc import Iterable

from trioflow.core.state.facts import Fact
from trioflow.migrations.format_1 import facts as old


class Tokens:
    """Of one instance."""

    def __init__(self) -> None:
        self.started: dict[int, old.Started] = {}
        """The runs that stand."""
        self.waiting: defaultdict[int, list[old.Arrival]] = defaultdict(list)
        """The arrivals that no run has taken, by their source."""
        self.overtaken: defaultdict[int, list[old.Arrival]] = defaultdict(list)

    def apply(self, fact: Fact) -> None:
        match fact:
            case old.Arrived():
                for arrival in fact.arrivals:
                    self.waiting[arrival.source].append(arrival)
            case old.ArrivalsDropped():
                self._take(fact.arrivals)
            case old.Started():
                self._take(fact.arrivals)
                self.started[fact.run] = fact
            case old.Finished():
                run = self.started[fact.run]
                self.waiting[run.run] += (
                    old.Arrival(to, run.activity, run.run, run.lane) for to in fact.sent_to
                )
            case old.Overtook():
                self.overtaken[fact.run] += fact.arrivals
            case old.Undone():
                for run_id in fact.runs:
                    del self.started[run_id]
                    self.waiting.pop(run_id, None)
                    self.overtaken.pop(run_id, None)

    def _take(self, arrivals: Iterable[old.Arrival]) -> None:
        for arrival in arrivals:
            self.waiting[arrival.source].remove(arrival)

    def is_waiting(self, source: int, target: str) -> bool:
        return any(arrival.to == target for arrival in self.waiting.get(source, ()))
