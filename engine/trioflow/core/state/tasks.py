"""Tasks for people. An escalation is a task that says which guard tripped."""

from typing import Any

from trioflow.core.state import Value
from trioflow.core.state.jobs import Job
from trioflow.events.contract import ReasonCode


class Returned(Value, frozen=True):
    origin: str
    by: str | None
    comment: str | None
    output: Any


class MoveBack(Value, frozen=True):
    targets: tuple[str, ...]
    returned: Returned
    by_person: bool
    rework: bool | None = None


class EarlierCall(Value, frozen=True):
    """An effect, as a person is shown it."""

    key: str
    input: Any
    succeeded: bool
    result: Any


class Condition(Value, frozen=True):
    """A route's `when` or a LOOP's `until`, with the value of each path that it names."""

    when: str
    to: str | None
    values: dict[str, Any]
    missing: tuple[str, ...]

    def as_record(self) -> dict[str, Any]:
        return {"when": self.when, "to": self.to, "values": self.values, "missing": list(self.missing)}


class Trip(Value, frozen=True):
    """Why a guard parked a branch, with what is needed to try again."""

    reason: ReasonCode
    message: str
    limit: str = ""
    size: int = 0
    job: Job | None = None
    move: MoveBack | None = None
    variables: tuple[str, ...] = ()
    earlier: EarlierCall | None = None
    conditions: tuple[Condition, ...] = ()
    relatives: tuple[str, ...] = ()
    """The other instances that, as the message says, may make the same call."""


class Task(Value, frozen=True):
    id: int
    confirm_id: str
    instance: int
    run: int
    mode: str
    config: dict[str, Any]
    assignees: tuple[str, ...]
    opened_at_ms: int
    part: str = ""
    strategy: str | None = None
    """The `humanStrategy` of the group around it."""
    trip: Trip | None = None
