"""Open tasks as interrupts, and their answers as operations."""

import re
from typing import Any, NamedTuple

import msgspec

from trioflow.core.commands import Operation
from trioflow.core.views import TaskView
from trioflow.errors import InvalidInput


class InterruptId(NamedTuple):
    """It holds all that a resume needs: the instance, how far the client has read, and the task."""

    root: str
    seq: int
    confirm_id: str

    def __str__(self) -> str:
        return f"{self.root}:{self.seq}:{self.confirm_id}"

    @classmethod
    def parse(cls, text: str) -> "InterruptId":
        if (match := re.fullmatch(r"([0-9a-f]{1,64}):([0-9]{1,15}):(.+)", text, re.DOTALL)) is None:
            raise InvalidInput(f"{text!r:.100} is not the id of an interrupt that this server raised.")
        return cls(match[1], int(match[2]), match[3])


def interrupt(name: InterruptId, task: TaskView, tool_call_id: str | None) -> dict[str, Any]:
    properties: dict[str, Any] = {"data": {}, "comment": {"type": "string"}}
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
