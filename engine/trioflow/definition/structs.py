"""A flow as data. A file and a Python caller build the same structs, and the JSON Schema comes from them."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Struct

ActivityType = Literal[
    "START", "END", "TASK", "LLM_AGENT", "HUMAN", "SUBPROCESS", "SCENE_GROUP", "AGENT_EVENT"
]
SubMode = Literal[
    "BRANCH", "STOP", "FAIL",
    "SKILL", "PASS", "HTTP",
    "CHAT", "INTENT",
    "CONFIRM", "CHOICE", "FORM",
    "CALL", "EACH", "LOOP",
    "WAIT", "LISTEN", "TIMER", "EMIT",
]  # fmt: skip
VariableType = Literal["string", "number", "boolean", "object", "array", "any", "file", "password"]
UpdateOperator = Literal["assign", "add", "subtract", "multiply", "divide", "negate", "append", "clear"]
TaskOperation = Literal[
    "SEND", "PAUSE", "RESUME", "TERMINATE",
    "SPECIAL_SEND", "RETURN", "WITHDRAW", "DELEGATE_H2H", "DELEGATE_H2A", "DELEGATE_H2T",
]  # fmt: skip
ReasonCode = Literal[
    "no_route_matched",
    "backward_exhausted",
    "global_backward_exceeded",
    "activity_failed",
    "outcome_unknown",
    "repeated_effect",
    "repeatedly_interrupted",
    "join_unreachable",
    "write_conflict",
    "step_limit_exceeded",
    "signal_chain_exceeded",
    "loop_limit_exceeded",
    "tool_rounds_exhausted",
    "token_budget_exceeded",
]
EndReason = Literal[
    "end_fail", "no_end_reached", "terminated",
    "parent_cancelled", "interrupted", "invalid_input", "set_aside",
]  # fmt: skip
"""Why an instance did not complete, unless a guard failed it."""
MESSAGE_VARIABLE = "message"
"""It holds what the user says in a turn. A chat that does not declare it has it all the same."""
Duration = float | str
"""Seconds, or text such as `250ms`, `30s`, `5m`, `2h` or `3d`."""
Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000_000)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=1_000_000_000)]
if TYPE_CHECKING:
    Callee = Any
    """A name. A flow built in Python may hold the function or the flow itself, until it is loaded."""
else:
    Callee = str


class Part(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """Options shared by every part of a definition."""


class VariableDefinition(Part, frozen=True):
    type: VariableType = "any"
    items: VariableType | None = None
    label: str | None = None
    default: Any = None
    required: bool = False
    internal: bool = False
    max_files: Positive = 5
    merge: Literal["LAST"] | None = None
    scope: Literal["turn", "chat"] = "turn"


class Update(Part, frozen=True):
    variable: str | None = None
    output: str | None = None
    op: UpdateOperator = "assign"
    value: Any = None


class Retry(Part, frozen=True):
    """The wait starts at `backoff` and doubles up to `max_backoff`."""

    attempts: Positive | None = None
    """It counts the first one. By default there is one, and a model's turn has four."""
    backoff: Duration = 1.0
    max_backoff: Duration = 300.0


class Meta(Part, frozen=True):
    """How a page should show an event."""

    icon: str | None = None
    template: str | None = None
    status: str | None = None
    detail_key: str | None = None


class Answer(Part, frozen=True):
    action: str | None = None
    data: dict[str, Any] = {}


class Tool(Part, frozen=True):
    """One of a skill, a flow or an MCP server. `tool` picks one of that server's tools."""

    skill: Callee | None = None
    flow: Callee | None = None
    mcp: str | None = None
    tool: str | None = None
    confirm: bool | str = False
    """Whether a person must approve each call, or a condition on `arguments` that says so."""
    idempotent: bool | None = None
    effect: bool | None = None
    input: dict[str, Any] = {}
    """Arguments that the flow gives. The model is not offered them."""


class DelegateAgent(Part, frozen=True):
    model: str | None = None
    system: str | None = None


class Route(Part, frozen=True, rename={"source": "from", "target": "to", "on_error": "onError"}):
    source: str
    target: str
    when: str | None = None
    otherwise: bool = False
    on_error: bool = False
    backward: bool = False
    rework: bool | None = None
    """Whether going back redoes the same work (true), or goes on to the next round of a loop (false).
    On a forward error route, false says that nothing along it does the failed activity's job."""


class ActivityConfig(Part, frozen=True):
    """Every sub-mode's settings. Loading refuses a key that the activity's own sub-mode does not read."""

    # END
    output: Any = None
    message: str | None = None
    # TASK
    skill: Callee | None = None
    input: dict[str, Any] = {}
    idempotent: bool | None = None
    effect: bool | None = None
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    url: str | None = None
    headers: dict[str, Any] = {}
    query: dict[str, Any] = {}
    json: Any = None
    form: dict[str, Any] | None = None
    body: Any = None
    # LLM_AGENT
    model: str | None = None
    system: str | None = None
    prompt: str | None = None
    files: Any = None
    tools: tuple[Tool, ...] = ()
    output_schema: dict[str, Any] | None = None
    max_rounds: Positive = 10
    max_tokens: Positive | None = None
    history: Count | None = None
    history_tokens: Positive | None = None
    transcript: bool | None = None
    intents: dict[str, str] = {}
    # HUMAN
    actions: tuple[str, ...] = ()
    fields: dict[str, VariableDefinition] = {}
    actions_without_data: tuple[str, ...] = ()
    assignees: tuple[str, ...] = ()
    operations: tuple[TaskOperation, ...] = ()
    special_targets: tuple[str, ...] = ()
    default: Answer | None = None
    delegate_agent: DelegateAgent | None = None
    delegate_skill: Callee | None = None
    # SUBPROCESS
    flow: Callee | None = None
    items: Any = None
    concurrency: Positive = 8
    until: str | None = None
    max_iterations: Positive = 100
    # SCENE_GROUP
    scene: str | None = None
    human_strategy: Literal["SCENE_DRIVE", "AUTO_HANDLE", "CRITICAL_PAUSE"] = "SCENE_DRIVE"
    scene_events: tuple[str, ...] = ()
    activities: "tuple[ActivityDefinition, ...]" = ()
    routes: tuple[Route, ...] = ()
    # AGENT_EVENT
    event: str | None = None
    filter: str | None = None
    senders: tuple[str, ...] = ()
    duration: Duration | None = None
    every: Duration | None = None
    source: Callee | None = None
    payload: Any = None
    to: str | None = None


class ActivityDefinition(Part, frozen=True):
    id: str
    type: ActivityType
    sub_mode: SubMode | None = None
    name: str | None = None
    config: ActivityConfig = ActivityConfig()
    set: tuple[Update, ...] = ()
    split: Literal["FIRST", "ALL"] = "FIRST"
    join: Literal["ARRIVING", "ALL", "EACH"] | Positive | None = None
    retry: Retry = Retry()
    timeout: Duration | None = None
    estimate: Duration | None = None
    max_backward: Count | None = None
    domain: str | None = None
    display_annotation: str | None = None
    event_display_configs: dict[str, Meta] = {}


class Guards(Part, frozen=True):
    max_backward: Count = 3
    max_global_backward: Count = 10
    max_steps: Positive = 10_000
    on_trip: Literal["ESCALATE", "FAIL"] = "ESCALATE"
    assignees: tuple[str, ...] = ("role:admin",)
    max_signal_chain: Positive = 100


class Schedule(Part, frozen=True):
    """When a server starts the flow by itself."""

    cron: str
    timezone: str = "UTC"
    variables: dict[str, Any] = {}
    overlap: Literal["SKIP", "ALLOW"] = "SKIP"


class Property(Part, frozen=True):
    """What the author expects of every run. It has one of `before`, `atEnd`, `sometimes`, `atMostOnce` and
    `mayEscalate`. Only `trioflow verify` and the simulator read it."""

    before: str | None = None
    holds: str | None = None
    at_end: str | None = None
    sometimes: str | None = None
    at_most_once: str | None = None
    may_escalate: str | None = None
    reason: ReasonCode | None = None


class Chat(Part, frozen=True):
    """Starts that share a `chatId` are turns of one chat. An agent may have its own `history`."""

    if_busy: Literal["ENQUEUE", "INTERRUPT", "REJECT"] = "ENQUEUE"
    history: Count = 20
    history_tokens: Positive = 16_000


class FlowDefinition(Part, frozen=True):
    id: str
    activities: tuple[ActivityDefinition, ...]
    routes: tuple[Route, ...]
    name: str | None = None
    description: str | None = None
    variables: dict[str, VariableDefinition] = {}
    guards: Guards = Guards()
    event_display_configs: dict[str, Meta] = {}
    chat: Chat | None = None

    def __post_init__(self) -> None:
        if (
            self.chat is not None
            and isinstance(self.variables, dict)
            and MESSAGE_VARIABLE not in self.variables
        ):
            message = {MESSAGE_VARIABLE: VariableDefinition(type="string", required=True)}
            msgspec.structs.force_setattr(self, "variables", message | self.variables)

    properties: tuple[Property, ...] = ()
    schedule: Schedule | None = None
    labels: dict[str, str] = {}
