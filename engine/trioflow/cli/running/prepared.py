"""The answers that `--answer` gives ahead of their tasks."""

import msgspec
from msgspec.structs import replace

from trioflow.core.commands import Operation
from trioflow.core.queries.views import TaskView
from trioflow.definition.graph import Program
from trioflow.definition.reading.json_errors import read_json
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput


class PreparedAnswers:
    """Each is used once, so that a loop cannot be approved for ever."""

    def __init__(self, options: list[str], program: Program) -> None:
        activity_ids = {node.id for node in program.nodes()}
        self._left: list[tuple[str, Operation]] = []
        for option in options:
            activity_id, equals, text = (part.strip() for part in option.partition("="))
            if not equals:
                raise InvalidInput("--answer takes ACTIVITY=ACTION, or ACTIVITY= and an operation as JSON.")
            if activity_id not in activity_ids:
                raise InvalidInput(f"--answer: {unknown('activity', activity_id, activity_ids)}")
            self._left.append((activity_id, _operation(activity_id, text)))

    @property
    def unused(self) -> list[str]:
        return [activity_id for activity_id, _ in self._left]

    def take(self, tasks: list[TaskView]) -> tuple[TaskView, Operation] | None:
        for position, (activity_id, operation) in enumerate(self._left):
            for task in tasks:
                if task.activity_id == activity_id:
                    del self._left[position]
                    return task, replace(operation, confirm_id=task.confirm_id)
        return None


def _operation(activity_id: str, text: str) -> Operation:
    if not text.startswith("{"):
        return Operation(operation="SEND", action=text or None)
    fields = read_json(text, f"--answer for {activity_id!r}")
    try:
        return msgspec.convert(
            fields | {"operation": str(fields.get("operation", "SEND")).upper()}, Operation
        )
    except msgspec.ValidationError as error:
        raise InvalidInput(f"--answer for {activity_id!r} is not an operation: {error}") from None
