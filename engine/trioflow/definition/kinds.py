"""The table of activity kinds. A kind is a sub-mode, or the type itself where that has none."""

from typing import NamedTuple

from msgspec.structs import replace

from trioflow.definition.structs import ActivityDefinition, SubMode, VariableDefinition

SUB_MODES: dict[str, tuple[SubMode, ...]] = {
    "START": (),
    "END": ("BRANCH", "STOP", "FAIL"),
    "TASK": ("SKILL", "PASS", "HTTP"),
    "LLM_AGENT": ("CHAT", "INTENT"),
    "HUMAN": ("CONFIRM", "CHOICE", "FORM"),
    "SUBPROCESS": ("CALL", "EACH", "LOOP"),
    "SCENE_GROUP": (),
    "AGENT_EVENT": ("WAIT", "LISTEN", "TIMER", "EMIT"),
}
"""The first of each type is its default."""


class Kind(NamedTuple):
    required: tuple[str, ...] = ()
    """Keys of `config`, as they are written."""
    optional: tuple[str, ...] = ()
    output_keys: tuple[str, ...] | None = None
    """None where the output can be anything."""


_TASK_KEYS = (
    "prompt",
    "assignees",
    "operations",
    "specialTargets",
    "default",
    "delegateAgent",
    "delegateSkill",
)
_ANSWER_KEYS = ("action", "data", "by")

_COUNT = {"type": "integer", "minimum": 0}
_DELIVERY_KEYS = {"delivered": _COUNT, "filtered": _COUNT, "kept": {"type": "boolean"}}
DELIVERY = {"type": "object", "properties": _DELIVERY_KEYS, "required": list(_DELIVERY_KEYS)}
"""The JSON Schema of an EMIT's output."""

KINDS = {
    "START": Kind(),
    "BRANCH": Kind((), ("output",)),
    "STOP": Kind((), ("output",)),
    "FAIL": Kind((), ("message",)),
    "SKILL": Kind(("skill",), ("input", "idempotent", "effect")),
    "PASS": Kind(),
    "HTTP": Kind(
        ("url",),
        ("method", "headers", "query", "json", "form", "body", "idempotent", "effect"),
        ("status", "headers", "body"),
    ),
    "CHAT": Kind(
        ("prompt",),
        (
            *("model", "system", "files", "tools", "outputSchema", "maxRounds", "maxTokens", "assignees"),
            *("history", "historyTokens", "transcript"),
        ),
        ("text", "data", "usage"),
    ),
    "INTENT": Kind(("prompt", "intents"), ("model", "system", "history", "historyTokens"), ("intent",)),
    "CONFIRM": Kind((), _TASK_KEYS, _ANSWER_KEYS),
    "CHOICE": Kind(("actions",), _TASK_KEYS, _ANSWER_KEYS),
    "FORM": Kind(("fields",), ("actions", "actionsWithoutData", *_TASK_KEYS), _ANSWER_KEYS),
    "CALL": Kind(("flow",), ("input",)),
    "EACH": Kind(("flow", "items"), ("input", "concurrency")),
    "LOOP": Kind(("flow", "until"), ("input", "maxIterations")),
    "SCENE_GROUP": Kind(("activities", "routes"), ("scene", "humanStrategy", "sceneEvents")),
    "WAIT": Kind(("event",), ("filter", "senders", "source", "input")),
    "LISTEN": Kind(("event",), ("filter", "senders", "source", "input")),
    "TIMER": Kind((), ("duration", "until", "every")),
    "EMIT": Kind(("event",), ("payload", "to"), tuple(_DELIVERY_KEYS)),
}


def kind_name(activity: ActivityDefinition) -> str | None:
    """None if the type is unknown, or the sub-mode belongs to another."""
    sub_modes = SUB_MODES.get(activity.type)
    if sub_modes is None:
        return None
    if activity.sub_mode is None:
        return sub_modes[0] if sub_modes else activity.type
    return activity.sub_mode if activity.sub_mode in sub_modes else None


def actions_of(activity: ActivityDefinition) -> tuple[str, ...]:
    return ("confirm",) if kind_name(activity) == "CONFIRM" else activity.config.actions


def fields_of(activity: ActivityDefinition, action: str | None) -> dict[str, VariableDefinition]:
    """A form's fields. None is required with an action that needs no data."""
    config = activity.config
    if action not in config.actions_without_data:
        return config.fields
    return {key: replace(field, required=False) for key, field in config.fields.items()}


def opens_matches(activity: ActivityDefinition) -> bool:
    """Whether it stays open, and starts a new branch each time: a LISTEN, or a TIMER with `every`."""
    return activity.sub_mode == "LISTEN" or activity.config.every is not None


def is_broadcast(to: str | None) -> bool:
    """Of an EMIT's `to` as it is written, so that no value of a variable can widen it to everyone."""
    return to is not None and to.upper() == "ALL"
