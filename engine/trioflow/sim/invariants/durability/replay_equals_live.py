"""The stored facts add up to the state in the engine's memory, and so does a snapshot."""

from msgspec import Struct

from trioflow.core.state.log import encode_snapshot, replay
from trioflow.sim.harness.trace import Committed, on
from trioflow.sim.invariants.base import Invariant

_ALWAYS_UP_TO = 128
"""A comparison costs as much as the state is large, so past this entry only one in so many is compared."""


class ReplayEqualsLive(Invariant):
    @on(Committed)
    def compare(self, committed: Committed) -> None:
        family, write = self.trace.family, committed.write
        is_due = write.number < _ALWAYS_UP_TO or not write.number % _ALWAYS_UP_TO or family.root.ended_at_ms
        if is_due and committed.live is not None and committed.live != family:
            self.broken(f"Replay differs from the live state at {difference(family, committed.live)}.")
        # Short instances never get a snapshot, so one is tried out at an entry that the seed picks.
        is_tried = write.number == 1 + (self.world.seed + self.trace.number) % 16
        snapshot = write.snapshot or (is_tried and encode_snapshot(family))
        if snapshot and (restored := replay(snapshot)) != family:
            self.broken(f"A snapshot differs from the log at {difference(family, restored)}.")


def difference(one: object, other: object, path: str = "family") -> str:
    """Only the place is given, since a value may be secret."""
    parts = [
        {name: getattr(each, name) for name in each.__struct_fields__} if isinstance(each, Struct) else each
        for each in (one, other)
    ]
    if isinstance(parts[0], dict) and isinstance(parts[1], dict):
        for key in parts[0] | parts[1]:
            if parts[0].get(key, ...) != parts[1].get(key, ...):
                return difference(parts[0].get(key), parts[1].get(key), f"{path}.{key}")
    return path
