"""A durable workflow engine for LLM agents.

`definition` loads a flow, and `core` holds its rules, with no I/O. `runtime` commits what the core decides to
a `store`, and has `activities` do the work. This module gathers the names that a program imports.
"""

from trioflow.activities.mcp.settings import McpServerSettings
from trioflow.activities.skills.context import Context, ThreadContext
from trioflow.activities.skills.lifespans import lifespan
from trioflow.activities.skills.skill import skill
from trioflow.core.commands import Operation
from trioflow.core.limits import Limits
from trioflow.core.state.callers import Caller
from trioflow.definition.loading import DefinitionError, FlowText
from trioflow.definition.structs import (
    ActivityConfig,
    ActivityDefinition,
    Chat,
    FlowDefinition,
    Guards,
    Meta,
    Retry,
    Route,
    Schedule,
    Tool,
    Update,
    VariableDefinition,
)
from trioflow.errors import (
    Conflict,
    FinalError,
    Forbidden,
    InstanceFailed,
    InvalidInput,
    NotFound,
    Overloaded,
    Refused,
    RetryableError,
    TooLarge,
    Unavailable,
)
from trioflow.events.contract import Event
from trioflow.models.settings import ModelSettings, Prices
from trioflow.runtime.delivery import Delivery
from trioflow.runtime.engine import Engine
from trioflow.runtime.instance import Instance
from trioflow.runtime.opening import open_engine
from trioflow.runtime.seams import Subject
from trioflow.runtime.settings import Settings, WebhookSettings
from trioflow.variables import WorkflowVariableState

__all__ = [
    "ActivityConfig",
    "ActivityDefinition",
    "Caller",
    "Chat",
    "Conflict",
    "Context",
    "DefinitionError",
    "Delivery",
    "Engine",
    "Event",
    "FinalError",
    "FlowDefinition",
    "FlowText",
    "Forbidden",
    "Guards",
    "Instance",
    "InstanceFailed",
    "InvalidInput",
    "Limits",
    "McpServerSettings",
    "Meta",
    "ModelSettings",
    "NotFound",
    "Operation",
    "Overloaded",
    "Prices",
    "Refused",
    "Retry",
    "RetryableError",
    "Route",
    "Schedule",
    "Settings",
    "Subject",
    "ThreadContext",
    "TooLarge",
    "Tool",
    "Unavailable",
    "Update",
    "VariableDefinition",
    "WebhookSettings",
    "WorkflowVariableState",
    "lifespan",
    "open_engine",
    "skill",
]
