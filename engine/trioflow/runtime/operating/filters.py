"""Which instances or tasks are meant. All that a filter gives must hold."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from trioflow.definition.labels import MAX_LABELS
from trioflow.definition.spelling import unknown
from trioflow.definition.structs import EndReason, ReasonCode
from trioflow.errors import InvalidInput
from trioflow.events.contract import Status
from trioflow.store.facets import ESCALATED, Term, has_part
from trioflow.store.interface import FamilyRow, TaskRow

Text = Annotated[str, Meta(min_length=1, max_length=1024)]
RootId = Annotated[str, Meta(pattern=r"^[0-9a-f]{1,64}$(?!\n)")]
MAX_IDS = 10_000
Moment = Annotated[int, Meta(ge=0, le=2**43)]
_REASONS = (*get_args(ReasonCode), *get_args(EndReason))


class InstanceFilter(Struct, rename="camel", kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    status: Status | None = None
    flow_id: str | None = None
    label: Text | Annotated[list[Text], Meta(min_length=1, max_length=MAX_LABELS)] | None = None
    q: Text | None = None
    escalated: bool | None = None
    reason_code: Text | None = None
    activity: Text | None = None
    version: Text | None = None
    started_by: Text | None = None
    chat_id: Text | None = None
    started_after: Moment | None = None
    started_before: Moment | None = None
    id: RootId | Annotated[list[RootId], Meta(min_length=1, max_length=MAX_IDS)] | None = None

    def roots(self) -> list[str] | None:
        return [self.id] if isinstance(self.id, str) else self.id and list(dict.fromkeys(self.id))

    def terms(self) -> list[Term]:
        """What the store's index can answer, apart from the status and the flow."""
        labels = [self.label] if isinstance(self.label, str) else self.label or []
        for label in labels:
            if ":" not in label:
                raise InvalidInput(
                    f"`label` is NAME:VALUE, and {label!r:.60} has no colon. `q` finds a part."
                )
        fields = (
            ("origin", "chat", self.chat_id),
            ("wait", "reason", self.reason_code),
            ("wait", "activity", self.activity),
            ("origin", "starter", self.started_by),
            ("origin", "version", self.version),
        )
        return [
            *(Term("label", "label", label) for label in labels),
            *([ESCALATED] if self.escalated else ()),
            *(Term(group, field, value) for group, field, value in fields if value is not None),
        ]

    def admits(self, row: FamilyRow) -> bool:
        """The rest of the filter, for a row that the index has found."""
        return (
            self.escalated in (None, bool(row.facets.escalations))
            and _is_within(row.started_at_ms, self.started_after, self.started_before)
            and (self.q is None or has_part(row.root, row.facets, self.q.casefold()))
        )


class TaskFilter(InstanceFilter, kw_only=True):
    """The flow, activity and escalation are the task's own. The other inherited fields are its root's."""

    opened_after: Moment | None = None
    opened_before: Moment | None = None

    def of_root(self) -> InstanceFilter:
        own = ("flow_id", "activity", "escalated", "reason_code")
        names = (name for name in InstanceFilter.__struct_fields__ if name not in own)
        return InstanceFilter(**{name: getattr(self, name) for name in names})

    def admits_task(self, task: TaskRow) -> bool:
        return (
            self.flow_id in (None, task.flow_id)
            and self.activity in (None, task.activity)
            and self.reason_code in (None, task.reason)
            and self.escalated in (None, task.reason is not None)
            and _is_within(task.opened_at_ms, self.opened_after, self.opened_before)
        )


F = TypeVar("F", bound=InstanceFilter)


def read_filter(kind: type[F], given: Mapping[str, Any]) -> F:
    """The keys are spelled as in Python or as in JSON."""
    names = dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True))
    try:
        wanted = msgspec.convert({names.get(key, key): given[key] for key in given}, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        known = ", ".join(names.values())
        raise InvalidInput(f"The filter does not fit: {error!s:.300}. Its keys are {known}.") from None
    if (reason := wanted.reason_code) is not None and reason not in _REASONS:
        raise InvalidInput(f"The filter does not fit: {unknown('reasonCode', reason[:100], _REASONS)}")
    return wanted


def _is_within(at_ms: int, after_ms: int | None, before_ms: int | None) -> bool:
    return (after_ms is None or at_ms >= after_ms) and (before_ms is None or at_ms < before_ms)
