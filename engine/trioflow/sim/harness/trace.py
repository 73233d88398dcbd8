"""One root instance as the simulator follows it, and the observers that are told what happens to it.

An observer names the types that it wants with `@on`. It sees a fact just before the story's own copy of the
state takes it in, and an entry's events just after all its facts.
"""

from collections import defaultdict
from collections.abc import Callable
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

import trio
from msgspec import Struct

from trioflow.activities.work import Work
from trioflow.core.commands import Operation
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.queries.views import InstanceView
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Job
from trioflow.core.state.tasks import Task
from trioflow.definition.graph import Node
from trioflow.errors import Refused
from trioflow.store.interface import Write

if TYPE_CHECKING:
    from trioflow.sim.harness.world import World

Handler = TypeVar("Handler", bound=Callable[[Any, Any], None])
Kind = TypeVar("Kind", bound="Observer")


class Committed(Struct):
    """The store holds this entry, and the story has taken in all of it."""

    write: Write
    live: Family | None
    """The engine's own state."""


class Began(Struct):
    """The start was acknowledged."""

    root: str


class Replied(Struct):
    """An operation's comment is its own, so the log shows how often it took effect."""

    operation: Operation
    reply: InstanceView | Refused


class Signalled(Struct):
    """A signal was acknowledged. Each has a sender of its own."""

    sender: str


class Unanswerable(Struct):
    task: Task
    refusals: list[str]


class GaveUp(Struct):
    """The simulator terminated an instance, because it knew no way on."""

    why: str


class Received(Struct):
    """All that a reader has got since it last said so, without heartbeats."""

    instance_id: str
    lines: bytes
    is_all: bool


class Called(Struct):
    work: Work


class Answered(Struct):
    job: Job


class Declined(Struct):
    """The service refused the call for good."""

    job: Job


class Presented(Struct):
    """A call has asked a service for an effect."""

    work: Work
    name: str
    is_new: bool
    """False if the service knew the key that it was given, and did nothing."""
    has_key: bool
    """Whether that key was made from the engine's."""


class Settled(Struct):
    """Every instance has ended, and the engine has had time to tidy up."""


class Violation(Exception):
    def __init__(self, invariant: str, message: str) -> None:
        super().__init__(invariant, message)
        self.invariant = invariant
        self.message = message

    def __str__(self) -> str:
        return self.message


def on(*types: type) -> Callable[[Handler], Handler]:
    def mark(handler: Handler) -> Handler:
        vars(handler)["wanted"] = types
        return handler

    return mark


class Observer:
    def __init__(self, trace: "Trace") -> None:
        self.trace = trace
        self.world = trace.world


def handlers_of(observers: tuple[type[Observer], ...]) -> dict[type, list[tuple[int, Any]]]:
    table = defaultdict(list)
    for index, observer in enumerate(observers):
        for handler in vars(observer).values():
            for wanted in getattr(handler, "wanted", ()):
                table[wanted].append((index, handler))
    return dict(table)


class Trace:
    family: Family
    """Built from the stored facts alone, so no fault of the running engine can touch it."""

    def __init__(self, world: "World", number: int) -> None:
        self.world = world
        self.number = number
        self.root = ""
        self.flows: dict[str, str] = {}
        """The flow of each instance, by its id."""
        self.log = bytearray()
        self.entries = 0
        self.last_seq = 0
        self.inputs: dict[str, Any] = {}
        self.passwords: list[str] = []
        self.effects: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.tool_calls: dict[str, list[Any]] = defaultdict(list)
        """Those that each activity's invented model has made."""
        self.dice: dict[str, Random] = {}
        self.ended = trio.Event()
        self._observers = [observer(self) for observer in world.observers]

    def tell(self, item: object) -> None:
        try:
            for index, handler in self.world.handlers.get(type(item), ()):
                handler(self._observers[index], item)
        except Violation as violation:
            self.world.stop(violation, self)

    def observer(self, kind: type[Kind]) -> Kind:
        return next(each for each in self._observers if isinstance(each, kind))

    def node(self, instance: InstanceState, run_id: int) -> Node:
        return self.world.plan.nodes[instance.flow_id, instance.runs[run_id].activity]

    def label(self, instance: InstanceState, run_id: int) -> str:
        return self.world.plan.label(instance.flow_id, instance.runs[run_id].activity)

    def decision(self) -> Decision:
        """For evaluating expressions and showing values."""
        project = self.world.plan.project
        services = CoreServices(self.world.machine.engine.vault, project.skills, project.settings.limits)
        return Decision(self.world.plan.program, self.family, services, Provided(), self.last_seq)
