"""What happened in any number of runs, counted."""

import re
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Literal, NamedTuple

from trioflow.definition.graph import Graph

_KEPT_SEEDS = 5
_PARTICULARS = re.compile(r"(`[^`]*`)|\b\w*\d[\w.]*|\{.*\}|\[.*\]|\"[^\"]*\"")
_SIMULATED = "A simulated "


class Trouble(NamedTuple):
    """All occurrences of one fault of the flow, escalation or caught error, at one activity."""

    sort: Literal["fault", "escalation", "caught"]
    flow_id: str
    activity: str | None
    kind: str
    """The finding's kind, the reason code, or where the error route led."""
    detail: str

    @staticmethod
    def pattern(message: str) -> str:
        """Without the numbers, ids and values in which two messages of one error differ."""
        return _PARTICULARS.sub(lambda found: found[1] or "#", message)

    @property
    def is_simulated(self) -> bool:
        return _SIMULATED in self.detail


@dataclass
class Sightings:
    message: str
    seeds: list[int]
    """The first few. The message is from the first."""
    times: int = 1
    needs_injection: bool = True
    """Until it is seen in a run with no injected fault, whose seed then comes first."""

    def add(self, later: "Sightings") -> None:
        self.times += later.times
        seeds = self.seeds + later.seeds
        if self.needs_injection and not later.needs_injection:
            self.message, self.needs_injection, seeds = later.message, False, later.seeds + self.seeds
        self.seeds = list(dict.fromkeys(seeds))[:_KEPT_SEEDS]


@dataclass
class Tally:
    starts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By flow and activity."""
    routes: Counter[tuple[str, str | None, str]] = field(default_factory=Counter)
    """Those that the flow took by itself. A person can force any, which would hide a dead one."""
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    escalations: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """By flow, activity and reason."""
    operations: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    given_up: Counter[str] = field(default_factory=Counter)
    stalled: Counter[str] = field(default_factory=Counter)
    """The WAITs that were still open a week after their signal was lost."""
    applied: Counter[tuple[str, int]] = field(default_factory=Counter)
    """The instances that met each property, by its flow and position."""
    troubles: dict[Trouble, Sightings] = field(default_factory=dict)

    def meet(self, trouble: Trouble, seed: int, message: str, *, is_undisturbed: bool) -> None:
        """A failure that a scenario asks for is injected too."""
        self.add_sightings(trouble, Sightings(message, [seed], 1, trouble.is_simulated or not is_undisturbed))

    def add_sightings(self, trouble: Trouble, seen: Sightings) -> None:
        if trouble in self.troubles:
            self.troubles[trouble].add(seen)
        else:
            self.troubles[trouble] = replace(seen)

    @property
    def reasons(self) -> Counter[str]:
        reasons: Counter[str] = Counter()
        for (_, _, reason), count in self.escalations.items():
            reasons[reason] += count
        return reasons

    def reached(self, graph: Graph) -> set[str]:
        flow_id = graph.flow.id
        led_to = {target for flow, _, target in self.routes if flow == flow_id}
        led_to.update(target for node in graph.nodes.values() for target in node.config.special_targets)
        started = (node for node in graph.nodes.values() if self.starts[flow_id, node.id])
        return {node.id for node in started if node.kind == "START" or node.id in led_to}

    def add(self, later: "Tally") -> None:
        for each in fields(self):
            if isinstance(counts := getattr(self, each.name), Counter):
                counts.update(getattr(later, each.name))
        for trouble, seen in later.troubles.items():
            self.add_sightings(trouble, seen)
