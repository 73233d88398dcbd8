"""Jobs, which the runtime runs for the core, how they fail, and timers."""

from typing import Any, Literal

from trioflow.core.state import Value


class Failure(Value, frozen=True):
    message: str
    type: str = "Error"
    retryable: bool = True
    outcome_unknown: bool = False
    """The work may have had its effect, as after a time-out or a crash."""
    retry_after_ms: int = 0
    refused: bool = False
    """The service said no, and may keep that answer under the call's idempotency key."""
    reported: bool = False
    """An MCP tool answered with an error, in words that are meant for the model."""


class Interruptions(Value, frozen=True):
    """What crashes and shutdowns have done to a job: see `interruptions`."""

    count: int = 0
    """How many crashes in a row have interrupted the job."""
    restarted_at_ms: int = 0
    trial_ms: int = 0
    stage: Literal["running", "waiting", "alone", "shared"] = "running"
    stop: Literal["clean", "before_start"] | None = None
    """Set if the job's next interruption is a planned stop, and so counts as no crash."""


class Job(Value, frozen=True):
    """One attempt at work outside the core. The runtime runs exactly the jobs that the state holds."""

    id: int
    instance: int
    run: int
    kind: str
    name: str
    input: Any
    key: str
    """An effect's idempotency key, or empty until it has one. For other work, its first attempt's id."""
    idempotent: bool
    timeout_ms: int
    attempts: int
    part: str = ""
    """Which part of the activity's work it is, such as a model's turn. Empty if it is the whole."""
    attempt: int = 1
    failures: int = 0
    interruptions: Interruptions | None = None
    effect: bool | None = False
    """None for a skill that counts as an effect only if it reads its idempotency key."""
    work: str = ""
    """For an effect, where the call is made and what it calls: see `ledger`."""


TimerPurpose = Literal["job", "advance", "retry", "deadline", "repeat"]


class Timer(Value, frozen=True):
    id: int
    instance: int
    run: int
    due_ms: int
    purpose: TimerPurpose
    job: Job | None = None
    count: int = 0
    """Which of a repeating TIMER's times it is, from 1."""

    @property
    def is_work(self) -> bool:
        """Whether the instance goes on by itself when it fires, and so neither ends nor counts as paused."""
        return self.purpose not in ("deadline", "repeat") and (self.job is None or self.job.kind != "source")
