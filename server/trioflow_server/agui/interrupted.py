"""The projections of runs that stopped at an interrupt, kept so that a resume reads only what is new.

A resume that finds none, as after a restart or on another node, projects the stream from its first event.
"""

from typing import NamedTuple

from trioflow_server.agui.projection import Projection

_KEPT_RUNS = 1_000
_KEPT_EVENT_BYTES = 32 * 1024 * 1024
"""A projection is made of the events that it has read, so their bytes stand for its size."""


class Position(NamedTuple):
    root: str
    version: str
    seq: int


class InterruptedRuns:
    def __init__(self) -> None:
        self._kept: dict[Position, Projection] = {}
        self._bytes = 0

    def keep(self, position: Position, projection: Projection) -> None:
        self.take(position)
        self._kept[position] = projection
        self._bytes += projection.read_bytes
        while len(self._kept) > _KEPT_RUNS or self._bytes > _KEPT_EVENT_BYTES:
            self.take(next(iter(self._kept)))

    def take(self, position: Position) -> Projection | None:
        """The projection goes on changing, so it serves only one resume."""
        if (found := self._kept.pop(position, None)) is not None:
            self._bytes -= found.read_bytes
        return found
