"""What callers are shown of instances and tasks. These structs are also the bodies of the HTTP API."""

from typing import Any, Generic, TypeVar

from msgspec import Struct

from trioflow.events.contract import PausedReason, ReasonCode, Status

Item = TypeVar("Item")


class View(Struct, rename="camel", kw_only=True):
    """Passwords are masked, and times are epoch milliseconds."""


class SignalView(View):
    delivered: int
    """How many subscriptions took the signal at once."""
    filtered: int = 0
    """How many subscriptions wait for its name, and have a filter that it did not pass."""
    kept: bool = False
    """Nothing took it, and the instance keeps it for an activity that subscribes later."""
    error: str | None = None
    """Why a filter could not read a broadcast's payload, which failed that filter's activity."""


class EarlierCallView(View):
    idempotency_key: str
    input: Any
    succeeded: bool
    """False if its outcome is unknown."""
    result: Any


class EscalationView(View):
    reason_code: ReasonCode
    message: str
    limit_size: int | None
    """Of the limit that tripped, which is also what RESUME grants by default."""
    send_targets: list[str]
    """Where SEND can go: the ends of the activity's own forward routes."""
    intervene_targets: list[str]
    input: Any = None
    """Of the call that waits, for `repeated_effect` and `outcome_unknown`."""
    earlier_call: EarlierCallView | None = None
    """The effect that it would repeat."""


class TaskView(View):
    confirm_id: str
    process_inst_id: str
    flow_id: str
    activity_id: str
    activity_name: str
    activity_inst_id: str
    type: str
    """CONFIRM, CHOICE, FORM or EXCEPTION_INTERVENTION."""
    config: dict[str, Any]
    """`prompt`, `actions`, `fields`, `specialTargets`, and for a tool call `toolName` and `arguments`."""
    assignees: list[str]
    opened_at: int
    available_operations: list[str]
    """For this caller at this moment."""
    return_targets: list[str]
    escalation: EscalationView | None


class SentTaskView(View):
    """A task that this caller has sent and can still recall."""

    confirm_id: str
    activity_id: str
    activity_name: str


class ActivityView(View):
    activity_id: str
    activity_inst_id: str
    phase: str
    """`executing`, or `paused` while it waits for a person, a signal or a timer."""
    attempt: int
    started_at: int


class ChildView(View):
    process_inst_id: str
    flow_id: str
    activity_id: str
    status: Status


class StartedView(View):
    process_inst_id: str
    status: Status


class InstanceSummary(View):
    process_inst_id: str
    flow_id: str
    status: Status
    paused_reason: PausedReason | None
    started_by: str
    started_at: int
    ended_at: int | None


class InstanceView(InstanceSummary):
    process_def_id: str
    parent_inst_id: str | None
    can_see_parent: bool
    """False for a root, and for a caller whose right begins at this child."""
    impersonator: str | None
    """Whoever started it in the name of `startedBy`."""
    variables: dict[str, Any]
    outputs: dict[str, Any]
    """Of each activity's latest standing run."""
    result: Any
    error: str | None
    reason_code: str | None
    activities: list[ActivityView]
    """The live ones."""
    children: list[ChildView]
    tasks: list[TaskView]
    """The open ones, descendants' too."""
    recallable: list[SentTaskView]
    available_operations: list[str]
    """Those of PAUSE, RESUME and TERMINATE that this caller can use now, with no task."""
    last_event_id: int


class Page(View, Generic[Item]):
    items: list[Item]
    next: str | None
    """The cursor of the following page."""
