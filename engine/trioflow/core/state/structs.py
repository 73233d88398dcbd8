"""Everything that a family (a root instance and its descendants) is doing, as data.

Only facts change it. One counter numbers the family's runs, jobs, timers, tasks and children, so a
higher number always came later. Values are in their stored form and, apart from a variable's list, are
never changed in place.
"""

from typing import Any, Literal

from msgspec import Struct, field

from trioflow.core.state.ledger import Ledger
from trioflow.core.state.messages import Usage
from trioflow.events.contract import PausedReason, ReasonCode, Status

ScopeKind = Literal["main", "group", "match", "arrival"]
RunStatus = Literal["live", "completed", "failed", "cancelled", "withdrawn", "returned", "skipped", "exited"]
TimerPurpose = Literal["job", "advance", "retry", "deadline"]


class Value(Struct, frozen=True, array_like=True, gc=False):
    """Stored by position, so a new field goes last and has a default."""


class Caller(Value, frozen=True):
    user: str
    roles: tuple[str, ...] = ()
    impersonator: str | None = None
    """Whoever really calls, if they act for `user`."""

    @property
    def credit(self) -> dict[str, str]:
        """How history names this caller."""
        return {"by": self.user} | ({"impersonator": self.impersonator} if self.impersonator else {})

    @property
    def is_admin(self) -> bool:
        return "admin" in self.roles

    @property
    def names(self) -> list[str]:
        """How a list of assignees or senders can name this caller."""
        own = [] if self.user.startswith("role:") else [self.user]
        return own + [f"role:{role}" for role in self.roles]

    def among(self, names: tuple[str, ...]) -> bool:
        return self.is_admin or any(name in names for name in self.names)


ADMIN = Caller("admin", ("admin",))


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


class Failure(Value, frozen=True):
    message: str
    type: str = "Error"
    retryable: bool = True
    outcome_unknown: bool = False
    """The work may have had its effect, as after a time-out or a crash."""
    retry_after_ms: int = 0
    refused: bool = False
    """The service said no, and may keep that answer under the call's idempotency key."""
    reported: bool = False
    """An MCP tool answered with an error, in words that are meant for the model."""


class Returned(Value, frozen=True):
    origin: str
    by: str | None
    comment: str | None
    output: Any


class Interruptions(Value, frozen=True):
    """What crashes and shutdowns have done to a job: see `interruptions`."""

    count: int = 0
    """Of the crashes in a row."""
    restarted_at_ms: int = 0
    trial_ms: int = 0
    stage: Literal["running", "waiting", "alone", "shared"] = "running"
    stop: Literal["clean", "before_start"] | None = None
    """Its next interruption is no crash."""


class Job(Value, frozen=True):
    """One attempt at work outside the core. The runtime runs exactly the jobs that the state holds."""

    id: int
    instance: int
    run: int
    kind: str
    name: str
    input: Any
    key: str
    """An effect's idempotency key, or empty until it has one. For other work, its first attempt's id."""
    idempotent: bool
    timeout_ms: int
    attempts: int
    part: str = ""
    """Empty if the job is the activity's whole work."""
    attempt: int = 1
    failures: int = 0
    interruptions: Interruptions | None = None
    effect: bool | None = False
    """None for a skill that is one only if it reads its key."""
    work: str = ""
    """Under which the ledger knows an effect."""


class Timer(Value, frozen=True):
    id: int
    instance: int
    run: int
    due_ms: int
    purpose: TimerPurpose
    job: Job | None = None


class MoveBack(Value, frozen=True):
    targets: tuple[str, ...]
    returned: Returned
    by_person: bool
    rework: bool | None = None


class EarlierCall(Value, frozen=True):
    """An effect, as a person is shown it."""

    key: str
    input: Any
    succeeded: bool
    result: Any


class Trip(Value, frozen=True):
    """Why a guard parked a branch, with what is needed to try again."""

    reason: ReasonCode
    message: str
    limit: str = ""
    size: int = 0
    job: Job | None = None
    move: MoveBack | None = None
    variables: tuple[str, ...] = ()
    earlier: EarlierCall | None = None


class Task(Value, frozen=True):
    id: int
    confirm_id: str
    instance: int
    run: int
    mode: str
    config: dict[str, Any]
    assignees: tuple[str, ...]
    opened_at_ms: int
    part: str = ""
    strategy: str | None = None
    """The `humanStrategy` of the group around it."""
    trip: Trip | None = None


class Subscription(Value, frozen=True):
    instance: int
    run: int
    event: str
    senders: tuple[str, ...] = ()
    """As they were expanded, if the activity's `senders` hold a template."""


class KeptSignal(Value, frozen=True):
    id: int
    instance_id: str
    name: str
    payload: Any
    sender: Caller
    was_unreadable: bool = False
    """A filter has failed on it, and so has failed its activity once."""


class Heard(Value, frozen=True):
    """A signal that a LISTEN's match took."""

    listener: str
    """Names the LISTEN within the family, and is the same when it subscribes again."""
    number: int
    """Names the match, and is the same when the signal is given back and taken again."""
    signal: KeptSignal


class Reversal(Value, frozen=True):
    """How to take back one run's change to a variable, or with `run` to that run's output."""

    variable: str
    kind: Literal["replace", "add", "append"]
    before: Any
    after: Any
    run: int = 0


class Batch(Struct):
    """A SUBPROCESS's progress through its children."""

    items: list[Any] = []
    labels: list[str] = []
    waiting: list[int] = []
    """The indexes yet to start, last first."""
    results: dict[int, Any] = {}
    errors: dict[int, str] = {}


class Call(Value, frozen=True):
    """A tool call that a model asked for."""

    id: str
    name: str
    """What the model called it."""
    arguments: Any
    tool: int = -1
    """Its place among the activity's tools."""
    own_name: str = ""
    idempotent: bool = True
    problem: str | None = None
    """Why it cannot be made."""
    remark: str = ""
    """What the model is told beside the result."""
    read_only: bool = False
    """With `idempotent`, what an MCP server hints of its tool."""
    earlier: str = ""
    """The key of the effect that whoever confirms it is shown."""


class Conversation(Struct):
    """A run's conversation with a model. Messages are sealed, in the protocol's own shape."""

    messages: list[Any]
    model: str | None
    schema: dict[str, Any] | None
    files: list[Any]
    rounds: int = 0
    usage: Usage = Usage()
    calls: list[Call] = []
    """The latest turn's, until all have results."""
    dispatched: bool = False
    results: dict[int, str] = {}
    first_turn: int = 1
    """The number that events give its first turn. A run's later conversation counts on from the earlier."""


class Run(Struct, omit_defaults=True, gc=False):
    """One run of an activity. It stays in the state for as long as it stands."""

    id: int
    activity: str
    scope: int
    parents: tuple[int, ...]
    started_at_ms: int
    strand: int
    seen: dict[int, int]
    """With `strand`, its ancestry: see `lineage`."""
    followers: dict[int, None] = {}
    """The runs that have it among their parents."""
    basis: tuple[int, ...] = ()
    """The parents that it started on."""
    role: Literal["work", "exit", "parked", "mark"] = "work"
    """Besides work: a group's exit, the escalation of a join that cannot start, or a mark that keeps a slot
    from work that was cut short before it started."""
    entry: int = 0
    """For a group's exit, the run that entered it."""
    early: bool = False
    """A quorum or a person started it, so inputs that come later do not matter."""
    status: RunStatus = "live"
    attempt: int = 1
    failures: int = 0

    output: Any = None
    produced: bool = False
    """Its work succeeded, and `output` is saved."""
    updated: bool = False
    """Its updates are applied, and only routing is left."""
    error: Failure | None = None

    jobs: tuple[int, ...] = ()
    timers: tuple[int, ...] = ()
    tasks: tuple[str, ...] = ()
    children: dict[int, None] = {}
    batch: Batch | None = None
    conversation: Conversation | None = None
    steered_to: str | None = None
    """Where a person sent it, in place of its routes' conditions."""
    jumps: bool = False

    took: tuple[str, ...] = ()
    """Where its routes went, or with `jumped` its jump."""
    jumped: bool = False
    blocked: tuple[int, ...] = ()
    """Work that its jump, or the end of its group, cut short. That starts again if this run is undone."""
    losers: tuple[int, ...] = ()
    """Work that it cut short by starting early."""
    returned: Returned | None = None
    returned_at: int = 0
    """The nearest run, of this one and its ancestors, that a move back started."""
    heard: dict[int, Heard] = {}
    """By match, the signals that this LISTEN has taken, or those that this run's ended children have."""

    asked: bool = False
    """A person was asked, here or in a descendant."""
    answered: bool = False
    """A person answered a human task, here or in a descendant."""
    acted: bool = False
    """Someone answered or something outside ran, here or in a descendant."""
    task: Task | None = None
    sent_by: str | None = None
    comment: str | None = None
    reversals: tuple[Reversal, ...] = ()
    inner_reversals: list[Reversal] = []
    """For a group that can time out, how to take back the updates of its present attempt."""
    displaced: dict[str, tuple[int, ...]] = {}
    """For each variable that it assigned, the writers whose place it took."""

    @property
    def inst_id(self) -> str:
        """The `activityInstId`. A group's entry and exit are one step to readers."""
        return f"{self.activity}-{self.entry or self.id}"


class Scope(Struct, omit_defaults=True, gc=False):
    """One slot for each activity. A scope has the id of its first run, and falls with that run.

    An instance has a main scope. Each attempt at a group opens another, as does each match of a LISTEN, and
    each arrival after the first at an END or a `join: EACH`.
    """

    id: int
    parent: int
    kind: ScopeKind
    place: str
    """Names it within the instance, and is the same in every pass."""
    slots: dict[str, int] = {}
    parked: dict[str, int] = {}
    """The open escalation of each join that cannot start."""
    unread: dict[str, list[int]] = {}
    """An index: for each activity, the standing runs that took a route to it and are in no basis there."""
    live: dict[int, None] = {}
    jumps: tuple[int, ...] = ()
    inner: dict[int, None] = {}
    finished_matches: tuple[int, ...] = ()
    """Those that a later match may let go."""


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
    """What goes on without a person: jobs, timers other than deadlines, and children that are not paused."""
    people: int = 0
    """Tasks, and children that are paused for one."""
    escalations: int = 0
    subscribed: dict[int, None] = {}

    def count_task(self, task: Task, change: int) -> None:
        self.people += change
        if task.trip is not None:
            self.escalations += change
        elif task.strategy == "SCENE_DRIVE":
            self.moving += change

    def count_child(self, reason: PausedReason | None, change: int) -> None:
        if reason is None:
            self.moving += change
        elif reason == "HUMAN":
            self.people += change
        elif reason == "HUMAN_ESCALATION":
            self.escalations += change


class Instance(Struct, omit_defaults=True):
    key: int
    id: str
    flow_id: str
    variables: dict[str, Any]
    started_at_ms: int
    place: str = ""
    parent: Parent | None = None
    scope: str = ""
    """With `place`, where its effects lie: see `ledger`."""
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
    writers: dict[str, list[int]] = {}
    artifacts: list[dict[str, Any]] = []

    def runs_of(self, activity: str) -> list[Run]:
        """Its standing runs, newest first."""
        return [self.runs[run_id] for run_id in reversed(self.by_activity.get(activity, {}))]

    def holds(self, run_id: int) -> bool:
        """The task that an instance is paused for can still time out, or be delegated."""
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

    def within(self, instance_id: str) -> bool:
        """Whether this is that instance or one of its descendants."""
        return self.id == instance_id or self.id.startswith(instance_id + ".")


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
    instances: dict[int, Instance] = {}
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
    viewers: dict[str, dict[str, None]] = {}
    """By the id of an instance, all who have been given one of its own tasks."""
    ledger: Ledger = field(default_factory=Ledger)
    secrets: list[str] = []
    postponed: tuple[int, ...] = ()
    files: dict[str, str] = {}
    """The upload behind each `{instance id}/{path}` that a skill wrote."""

    @property
    def root(self) -> Instance:
        return self.instances[0]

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
