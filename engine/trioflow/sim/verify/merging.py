"""The key under which states with the same future are merged.

The key is the family's snapshot with each id replaced by its rank, and each time by a blank. The explorer
starts the id counter and the clock at large numbers, so both are recognised wherever they occur: in a field,
as a dict's key or inside a text. A new field therefore counts towards the key with no change here, which can
only keep more states apart. Only leaving a field out needs a reason.
"""

import hashlib
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.state.family import Family
from trioflow.core.state.ledger import Table
from trioflow.definition.graph import Program

FIRST_ID = 7_391_046_000_000
START_MS = 4_102_531_261_137
LARGE_NUMBERS = re.compile(rb"(7391046\d{6}|4[1-9]\d{11})")
_DISTANT_STEP_LIMIT = 1_000
_encode = msgspec.json.Encoder().encode


class Merger:
    def __init__(self, program: Program, moves_back: int) -> None:
        """`moves_back` is how many people may make in one story."""
        self._program = program
        self._may_trip_backward = any(
            graph.backward_edges
            or moves_back > min(graph.guards.max_backward, graph.guards.max_global_backward)
            or any(node.definition.max_backward is not None for node in graph.nodes.values())
            for graph in program.graphs.values()
        )

    def key(self, family: Family, now_ms: int, observed: Any) -> bytes:
        """Ids in `observed` are replaced like the family's own."""
        timers = sorted((timer.due_ms, timer.id) for timer in family.timers.values())
        waits = [(timer_id, max(due_ms - now_ms, 0)) for due_ms, timer_id in timers]
        parts = LARGE_NUMBERS.split(_encode((self._without_history(family), waits, observed)))
        latest_ms = max(now_ms, timers[-1][0]) if timers else now_ms
        names: dict[bytes, bytes] = {}
        for text in sorted(set(parts[1::2]), reverse=True):
            if FIRST_ID < (number := int(text)) <= family.last_id:
                names[text] = b"\0%d\0" % len(names)
            else:
                names[text] = b"\0" if START_MS <= number <= latest_ms else text
        parts[1::2] = map(names.__getitem__, parts[1::2])
        return hashlib.blake2b(b"".join(parts), digest_size=16).digest()

    def _without_history(self, family: Family) -> Family:
        """Closed tasks only word a refusal, and no rule reads usage. A count matters only near its limit."""
        instances = {}
        for key, instance in family.instances.items():
            blanks: dict[str, Any] = {"usage": ()}
            if self._program.graphs[instance.flow_id].guards.max_steps - instance.steps > _DISTANT_STEP_LIMIT:
                blanks["steps"] = 0
            if not self._may_trip_backward:
                blanks.update(moves_back=0, moves_back_to={})
            instances[key] = replace(instance, **blanks)
        ledger = family.ledger
        if ledger.clock:
            ledger = replace(
                ledger,
                clock=0,
                questioned_by_match={},
                reusable=_in_order(ledger.reusable),
                questioned=_in_order(ledger.questioned),
            )
        return replace(family, instances=instances, last_id=0, closed_tasks={}, ledger=ledger)


def _in_order(table: Table) -> Table:
    """The ledger's clock only repeats the order of the keys."""
    return {
        scope: {work: dict.fromkeys(keys, 0) for work, keys in works.items()}
        for scope, works in table.items()
    }
