"""What a simulated person does in a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from trioflow_load.measuring.tally import Timing

Answer = str | Mapping[str, Any]
"""An action, or the body of an operation without its `confirmId`."""


class Script:
    """A user class sets these, and the options of `trioflow load` replace them."""

    flow_id: str
    variables: Mapping[str, Any] = {}
    answers: Mapping[str, Answer] = {}
    """By activity id for a task, which otherwise gets its first action. By reason code for an escalation."""
    signals: Mapping[str, Any] = {}
    """The payload to send for each name that an activity waits for. Any other gets `{}`."""
    think_seconds: float = 0
    """The wait before each answer and signal."""
    timeout_seconds: float = 60
    """A run that takes longer has failed."""
    resume_seconds: float = 0
    """How long a cut stream or an unanswered command is tried again. At zero it fails at once."""
    read_bytes = 65_536
    limits: Sequence[tuple[Timing, float, float]] = ()
    """A timing, a share and milliseconds. In a good run, that share of the timing's values is within them."""
    due: float | None = None
    """At a fixed rate, when this run should have started, by `time.monotonic`."""
    last_ended: float | None = None
    """When this user's previous run ended, by the same clock."""

    def after_read(self, size_bytes: int) -> bool:
        """Called between reads of a stream. True drops the connection, to resume on a new one."""
        return False
