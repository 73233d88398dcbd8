"""What happened in any number of runs, counted."""

from collections import Counter
from dataclasses import dataclass, field, fields

from trioflow.definition.graph import Graph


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
    examples: dict[tuple[str, str, str], tuple[int, str]] = field(default_factory=dict)
    """For each kind of escalation, the first seed that had it and its message."""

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
        self.examples = later.examples | self.examples
