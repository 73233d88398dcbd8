"""One root instance as the simulator follows it, and the observers that are told what happens to it.

An observer names the types that it wants with `@on`. It sees a fact just before the trace's own copy of the
state applies it, and an entry's events just after all its facts.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from random import Random
from typing import Any, TypeVar

import msgspec
import trio
from msgspec import Struct

from trioflow.activities.work import Work
from trioflow.core.commands import Operation
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.queries.views import InstanceView
from trioflow.core.run_context import RunContext
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Job
from trioflow.core.state.tasks import Task
from trioflow.definition.graph import Node
from trioflow.errors import Refused
from trioflow.sim.harness.pools import Pool
from trioflow.sim.harness.world import Violation, World
from trioflow.sim.scenario.recipes import ScenarioError
from trioflow.store.interface import Write

Handler = TypeVar("Handler", bound=Callable[[Any, Any], None])
Kind = TypeVar("Kind", bound="Observer")
Handlers = dict[type, list[tuple[int, Any]]]
"""For each type of item, the methods that want it, each with its observer's position."""
_STARTER = "user-"
CHAT_ID = "chat"
CHAT_OWNER = "user-0"
"""Each turn's own starter acts for this user, so its first commit is still recognised."""
QUOTED_CHARS = 140


class Committed(Struct):
    """The store holds this entry, and the trace has applied all its facts."""

    write: Write
    live: Family | None
    """The engine's own state."""


class Began(Struct):
    """The start was acknowledged."""

    root: str


class Replied(Struct):
    """An operation was answered. Each has a unique comment, so the log shows how often it took effect."""

    operation: Operation
    reply: InstanceView | Refused


class Signalled(Struct):
    """A signal was acknowledged. Each has a sender of its own."""

    sender: str


class SignalRefused(Struct):
    name: str
    refusal: Refused


class Unanswerable(Struct):
    """Every answer that a person tried was refused."""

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
    """The engine has called a skill, a model or a service."""

    work: Work


class Answered(Struct):
    """A call has returned its output to the engine."""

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


class Interference(Struct):
    """A fault asks an operator to pause or terminate an instance."""

    kind: str
    dice: Random


class Settled(Struct):
    """Every instance has ended, and the engine has had time to tidy up."""


def on(*types: type) -> Callable[[Handler], Handler]:
    def mark(handler: Handler) -> Handler:
        vars(handler)["wanted"] = types
        return handler

    return mark


class Observer:
    def __init__(self, trace: "Trace") -> None:
        self.trace = trace
        self.world = trace.world


class Trace:
    family: Family
    """Built from the stored facts alone, so no fault of the running engine can touch it."""

    def __init__(
        self, world: World, number: int, observers: tuple[type[Observer], ...], handlers: Handlers
    ) -> None:
        self.world = world
        self.number = number
        self.starter = f"{_STARTER}{number}"
        """The user who starts the instance, by whom its first commit is recognised."""
        self.chat: list[Trace] = []
        """All the turns of its chat, if it shares one."""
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
        self.planned_tools: dict[int, Any] = {}
        """By run, what the scenario's `toolCalls` gave."""
        self.follow_source: Callable[[Work], Awaitable[None]]
        """Set by the senders, who stand in for every source."""
        self.calls_under_way: dict[Work, None] = {}
        self.ended = trio.Event()
        self._handlers = handlers
        self._observers = [observer(self) for observer in observers]

    def tell(self, item: object) -> None:
        try:
            for index, handler in self._handlers.get(type(item), ()):
                handler(self._observers[index], item)
        except Violation as violation:
            self.world.stop(violation, self.number)

    def observer(self, kind: type[Kind]) -> Kind:
        return next(each for each in self._observers if isinstance(each, kind))

    def node(self, instance: InstanceState, run_id: int) -> Node:
        return self.world.plan.nodes[instance.flow_id, instance.runs[run_id].activity]

    def label(self, instance: InstanceState, run_id: int) -> str:
        return self.world.plan.label(instance.flow_id, instance.runs[run_id].activity)

    @asynccontextmanager
    async def working(self, pool: Pool | None, wait: Job | Task, seconds: float) -> AsyncIterator[None]:
        """Let the time of a call or a task pass, after its turn in the pool's queue if it has one."""
        if pool is None:
            await (trio.sleep(seconds) if seconds else trio.lowlevel.checkpoint_if_cancelled())
            yield
        else:
            async with pool.serving(self._priority(pool, wait), seconds):
                yield

    def _priority(self, pool: Pool, wait: Job | Task) -> float:
        instance = self.family.instances.get(wait.instance)
        if pool.plan.priority is None or instance is None or wait.run not in instance.live:
            return 0
        context = RunContext.at(self.decision(), wait.instance, wait.run)
        try:
            return pool.plan.priority(context.names(activity=self.label(instance, wait.run)))
        except ScenarioError as error:
            self.world.stop(error)
            return 0

    def shown(self, value: Any) -> str:
        """For a timeline: short, and with no password."""
        text = msgspec.json.encode(self.decision().secrets.mask(value)).decode()
        return text if len(text) <= QUOTED_CHARS else text[:QUOTED_CHARS] + "…"

    def decision(self) -> Decision:
        """For evaluating expressions and showing values."""
        project = self.world.plan.project
        services = CoreServices(self.world.machine.engine.vault, project.skills, project.settings.limits)
        return Decision(self.world.plan.program, self.family, services, Provided(), self.last_seq)


class Traces:
    """The traces of one simulation."""

    def __init__(self, world: World, observers: tuple[type[Observer], ...]) -> None:
        self.by_number: dict[int, Trace] = {}
        self.by_root: dict[str, Trace] = {}
        """Only those whose start is stored."""
        self.handlers: Handlers = {}
        for index, observer in enumerate(observers):
            for handler in vars(observer).values():
                for wanted in getattr(handler, "wanted", ()):
                    self.handlers.setdefault(wanted, []).append((index, handler))
        self._world, self._observers = world, observers

    def add(self, number: int) -> Trace:
        trace = self.by_number[number] = Trace(self._world, number, self._observers, self.handlers)
        return trace

    def started_by(self, user: str) -> Trace:
        return self.by_number[int(user.removeprefix(_STARTER))]
