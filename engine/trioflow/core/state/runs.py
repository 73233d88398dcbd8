"""Runs of activities, and the scopes whose slots hold them."""

from typing import Any, Literal

from msgspec import Struct

from trioflow.core.state import Value
from trioflow.core.state.conversations import Conversation
from trioflow.core.state.jobs import Failure
from trioflow.core.state.signals import Heard
from trioflow.core.state.tasks import Returned, Task

ScopeKind = Literal["main", "group", "match", "arrival"]


RunStatus = Literal["live", "completed", "failed", "cancelled", "withdrawn", "returned", "skipped", "exited"]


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


class Run(Struct, omit_defaults=True, gc=False):
    """One run of an activity. It *stands*, and stays in the state, until it is undone.

    Collections that few runs need are None while empty, since each one brings the next garbage collection
    nearer.
    """

    id: int
    activity: str
    scope: int
    parents: tuple[int, ...]
    started_at_ms: int
    strand: int
    seen: dict[int, int]
    """With `strand`, its ancestry: see `lineage`."""
    inst_id: str
    """The `activityInstId`, which a migration does not rename. A group's exit has that of its entry."""
    followers: dict[int, None] = {}
    """The runs that have it among their parents."""
    basis: tuple[int, ...] = ()
    """The parents that it started on."""
    role: Literal["work", "exit", "parked", "mark"] = "work"
    """Besides work: a group's exit, the escalation of a join that cannot start, or a mark for work that was
    cut short before it started."""
    entry: int = 0
    """For a group's exit, the run that entered it."""
    early: bool = False
    """A quorum or a person started it, so inputs that come later do not matter."""
    status: RunStatus = "live"
    attempt: int = 1
    failures: int = 0
    timeout_ms: int | None = None
    """What its `timeout` came to, if that is an expression."""
    chain: int = 0
    """The `Emitter.chain` of the signal that it took."""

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
    heard: dict[int, Heard] | None = None
    """By match, the signals that this LISTEN has taken, or those that this run's ended children have."""

    asked: bool = False
    """A person was asked, here or in a descendant."""
    answered: bool = False
    """A person dealt with a human task, here or in a descendant."""
    acted: bool = False
    """Someone answered or something outside ran, here or in a descendant."""
    task: Task | None = None
    sent_by: str | None = None
    comment: str | None = None
    reversals: tuple[Reversal, ...] = ()
    inner_reversals: list[Reversal] | None = None
    """For a group that can time out, how to take back the updates of its present attempt."""
    displaced: dict[str, tuple[int, ...]] | None = None
    """For each variable that it assigned, the writers whose place it took."""
    late_for: tuple[str, ...] = ()
    """Its routes that start nothing: those late for a race that has been undone since, or a surplus jump."""
    forced: bool = False
    """It is `early` because a person started it, so it has won no race."""
    recovered: bool = False
    """The case went on from a failure: its own, a tool's, or one in its children or folded matches."""

    @property
    def has_failure(self) -> bool:
        """Whether the case went on from a failure here or within."""
        return self.status == "failed" or self.recovered

    @property
    def jump_target(self) -> tuple[str, ...]:
        """Where it jumped, if it did. A jump that starts nothing there has still passed what lies between."""
        return (self.took or self.late_for[-1:]) if self.jumped else ()

    def hear(self, signals: dict[int, Heard]) -> None:
        self.heard = self.heard or {}
        self.heard.update(signals)

    def forget_heard(self, match: int) -> Heard:
        assert self.heard is not None
        heard = self.heard.pop(match)
        self.heard = self.heard or None
        return heard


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
    """The finished matches that stay in the state until a later one replaces them in `outputs`."""
    cancelled: dict[str, dict[int, int]] = {}
    """An index: for each activity, the mark and the source of each route that was cancelled as it waited."""
