"""One person's operation, and the record that it leaves."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from trioflow.core.commands import Operation
from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.instances import Operated
from trioflow.core.state.facts.work import TaskClosed
from trioflow.core.state.family import InstanceState
from trioflow.core.state.tasks import Returned, Task
from trioflow.events.contract import Change, HumanOperation
from trioflow.variables import Author


class OperationContext(Struct):
    decision: Decision
    caller: Caller
    operation: Operation

    def __post_init__(self) -> None:
        # What the person brings is sealed first. The first expression that follows makes its run the author.
        self.decision.secrets.author = Author(self.caller.user)

    @property
    def comment(self) -> str | None:
        """The person's comment, in its stored form."""
        with self.decision.secrets.written_by(Author(self.caller.user)):
            comment: str | None = self.decision.stored(self.operation.comment)
        return comment

    def returned(self, ctx: RunContext) -> Returned:
        return Returned(ctx.node.id, self.caller.user, self.comment, ctx.run.output)

    def close(
        self,
        ctx: RunContext,
        task: Task,
        *,
        action: str | None = None,
        sent: bool = False,
        changes: Sequence[Change] = (),
    ) -> None:
        user = self.caller.user
        outcome = f"{user} answered it with {self.operation.operation}" + (f" ({action})" if action else "")
        self.decision.record(TaskClosed(ctx.instance.key, task.confirm_id, outcome, user, sent, self.comment))
        self.log(ctx, action, changes)

    def log(self, ctx: RunContext, action: str | None = None, changes: Sequence[Change] = ()) -> None:
        event, entry = self._record(action, changes)
        ctx.note({"by": self.caller.user}, operations=entry)
        ctx.emit(event)

    def log_on_instance(self, instance: InstanceState) -> None:
        event, entry = self._record(None)
        self.decision.record(Operated(instance.key, entry))
        self.decision.announce(instance, event)

    def _record(
        self, action: str | None, changes: Sequence[Change] = ()
    ) -> tuple[HumanOperation, dict[str, Any]]:
        given = self.operation
        event = HumanOperation(
            confirm_id=given.confirm_id,
            operation=given.operation,
            by=self.caller.user,
            comment=self.comment,
            action=action,
            target=given.target or given.to,
            impersonator=self.caller.impersonator,
            changes=list(changes) or None,
        )
        entry = {
            "operation": given.operation,
            "confirmId": given.confirm_id,
            **self.caller.credit,
            "at": self.decision.now_ms,
            "comment": event.comment,
            "action": action,
            "target": event.target,
            "recall": given.recall or None,
            "grant": given.grant,
            "changes": event.changes,
            "variables": given.variables and list(given.variables),
        }
        return event, {key: value for key, value in entry.items() if value is not None}
