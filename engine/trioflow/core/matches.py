"""Work in two matches of a LISTEN never meets. So a join looks at one match at a time, and only if it moved.

Otherwise every move would judge every match against all the others. None of this is stored.
"""

from msgspec.structs import replace

from trioflow.core.facts import Fact
from trioflow.core.facts.runs import (
    ArrivalsDropped,
    Arrived,
    Finished,
    GroupReopened,
    Overtook,
    Started,
    StartedEarly,
    Undone,
)
from trioflow.core.facts.work import Subscribed, Unsubscribed
from trioflow.core.state import Arrival, Instance, Lane, Run

MAIN_LINE = 0


class Matches:
    """One instance's work, by the outermost match that it lies in."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._of_lane: dict[Lane, int] = {}
        self._of_run: dict[int, int] = {}
        self._runs: dict[int, dict[int, Run]] = {MAIN_LINE: {}}
        self._arrivals: dict[int, list[tuple[int, Arrival]]] | None = None
        self._judged: dict[int, set[str]] = {}
        """The joins at which a match could not move, and since which nothing that it can meet has."""
        for run in instance.runs.values():
            self._add(run)

    def notice(self, fact: Fact) -> None:
        """Once it has been applied."""
        match fact:
            case Started():
                self._add(self._instance.runs[fact.run])
                self._stir([self._of_run[fact.run], *(self._of(each.lane) for each in fact.arrivals)])
            case Arrived() | ArrivalsDropped():
                self._stir([self._of(each.lane) for each in fact.arrivals])
            case Finished() | StartedEarly() | Overtook() | GroupReopened() | Subscribed() | Unsubscribed():
                self._stir([self._of_run[fact.run]])
            case Undone():
                self._stir([self._of_run[run_id] for run_id in fact.runs])
                for run_id in fact.runs:
                    del self._runs[self._of_run.pop(run_id)][run_id]

    def unjudged(self, join: str) -> list[Arrival]:
        judged = {match for match, joins in self._judged.items() if join in joins}
        return [each for each in self._instance.arrivals[join] if self._of(each.lane) not in judged]

    def note_judged(self, join: str, arrivals: list[Arrival]) -> None:
        for match in {self._of(each.lane) for each in arrivals} - {MAIN_LINE}:
            self._judged.setdefault(match, set()).add(join)

    def around(self, lane: Lane) -> Instance:
        """The instance to be read, with the other matches left out of its indexes."""
        instance, match = self._instance, self._of(lane)
        if match == MAIN_LINE:
            return instance
        part = replace(instance, by_activity={}, live={}, arrivals={})
        for run_id, run in sorted((self._runs[MAIN_LINE] | self._runs.get(match, {})).items()):
            part.by_activity.setdefault(run.activity, {})[run_id] = None
            if run.status == "live":
                part.live[run_id] = None
        waiting = self._waiting()
        for _, arrival in sorted(waiting.get(MAIN_LINE, []) + waiting.get(match, [])):
            part.arrivals.setdefault(arrival.to, []).append(arrival)
        return part

    def _waiting(self) -> dict[int, list[tuple[int, Arrival]]]:
        if self._arrivals is None:
            self._arrivals = {}
            for placed in enumerate(self._instance.pending_arrivals()):
                self._arrivals.setdefault(self._of(placed[1].lane), []).append(placed)
        return self._arrivals

    def _of(self, lane: Lane) -> int:
        if lane not in self._of_lane:
            runs = self._instance.runs
            matches = (each for each in lane if each in runs and runs[each].match == each)
            self._of_lane[lane] = next(matches, MAIN_LINE)
        return self._of_lane[lane]

    def _add(self, run: Run) -> None:
        match = self._of_run[run.id] = self._of(run.lane)
        self._runs.setdefault(match, {})[run.id] = run

    def _stir(self, matches: list[int]) -> None:
        self._arrivals = None
        if MAIN_LINE in matches:
            self._judged.clear()
        for match in matches:
            self._judged.pop(match, None)
