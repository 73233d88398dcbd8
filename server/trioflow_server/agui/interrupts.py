"""Open tasks as interrupts, and their answers as operations."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from trioflow.core.commands import Operation
from trioflow.core.decision import Decision
from trioflow.core.queries.views import TaskView
from trioflow.core.run_context import RunContext
from trioflow.definition.schemas import variables_schema
from trioflow.definition.structs import VariableDefinition
from trioflow.errors import InvalidInput


class InterruptId(NamedTuple):
    """All that a resume needs: the instance, how far the client has read, and the task."""

    root: str
    seq: int
    confirm_id: str

    def __str__(self) -> str:
        return f"{self.root}:{self.seq}:{self.confirm_id}"

    @classmethod
    def parse(cls, text: str) -> "InterruptId | None":
        if (match := re.fullmatch(r"([0-9a-f]{1,64}):([0-9]{1,15}):(.+)", text, re.DOTALL)) is None:
            return None
        return cls(match[1], int(match[2]), match[3])


class OpenTask(NamedTuple):
    view: TaskView
    fields: Mapping[str, VariableDefinition]
    expires_at_ms: int | None


def open_tasks(decision: Decision, views: Iterable[TaskView]) -> list[OpenTask]:
    family = decision.family
    deadlines = {timer.run: timer.due_ms for timer in family.running_timers() if timer.purpose == "deadline"}
    described = []
    for view in views:
        task = family.tasks[view.confirm_id]
        step = RunContext.at(decision, task.instance, task.run)
        due = min((deadlines[run] for run in _runs_around(step) if run in deadlines), default=None)
        described.append(OpenTask(view, step.node.config.fields, due))
    return described


def _runs_around(step: RunContext) -> Iterator[int]:
    """This run, and the groups and sub-processes whose time-outs would close its task too."""
    yield step.run.id
    if (group := step.group_run()) is not None:
        yield from _runs_around(step.other(group))
    elif (parent := step.instance.parent) is not None:
        yield from _runs_around(RunContext.at(step.decision, parent.instance, parent.run))


def _data_schema(task: OpenTask) -> dict[str, Any]:
    if "arguments" in task.view.config:
        arguments = task.view.config["arguments"]
        return {"type": "object", "properties": {key: {"default": each} for key, each in arguments.items()}}
    if not task.fields:
        return {}
    schema = variables_schema(task.fields)
    if task.view.config.get("actionsWithoutData"):
        schema["required"] = []  # It depends on the action, which the engine checks.
    for key, field in task.fields.items():
        described = schema["properties"][key]
        described["title"] = field.label or key
        if field.type == "password":
            described |= {"format": "password", "writeOnly": True}
        elif field.default is not None:
            described["default"] = field.default
    return schema


def interrupt(name: InterruptId, open_task: OpenTask, tool_call_id: str | None) -> dict[str, Any]:
    task = open_task.view
    properties: dict[str, Any] = {"data": _data_schema(open_task), "comment": {"type": "string"}}
    if task.available_operations:
        properties["operation"] = {"enum": task.available_operations, "default": "SEND"}
    if actions := task.config.get("actions"):
        properties["action"] = {"enum": actions}
    raised = {
        "id": str(name),
        "reason": "confirmation" if task.type == "CONFIRM" else "input_required",
        "message": task.escalation.message
        if task.escalation
        else task.config.get("prompt") or task.activity_name,
        "responseSchema": {"type": "object", "properties": properties},
        "metadata": {"task": task},
    }
    if open_task.expires_at_ms is not None:
        moment = datetime.fromtimestamp(open_task.expires_at_ms / 1000, UTC)
        raised["expiresAt"] = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return raised if tool_call_id is None else raised | {"reason": "tool_call", "toolCallId": tool_call_id}


def answer(name: InterruptId, payload: Any) -> Operation:
    """The payload is an operation's body, in which SEND and the task are understood."""
    if not isinstance(payload, dict | None):
        raise InvalidInput('An interrupt\'s payload is an object, such as {"action": "approve"}.')
    try:
        return msgspec.convert(
            {"operation": "SEND", **(payload or {}), "confirmId": name.confirm_id}, Operation
        )
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The payload for {name} is not an operation: {error!s:.500}") from None
