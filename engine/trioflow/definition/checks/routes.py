"""The shape of the graph, which routing, joins and going back take for granted."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from trioflow.definition.checks.subject import Entry, Level, Subject
from trioflow.definition.reading.documents import Place
from trioflow.definition.structs import Route

_MAX_CYCLES_REPORTED = 20


def check_routes(subject: Subject) -> None:
    for level in subject.levels:
        if level.entries:
            _LevelChecker(subject, level).check()
        else:
            subject.report((*level.place, "activities"), "there are none; a START and an END are the least")


class _LevelChecker:
    def __init__(self, subject: Subject, level: Level) -> None:
        self._subject = subject
        self._level = level
        self._entries = {entry.activity.id: entry for entry in level.entries if entry.activity.id}
        self._bits = {name: 1 << position for position, name in enumerate(self._entries)}
        self._inputs: dict[str, dict[str, Place]] = {name: {} for name in self._entries}
        """For each activity, the sources of its forward routes."""
        self._backward: list[tuple[Place, str, str]] = []
        self._with_exit: set[str] = set()
        self._entered: set[str] = set()
        """Where paths begin: the START, and whatever a route from an unknown activity leads to."""
        self._behind: dict[str, int] = {}
        """As bits, each activity and all that lead to it."""

    def check(self) -> None:
        self._check_start()
        seen: set[Route] = set()
        for place, route in self._level.routes:
            if route in seen and route.source and route.target:
                self._subject.report(place, f"duplicate route from {route.source!r} to {route.target!r}")
            seen.add(route)
            self._add_route(place, route)
        for name in self._sorted():
            self._behind[name] = self._bits[name]
            for source in self._inputs[name]:
                self._behind[name] |= self._behind[source]
        for place, source, target in self._backward:
            if not self._behind[source] & self._bits[target]:
                message = f"{target!r} does not lead to {source!r}, so this route does not go back"
                self._subject.report((*place, "backward"), message)
        entered = sum(self._bits[name] for name in self._entered)
        for name, entry in self._entries.items():
            if entered and self._level.routes and not self._behind[name] & entered:
                self._subject.report(
                    (*entry.place, "id"), "unreachable: no forward route leads here from START"
                )
            if entry.activity.type not in ("END", "") and name not in self._with_exit and self._level.routes:
                self._subject.report(
                    entry.place, "dead end: it is not an END, and has no route for completing"
                )
            self._check_join(entry)
            self._check_special_targets(entry)
        if not self._level.routes:
            self._subject.report((*self._level.place, "routes"), "there are none; lead from START to an END")
        elif self._entries.keys() <= self._with_exit and all(
            entry.activity.type not in ("END", "") for entry in self._level.entries
        ):
            self._subject.report((*self._level.place, "activities"), "one of these must have `type: END`")

    def _check_start(self) -> None:
        starts = [entry for entry in self._level.entries if entry.activity.type == "START"]
        self._entered |= {entry.activity.id for entry in starts if entry.activity.id}
        if not starts and all(entry.activity.type for entry in self._level.entries):
            self._subject.report((*self._level.place, "activities"), "one of these must have `type: START`")
        for entry in starts[1:]:
            self._subject.report((*entry.place, "type"), f"{starts[0].activity.id!r} is already the START")

    def _resolve(self, place: Place, name: str) -> str | None:
        """The activity of this level that is named, or was probably meant."""
        if name in self._entries:
            return name
        if name in self._subject.by_id:
            self._subject.report(place, f"{name!r} is across the edge of a group, which nothing may cross")
        elif name:
            return self._subject.document.report_unknown(place, "activity", name, self._entries)
        else:
            self._subject.report(place, "name an activity")
        return None

    def _add_route(self, place: Place, route: Route) -> None:
        report = self._subject.report
        source = self._resolve((*place, "from"), route.source)
        target = self._resolve((*place, "to"), route.target)
        if route.when is not None and route.otherwise:
            report((*place, "otherwise"), "a route has `when` or `otherwise`, not both")
        if route.rework is not None and not (route.backward or route.on_error):
            problem = "this says whether a job is done again, so it needs `backward: true` or `onError: true`"
            report((*place, "rework"), problem)
        if source is not None and not route.on_error:
            self._with_exit.add(source)
        if source is not None and self._entries[source].activity.type == "END":
            report((*place, "from"), f"{source!r} is an END, and no route leaves an END")
        if target is None:
            return
        if source is None:
            self._entered.add(target)
        elif route.backward:
            self._backward.append((place, source, target))
        elif self._entries[target].activity.type == "START":
            report((*place, "to"), "only a route with `backward: true` can lead to a START")
        else:
            self._inputs[target][source] = place

    def _sorted(self) -> Iterator[str]:
        """Sources before their targets. The route that closes a cycle is reported and left out."""
        for _ in range(_MAX_CYCLES_REPORTED):
            try:
                return iter(list(TopologicalSorter(self._inputs).static_order()))
            except CycleError as error:
                cycle = error.args[1]
                steps = pairwise(cycle)
                source, target = max(steps, key=lambda step: self._bits[step[0]])
                self._subject.report(
                    self._inputs[target].pop(source),
                    f"the cycle {' → '.join(cycle):.300} needs `backward: true` on the route that goes back",
                )
        # With this many cycles, nothing true can be said about what leads where.
        self._behind = dict.fromkeys(self._entries, -1)
        return iter(())

    def _check_join(self, entry: Entry) -> None:
        join, count = entry.activity.join, len(self._inputs[entry.activity.id])
        if join is not None and entry.activity.type in ("START", "END"):
            message = "a START or an END never waits; put the join on a TASK with `subMode: PASS`"
            self._subject.report((*entry.place, "join"), message)
        elif isinstance(join, int) and join > count:
            message = f"this waits for {join} arrivals, but forward routes come from only {count}"
            self._subject.report((*entry.place, "join"), message)

    def _check_special_targets(self, entry: Entry) -> None:
        name = entry.activity.id
        for index, written in enumerate(entry.activity.config.special_targets):
            place = entry.config_place("specialTargets", index)
            target = self._resolve(place, written)
            if target is not None and (target == name or not self._behind[target] & self._bits[name]):
                self._subject.report(place, f"{target!r} does not lie ahead of {name!r}")
