"""The messages that nodes send one another. Their tags are on the wire, and so never change."""

from msgspec import Struct

from trioflow import errors
from trioflow.errors import FieldError, Refused, Unavailable
from trioflow.store.interface import TaskRow
from trioflow.variables.values import ValueTooLarge, VariableError

# A subclass comes before its base class, since an error is sent as the first kind that it fits.
_REFUSALS = (
    ValueTooLarge,
    VariableError,
    errors.InvalidInput,
    errors.NotFound,
    errors.Forbidden,
    errors.Conflict,
    errors.TooLarge,
    errors.Overloaded,
    errors.Refused,
)


class _Message(Struct, tag=True, array_like=True):
    pass


class Forward(_Message, tag="Ask"):
    """To a shard: carry out a caller's request."""

    sender: str
    number: int
    request: bytes
    receipt_key: str | None


class Refresh(_Message):
    """To a node: a flow has been deployed."""

    sender: str
    number: int


class ListExecuting(_Message):
    """To a node: which of your families are executing, and at which activities?"""

    sender: str
    number: int


class Refusal(Struct, array_like=True):
    kind: str
    code: str
    message: str
    errors: list[FieldError] = []

    @classmethod
    def of(cls, error: Refused | Unavailable) -> "Refusal":
        kind = next((kind for kind in _REFUSALS if isinstance(error, kind)), Unavailable)
        errors = error.errors if isinstance(error, Refused) else []
        return cls(kind.__name__, error.code, str(error).encode(errors="replace").decode(), errors)

    def error(self) -> Refused | Unavailable:
        for kind in _REFUSALS:
            if kind.__name__ == self.kind:
                return kind(self.message, code=self.code, errors=self.errors)
        return Unavailable(self.message)


class Response(_Message, tag="Answer"):
    number: int
    outcome: bytes | Refusal


class Watch(_Message):
    """To a shard: the sender has readers of these families, and knows of this `seq` in each."""

    sender: str
    known: dict[str, int]


class Appended(_Message, tag="News"):
    """A family's log has grown. Without `lines`, readers fetch them from the store."""

    root: str
    last_seq: int
    ended: bool
    lines: bytes = b""


class Heartbeat(_Message, tag="Beat"):
    root: str
    last_seq: int
    line: bytes


class WatchTasks(_Message):
    """To a node: the sender has streams of tasks."""

    sender: str


class TasksChanged(_Message):
    sender: str
    count: int
    """Of all the sender's changes so far."""
    opened: list[TaskRow] = []
    closed: list[str] = []


Call = Forward | Refresh | ListExecuting
Message = Call | Response | Watch | Appended | Heartbeat | WatchTasks | TasksChanged
