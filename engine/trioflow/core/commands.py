"""What a family can be asked to do. Commands are in the imperative, and may be refused."""

from typing import Any, Literal

from msgspec import Struct

from trioflow.core.state import Plain
from trioflow.core.state.callers import Caller
from trioflow.core.state.family import Trace
from trioflow.core.state.jobs import Failure
from trioflow.core.state.signals import Emitter
from trioflow.core.state.usage import Charge
from trioflow.events.contract import ActivityEvent
from trioflow.user_code import Cause
from trioflow.variables import UploadedFile

OperationName = Literal[
    "SEND", "PAUSE", "RESUME", "TERMINATE",
    "SPECIAL_SEND", "RETURN", "WITHDRAW", "DELEGATE_H2H", "DELEGATE_H2A", "DELEGATE_H2T",
    "INTERVENE_EXCEPTION",
]  # fmt: skip


class Operation(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """What a person does to a task or an instance."""

    operation: OperationName
    confirm_id: str | None = None
    comment: str | None = None
    action: str | None = None
    data: Any = None
    target: str | None = None
    recall: bool = False
    to: str | None = None
    instruction: str | None = None
    variables: dict[str, Any] | None = None
    grant: int | None = None


class ForkPoint(Struct):
    instance_id: str
    activity: str
    told: list[str] | None = None
    """The instances that have been sent `NoteFork`. None in a rehearsal, which assumes that all have."""


class Start(Struct, tag=True):
    caller: Caller
    instance_id: str
    flow_id: str
    version: str
    variables: dict[str, Any]
    chat_id: str | None = None
    histories: list[Any] = []
    timezone: str | None = None
    labels: dict[str, str] = {}
    fork: ForkPoint | None = None
    trace: Trace | None = None


class Operate(Struct, tag=True):
    caller: Caller
    instance_id: str
    operation: Operation
    trace: Trace | None = None
    """The caller's span, to which the family's trace gets a link."""


class Signal(Struct, tag=True):
    caller: Caller
    instance_id: str
    name: str
    payload: Any
    broadcast: bool = False
    emitter: Emitter | None = None
    trace: Trace | None = None
    """As in `Operate`."""


class Archive(Struct, tag=True):
    caller: Caller
    instance_id: str


class Migrate(Struct, tag=True):
    """It is decided by `versions.migrate`, which is also given that version's program."""

    caller: Caller
    instance_id: str
    version: str
    renames: dict[str, str] = {}
    dry_run: bool = False
    variables: dict[str, Any] = {}
    """For the root flow's new variables, templates over its old ones."""


class NoteFork(Struct, tag=True):
    """Another fork of this instance's case is about to be made."""

    caller: Caller
    instance_id: str
    fork: str


class Tick(Struct, tag=True):
    """Fire the timers that are due."""


class Recover(Struct, tag=True):
    """Take up the jobs that were under way when the family was last in memory."""

    jobs: list[int]


class Verify(Struct, tag=True):
    """Show the state, or be set aside if that fails."""

    caller: Caller
    instance_id: str


TrialStage = Literal["alone", "shared", "cleared"]


class ChangeTrial(Struct):
    """A job that is suspected of crashing the process is about to begin, or has outlasted its trial."""

    job: int
    stage: TrialStage


class ExpectStop(Struct):
    """The jobs under way may soon be stopped, to go on at another node."""


class AdvanceTurn(Struct):
    """The turns before this one in its chat have ended. Begin it, unless it has begun."""

    earlier: list[bytes]
    """The records of the latest of them."""
    interrupt: bool
    """A later turn wants this one stopped."""


class FinishJob(Struct, gc=False):
    job: int
    output: Plain
    failure: Failure | None = None
    causes: list[Cause] | None = None
    """The exceptions behind a skill's failure."""
    charge: Charge | None = None


class Report(Struct):
    """Pass on what a job has to say while it runs."""

    job: int
    events: list[ActivityEvent] = []
    history: dict[str, Any] = {}
    files: dict[str, str] = {}
    """The upload behind each path that it wrote."""
    uploads: tuple[UploadedFile, ...] = ()
    """Files that it received, and to which its output links."""
    read_key: bool = False
    """A skill has read its idempotency key, which makes it an effect."""


class SourceSignal(Struct):
    """Give a source's own subscription a signal."""

    job: int
    payload: Plain
    key: str | None = None


Command = (
    Operate
    | Signal
    | SourceSignal
    | Archive
    | NoteFork
    | Tick
    | Recover
    | Verify
    | ChangeTrial
    | ExpectStop
    | FinishJob
    | Report
    | AdvanceTurn
)
