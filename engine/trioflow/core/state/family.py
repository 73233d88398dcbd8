"""Instances, and the family: a root instance with its descendants, which share one log."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from trioflow.core.state import Value
from trioflow.core.state.chats import ChatTurn
from trioflow.core.state.ids import is_within
from trioflow.core.state.jobs import Job, Timer
from trioflow.core.state.ledger import Ledger
from trioflow.core.state.runs import Run, Scope
from trioflow.core.state.signals import Heard, KeptSignal, Subscription
from trioflow.core.state.tasks import Task
from trioflow.core.state.usage import ModelUse
from trioflow.definition.graph import Node
from trioflow.events.contract import PausedReason, Status


class Trace(Value, frozen=True):
    """The distributed trace that a family belongs to, in the terms of W3C trace context."""

    trace_id: str
    parent_id: str
    """The caller's span. All zeros if there was none."""
    is_sampled: bool
    state: str = ""


class Origin(Value, frozen=True):
    """How a family began."""

    root: str
    version: str
    user: str
    started_at_ms: int
    chat_id: str | None
    histories: list[Any]
    timezone: str | None
    impersonator: str | None = None
    roles: tuple[str, ...] = ()
    """Those that `user` had at the start, with which an EMIT sends."""
    labels: dict[str, str] = field(default_factory=dict)
    """Those that the start gave, in their stored form."""
    trace: Trace | None = None


def _main_scope() -> dict[int, Scope]:
    return {0: Scope(0, 0, "main", "")}


class Parent(Value, frozen=True):
    instance: int
    run: int
    part: str
    as_tool: bool = False


class Waits(Struct, omit_defaults=True, gc=False):
    """Counts of what an instance's runs wait for, so that its status needs no look at each of them."""

    moving: int = 0
    """What goes on without a person: jobs and timers that are work, and children that are not paused."""
    people: int = 0
    """Tasks, and children that are paused for one."""
    escalations: int = 0
    subscribed: dict[int, None] = {}
    at_step_limit: int = 0
    """The escalations for `maxSteps`. While one is open, other runs wait behind it."""

    def count_task(self, task: Task, change: int) -> None:
        self.people += change
        if task.trip is not None:
            self.escalations += change
            self.at_step_limit += change * (task.trip.reason == "step_limit_exceeded")
        elif task.strategy == "SCENE_DRIVE":
            self.moving += change

    def count_child(self, reason: PausedReason | None, change: int) -> None:
        if reason is None:
            self.moving += change
        elif reason == "HUMAN":
            self.people += change
        elif reason == "HUMAN_ESCALATION":
            self.escalations += change


class InstanceState(Struct, omit_defaults=True):
    key: int
    id: str
    flow_id: str
    variables: dict[str, Any]
    started_at_ms: int
    place: str = ""
    """Names the activity that called it within the family, and is the same in every round."""
    parent: Parent | None = None
    item_path: str = field(default="", name="scope")
    """The labels of the EACH items that it lies in, as "first/second/". See `ledger`."""
    status: Status = "running"
    paused_reason: PausedReason | None = None
    ended_at_ms: int | None = None
    result: Any = None
    error: str | None = None
    reason_code: str | None = None

    runs: dict[int, Run] = {}
    by_activity: dict[str, dict[int, None]] = {}
    live: dict[int, None] = {}
    scopes: dict[int, Scope] = field(default_factory=_main_scope)
    deferred: dict[int, None] = {}
    """Live runs whose work has yet to begin."""
    waits: Waits = field(default_factory=Waits)
    has_heard: bool = False
    """A LISTEN, here or in a descendant, has taken a signal."""
    ended_children: list[int] = []
    """Children whose outcome their run has not yet taken."""

    paused_by: str | None = None
    critical_runs: tuple[int, ...] = ()
    hold: PausedReason | None = None
    """Why nothing new may start, which may be an ancestor's doing."""

    steps: int = 0
    moves_back: int = 0
    moves_back_to: dict[str, int] = {}
    grants: dict[str, int] = {}
    """By how much people have raised each limit."""
    writers: dict[str, list[int]] = {}
    """For each variable, the runs that last assigned it. A write conflict is found from these."""
    artifacts: list[dict[str, Any]] = []
    first_ids: dict[str, str] = {}
    """The id that each renamed activity began with. Its effects and signals stay filed under that."""
    usage: tuple[ModelUse, ...] = ()
    """Its own and its descendants'."""

    def runs_of(self, activity: str) -> list[Run]:
        """Its standing runs, newest first."""
        return [self.runs[run_id] for run_id in reversed(self.by_activity.get(activity, {}))]

    def holds(self, run_id: int) -> bool:
        """Whether a pause stops this run. The task that the instance is paused for is not stopped."""
        return self.hold is not None and not (self.hold == "HUMAN" and run_id in self.critical_runs)

    def live_runs(self) -> list[Run]:
        return [self.runs[run_id] for run_id in self.live]

    def groups_around(self, run: Run) -> list[Run]:
        """The entries of the groups that the run lies in, innermost first."""
        scope, entries = self.scopes[run.scope], []
        while scope.id:
            if scope.kind == "group":
                entries.append(self.runs[self.runs[scope.id].basis[0]])
            scope = self.scopes[scope.parent]
        return entries

    def inner_scopes(self, scope: Scope, *, groups: bool = False) -> Iterator[Scope]:
        """The scopes within this one that have the same activities, or with `groups` all. Newest first."""
        for inner in map(self.scopes.__getitem__, reversed(scope.inner)):
            if groups or inner.kind != "group":
                yield inner
                if inner.inner:
                    yield from self.inner_scopes(inner, groups=groups)

    def first_inside(self, entry: Run) -> list[Run]:
        """The START run of a group's present attempt, if it has one. All inside descends from that."""
        scopes = self.scopes
        return [
            self.runs[each] for each in entry.followers if each in scopes and scopes[each].kind == "group"
        ]

    def within(self, instance_id: str) -> bool:
        """Whether this is that instance or one of its descendants."""
        return is_within(self.id, instance_id)


class ChildRow(Value, frozen=True):
    """What remains in the state of a child that has ended."""

    id: str
    flow_id: str
    parent: int
    activity: str
    status: Status


class Family(Struct, omit_defaults=True):
    origin: Origin
    last_id: int = 0
    instances: dict[int, InstanceState] = {}
    """The root, under 0, and the descendants that are under way."""
    ended: dict[int, ChildRow] = {}
    jobs: dict[int, Job] = {}
    timers: dict[int, Timer] = {}
    tasks: dict[str, Task] = {}
    closed_tasks: dict[str, tuple[str, str]] = {}
    """The instance and the outcome of the latest few, for whoever answers too late."""
    subscriptions: dict[int, Subscription] = {}
    signals: dict[int, KeptSignal] = {}
    given_back: dict[str, dict[int, Heard]] = {}
    """The signals that each LISTEN is to take again, since their matches were undone."""
    source_keys: dict[str, dict[str, None]] = {}
    """Digests of the keys under which each WAIT or LISTEN has taken a signal from its source."""
    viewers: dict[str, dict[str, None]] = {}
    """By the id of an instance, all who have been given one of its own tasks."""
    ledger: Ledger = field(default_factory=Ledger)
    secrets: list[str] = []
    postponed: tuple[int, ...] = ()
    """The instances whose settling was cut off after `MOVES_PER_DECISION`. The next `Tick` goes on."""
    files: dict[str, str] = {}
    """The upload behind each `{instance id}/{path}` that a skill wrote."""
    turn: ChatTurn | None = None

    @property
    def root(self) -> InstanceState:
        return self.instances[0]

    def subtree(self, instance: InstanceState) -> list[InstanceState]:
        """The instance and its descendants that are in the state, parents first."""
        found = [instance]
        for each in found:
            found += [self.instances[key] for run in each.live_runs() for key in run.children]
        return found

    def ancestors(self, instance: InstanceState) -> list[InstanceState]:
        """The root comes first."""
        if instance.parent is None:
            return []
        parent = self.instances[instance.parent.instance]
        return [*self.ancestors(parent), parent]

    def is_listening(self, node: Node, run: Run) -> bool:
        """Whether it is an open LISTEN or repeating TIMER, which holds no join and keeps nothing alive."""
        return node.opens_matches and (
            run.id in self.subscriptions or any(self.timers[each].purpose == "repeat" for each in run.timers)
        )

    def latest_start_ms(self) -> int:
        latest = self.origin.started_at_ms
        for instance in self.instances.values():
            if instance.runs:
                latest = max(latest, next(reversed(instance.runs.values())).started_at_ms)
        return latest

    def wake_at_ms(self) -> int | None:
        if self.postponed:
            return 0
        if not self.timers:
            return None
        return min((timer.due_ms for timer in self.running_timers()), default=None)

    def running_timers(self) -> list[Timer]:
        return [
            timer for timer in self.timers.values() if not self.instances[timer.instance].holds(timer.run)
        ]
