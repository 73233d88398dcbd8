"""Every event, once. Encoding, the JSON Schema, the manual and the console follow `EVENT_TYPES`."""

from functools import lru_cache
from typing import Any, ClassVar, Literal, TypedDict, cast

from msgspec import Struct, defstruct

from trioflow.definition.structs import Meta
from trioflow.definition.structs import ReasonCode as ReasonCode

Status = Literal["running", "paused", "completed", "failed", "terminated", "archived", "set_aside"]
PausedReason = Literal["HUMAN", "HUMAN_ESCALATION", "OPERATOR"]
Phase = Literal["executing", "completed", "failed", "paused", "routing", "cancelled"]
RouteAction = Literal["FORWARD", "BACKWARD", "SPECIAL_SEND", "RETURNED", "WITHDRAWN", "DELEGATED"]
HookStage = Literal["onRegistered", "onMatched", "onEvent", "onComplete"]


class Event(Struct, tag_field="eventType", rename="camel", omit_defaults=True, kw_only=True, gc=False):
    """The engine fills in these fields. A heartbeat alone is not stored, and has no `seq`."""

    event_type: ClassVar[str]
    masked: ClassVar[tuple[str, ...]] = ()
    """The fields that can hold users' data, and so a password."""

    # `seq` and the instance lead each encoded line, where streams read them without decoding it.
    seq: int = 0
    process_inst_id: str = ""
    timestamp: int = 0
    parent_inst_id: str | None = None
    meta: Meta | None = None


class ActivityEvent(Event, kw_only=True):
    activity_id: str = ""
    activity_inst_id: str = ""


class Detail(Struct, rename="camel", gc=False):
    """A part of an event."""


class PlanStep(Detail):
    activity_id: str
    name: str
    type: str


class Change(TypedDict):
    """What a person made of a value."""

    kind: Literal["variable", "argument", "output"]
    name: str
    before: Any
    after: Any


class ExceptionContext(Detail):
    global_backward_count: int
    retry_exceeded: bool
    available_operations: list[str]


class FlowStart(Event, tag="flow_start", kw_only=True):
    masked = ("variables",)
    process_def_id: str
    flow_id: str
    variables: dict[str, Any]
    parent_activity_inst_id: str | None = None


class FlowPlan(Event, tag="flow_plan", kw_only=True):
    steps: list[PlanStep]
    predicted_activity_ids: list[str]
    overall_summary: str
    source: Literal["definition", "intent"]


class FlowRoute(
    Event, tag="flow_route", kw_only=True, rename={"origin": "from", "route_action": "routeAction"}
):
    source: Literal["process_started", "activity_routed"]
    route_action: RouteAction
    origin: str | None
    to: list[str]


class FlowStatus(Event, tag="flow_status", kw_only=True):
    status: Status
    paused_reason: PausedReason | None


class FlowComplete(Event, tag="flow_complete", kw_only=True):
    masked = ("md_content", "stage_results", "artifact_summary", "result", "variables")
    task_summary: str
    md_content: str
    stage_results: list[dict[str, Any]]
    artifact_summary: list[dict[str, Any]]
    result: Any
    variables: dict[str, Any]


class FlowCompleted(Event, tag="flow_completed", kw_only=True):
    status: Literal["completed"]


class FlowFailed(Event, tag="flow_failed", kw_only=True):
    masked = ("error",)
    status: Literal["failed", "terminated"]
    error: str
    reason_code: str
    success: bool


class FlowArchived(Event, tag="flow_archived", kw_only=True):
    status: Literal["archived"]


class UpdateVariables(Event, tag="updateVariables", kw_only=True):
    masked = ("variables", "appended")
    variables: dict[str, Any]
    appended: dict[str, list[Any]]


class FlowStep(ActivityEvent, tag="flow_step", kw_only=True):
    masked = ("error",)
    phase: Phase
    attempt: int
    progress: int
    domain: str | None = None
    display_annotation: str | None = None
    duration: int | None = None
    history_vfs_path: str | None = None
    error: str | None = None
    resumes_at: int | None = None
    """When a TIMER ends, or when the next attempt follows a failure."""
    deadline: int | None = None


class FlowRetry(ActivityEvent, tag="flow_retry", kw_only=True):
    """A part of an activity, such as a model's turn or a tool call, has failed and will be tried again."""

    masked = ("error",)
    attempt: int
    attempts: int
    error: str
    resumes_at: int
    tool_name: str | None = None


class FlowHeartbeat(ActivityEvent, tag="flow_heartbeat", kw_only=True):
    elapsed_ms: int
    estimated_ms: int | None


class FlowArtifact(ActivityEvent, tag="flow_artifact", kw_only=True):
    masked = ("artifact",)
    artifact: dict[str, Any]
    tool_name: Literal["page_ready"] | None = None


class HumanConfirm(ActivityEvent, tag="human_confirm", kw_only=True):
    masked = ("config",)
    confirm_id: str
    type: str
    config: dict[str, Any]
    assignees: list[str]
    available_operations: list[str]
    return_targets: list[str]


class HumanOperation(ActivityEvent, tag="human_operation", kw_only=True):
    """An operation on the whole instance has no task and no activity."""

    masked = ("comment", "changes")
    confirm_id: str | None
    operation: str
    by: str
    comment: str | None
    action: str | None = None
    target: str | None = None
    impersonator: str | None = None
    changes: list[Change] | None = None


class GuardEscalation(ActivityEvent, tag="guard_escalation", kw_only=True):
    masked = ("message",)
    failed_activity_id: str
    failed_activity_name: str
    reason_code: ReasonCode
    message: str
    intervention_activity_id: str
    confirm_id: str
    intervention_activity_def_id: str
    human_mode: str
    human_mode_ui_type: str
    pending_operation: str
    operation_permissions: list[str]
    available_operations: list[str]
    intervention_required: bool
    guard_paused_reason: str
    global_backward_count: int
    exception_context: ExceptionContext
    assignees: list[str]


class FlowHook(ActivityEvent, tag="flow_hook", kw_only=True):
    masked = ("event",)
    stage: HookStage
    event: str
    state: Literal["EVENT_WAITING"] | None = None
    pending_event_inst_id: str | None = None


class FlowToken(ActivityEvent, tag="flow_token", kw_only=True):
    masked = ("text",)
    text: str
    turn: int
    attempt: int


class FlowThinking(ActivityEvent, tag="flow_thinking", kw_only=True):
    masked = ("thinking",)
    thinking: str
    turn: int
    attempt: int


class FlowToolCall(ActivityEvent, tag="flow_tool_call", kw_only=True):
    """Sent when the call is made, and again, with `done`, when it has a result or an error."""

    masked = ("tool_call_id", "tool_name", "arguments", "result", "error")
    tool_call_id: str
    tool_name: str
    arguments: Any
    done: bool = False
    result: Any = None
    error: str | None = None


class SkillStep(ActivityEvent, tag="step", kw_only=True):
    masked = ("name",)
    name: str


class Progress(ActivityEvent, tag="progress", kw_only=True):
    masked = ("message",)
    percent: float
    message: str


class FileProgress(ActivityEvent, tag="file_progress", kw_only=True):
    masked = ("file_path",)
    file_path: str
    total_lines: int
    current_line: int
    percent: float


class FileChange(ActivityEvent, tag="file_change", kw_only=True):
    masked = ("file_path", "content")
    file_path: str
    operation: str
    content: str


class SceneEvent(ActivityEvent, kw_only=True):
    """Its type is `flow_{scene}_{step}`, so each flow brings its own."""

    masked = ("data",)
    crud_event_type: str
    data: dict[str, Any] = {}


@lru_cache(maxsize=16_384)
def scene_event(name: str) -> type[SceneEvent]:
    named = defstruct("SceneEvent", [], bases=(SceneEvent,), tag=name, namespace={"event_type": name})
    return cast(type[SceneEvent], named)


EVENT_TYPES: dict[str, type[Event]] = {
    str(kind.__struct_config__.tag): kind
    for kind in Event.__subclasses__() + ActivityEvent.__subclasses__()
    if kind not in (ActivityEvent, SceneEvent)
}
for _name, _kind in EVENT_TYPES.items():
    _kind.event_type = _name
