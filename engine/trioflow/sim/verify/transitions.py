"""States and the moves between them, as checks and observers see them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import Struct

from trioflow.core.decision import Decision
from trioflow.core.queries.history import Past
from trioflow.core.state.facts import Fact
from trioflow.core.state.log import encode_facts, facts_in, initial_family
from trioflow.events.contract import Event
from trioflow.sim.verify.moves import Move

Memory = TypeVar("Memory")


class Violation(Exception):
    """Raised by a check or an observer. Only the first story is kept for each message."""


class State(Struct, eq=False, gc=False):
    """A state, with the shortest story that reaches it."""

    parent: "State | None"
    move: Move | None
    entry: bytes
    """The move's facts, as a store would keep them."""
    snapshot: bytes
    now_ms: int
    key: bytes
    """Equal for states that have the same future."""
    depth: int
    spent: tuple[int, ...]
    """Of each of `COSTS`."""
    memories: tuple[Any, ...]
    """One for each observer."""

    def path(self) -> "list[State]":
        states = [self]
        while (parent := states[-1].parent) is not None:
            states.append(parent)
        return states[::-1]

    def moves(self) -> list[Move]:
        return [state.move for state in self.path() if state.move is not None]


class Transition:
    """One decision. The start of the instance is one too, with no `source`, `before` or `move`.

    Checks must change neither case.
    """

    def __init__(
        self, source: State | None, before: Decision | None, move: Move | None, after: Decision
    ) -> None:
        self.source = source
        self.before = before
        self.move = move
        self.after = after
        self.facts: list[Fact]
        self.events: list[Event]
        self.facts, self.events, _ = after.drain()

    @cached_property
    def entry(self) -> bytes:
        return encode_facts(self.facts)

    @property
    def has_ended(self) -> bool:
        return self.after.family.root.ended_at_ms is not None

    def past(self, instance_key: int = 0) -> Past:
        """An instance's history up to and with this move. It is read from the whole log, so it is slow."""
        earlier = [] if self.source is None else [state.entry for state in self.source.path()]
        facts = facts_in([*earlier, self.entry])
        past = Past(initial_family(facts), instance_key)
        past.take(facts)
        return past


Check = Callable[[Transition], None]


class Observer(Generic[Memory]):
    """A check with a memory of its own, such as a reference model or a bank."""

    def start(self) -> Memory:
        """The memory before the instance starts."""
        raise NotImplementedError

    def after(self, memory: Memory, transition: Transition) -> Memory:
        """Every move from a state gets the same `memory`, so this must not change it."""
        raise NotImplementedError

    def key(self, memory: Memory) -> Any:
        """What keeps states apart, as data that msgspec can encode. It may hold the core's ids."""
        return memory
