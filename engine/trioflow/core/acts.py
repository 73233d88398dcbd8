"""One person's operation, and the record that it leaves."""

from typing import Any

from msgspec import Struct

from trioflow.core.case import Case
from trioflow.core.commands import Operation
from trioflow.core.facts.instances import Operated
from trioflow.core.facts.work import TaskClosed
from trioflow.core.state import Caller, Instance, Returned, Task
from trioflow.core.step import Step
from trioflow.events.contract import HumanOperation
from trioflow.variables import Author


class Act(Struct):
    case: Case
    caller: Caller
    operation: Operation

    def __post_init__(self) -> None:
        # What the person brings is sealed first. The first expression that follows makes its run the author.
        self.case.keeper.author = Author(self.caller.user)

    @property
    def comment(self) -> str | None:
        """In its stored form."""
        with self.case.keeper.written_by(Author(self.caller.user)):
            comment: str | None = self.case.stored(self.operation.comment)
        return comment

    def returned(self, step: Step) -> Returned:
        return Returned(step.node.id, self.caller.user, self.comment, step.run.output)

    def close(self, step: Step, task: Task, *, action: str | None = None, sent: bool = False) -> None:
        user = self.caller.user
        outcome = f"{user} answered it with {self.operation.operation}" + (f" ({action})" if action else "")
        self.case.record(TaskClosed(step.instance.key, task.confirm_id, outcome, user, sent, self.comment))
        self.case.agenda[step.instance.key] = None
        self.log(step, action)

    def log(self, step: Step, action: str | None = None) -> None:
        event, entry = self._record(action)
        step.note({"by": self.caller.user}, operations=entry)
        step.emit(event)

    def log_on_instance(self, instance: Instance) -> None:
        event, entry = self._record(None)
        self.case.record(Operated(instance.key, entry))
        self.case.announce(instance, event)

    def _record(self, action: str | None) -> tuple[HumanOperation, dict[str, Any]]:
        given = self.operation
        event = HumanOperation(
            confirm_id=given.confirm_id,
            operation=given.operation,
            by=self.caller.user,
            comment=self.comment,
            action=action,
            target=given.target or given.to,
            impersonator=self.caller.impersonator,
        )
        entry = {
            "operation": given.operation,
            "confirmId": given.confirm_id,
            **self.caller.credit,
            "at": self.case.now_ms,
            "comment": event.comment,
            "action": action,
            "target": event.target,
            "recall": given.recall or None,
            "grant": given.grant,
            "variables": given.variables and list(given.variables),
        }
        return event, {key: value for key, value in entry.items() if value is not None}
