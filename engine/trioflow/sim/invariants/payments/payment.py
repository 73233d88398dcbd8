"""What is remembered of a payment, and where in a case it lies."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from trioflow.core.state.family import InstanceState
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run
from trioflow.definition.graph import Program
from trioflow.sim.invariants.passes import repeaters

Reply = Literal["success", "refusal"]
Standing = Literal["stands", "rework", "loop", "either", "unclear"]
"""What has undone the run that made a payment. `either` is a route that may mean rework or a next round."""
Chain = list[tuple[InstanceState, Run]]
"""A run and its callers, up to the root."""


class Payment(Struct, frozen=True):
    """All the calls that were given one key."""

    work: str
    """The activities, from the root's down, and what was called."""
    lane: tuple[Any, ...]
    """The EACH items and the passes that it lies in. Work in another lane is another's payment."""
    input: Any
    runs: tuple[int, ...]
    """The run that last called, and the runs whose child it is in, as far as those stand."""
    children: tuple[int, ...]
    """For each of those runs, the key of its child that the call lay in, or 0."""
    part: str
    """Which of an agent's tool calls it was."""
    groups: tuple[int, ...]
    """The runs of the groups that it was last called in, as far as those stand."""
    job: int = 0
    """The call under way."""
    calls: int = 0
    effects: tuple[str, ...] = ()
    """What the bank has done under this key."""
    heard: Reply | None = None
    """What the engine took in as the latest call's reply."""
    standing: Standing = "stands"
    round_of: tuple[int, tuple[str, ...]] | None = None
    """The instance and the first activities of the loop in whose earlier round it was made."""
    failed_under: int = 0
    """The run whose child failed after making it."""
    was_shown: bool = False
    """A person has since been asked about this work."""
    was_weighed: bool = False
    """A person has since been shown a call of this work, perhaps beside one of another."""
    may_repeat: bool = False
    """A person who knew of the doubt has had it made again."""
    is_outside: bool = True
    """It is a call out of the family, and the flow does not deny that it is an effect."""
    redone_from: tuple[int, tuple[str, ...]] | None = None
    """The instance and the activities to which rework went back."""
    stands_in: bool = False
    """A person skipped a call with another input in its favour, which is no leave to make it again."""
    has_left_match: bool = False
    """Its match went back to its own LISTEN, so it lies in every lane within the one that is left."""

    def shares_lane(self, later: "Payment") -> bool:
        return (
            all(each in later.lane for each in self.lane) if self.has_left_match else self.lane == later.lane
        )


def place_of(chain: Chain) -> str:
    return "/".join(run.activity for _, run in reversed(chain))


def item_of(items: list[Any], index: int) -> tuple[Any, int]:
    return items[index], items[:index].count(items[index])


def lanes_of(program: Program, chain: Chain) -> Iterator[Any]:
    child = None
    for instance, run in chain:
        for node in repeaters(program.graphs[instance.flow_id]):
            yield from (each.id for each in instance.runs_of(node.id) if descends(run, each))
        if child is not None and child.parent is not None and run.batch is not None and run.batch.items:
            yield item_of(run.batch.items, int(child.parent.part))
        child = instance
