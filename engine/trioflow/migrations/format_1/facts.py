"""The facts of format 1 that format 2 has dropped or changed. All others are read as today's."""

from collections.abc import Callable
from typing import Any, Union

import msgspec

from trioflow.core.state import Value
from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Origin
from trioflow.core.state.log import FACT_TYPES
from trioflow.core.state.runs import RunStatus
from trioflow.core.state.tasks import Returned

Lane = tuple[int, ...]
"""The runs of groups and LISTEN matches that some work lies inside, outermost first."""


class Arrival(Value, frozen=True):
    """A token on its way to an activity, which the run that starts there consumes."""

    to: str
    via: str
    source: int
    lane: Lane
    direct: bool = False
    """It starts its activity whatever the join says."""
    returned: Returned | None = None


class Founded(Fact, tag="Founded"):
    origin: Origin
    flow_id: str


class Arrived(Fact, tag="Arrived"):
    arrivals: list[Arrival]


class ArrivalsDropped(Fact, tag="ArrivalsDropped"):
    arrivals: list[Arrival]


class Started(Fact, tag="Started"):
    """With no arrivals it is a parked join, or with `opened_by` a group's exit or a LISTEN's match."""

    run: int
    activity: str
    lane: Lane
    arrivals: list[Arrival]
    at_ms: int
    also_after: tuple[int, ...] = ()
    opened_by: int = 0


class Finished(Fact, tag="Finished"):
    run: int
    status: RunStatus
    at_ms: int
    keeps_key: bool = False
    sent_to: tuple[str, ...] = ()


class Overtook(Fact, tag="Overtook"):
    """The run cut this work short. A cancelled run is named by its arrivals, marked as direct."""

    run: int
    arrivals: list[Arrival]
    passed: list[str]


class Undone(Fact, tag="Undone"):
    runs: list[int]
    keeps_keys: bool


class GroupReopened(Fact, tag="GroupReopened"):
    run: int


class SlotCleared(Fact, tag="SlotCleared"):
    slot: str


_OWN: tuple[type[Fact], ...] = (
    Founded,
    Arrived,
    ArrivalsDropped,
    Started,
    Finished,
    Overtook,
    Undone,
    GroupReopened,
    SlotCleared,
)
_BY_TAG = {kind.__struct_config__.tag: kind for kind in (*FACT_TYPES, *_OWN)}
_AnyFact: Any = Union[tuple(_BY_TAG.values())]  # noqa: UP007
decode_entry: Callable[[bytes], list[Fact]] = msgspec.json.Decoder(list[_AnyFact]).decode
