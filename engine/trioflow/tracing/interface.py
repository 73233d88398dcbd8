"""Where the runtime calls tracing. While that is off, the runtime holds None."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from trioflow.activities.http.request import Http
from trioflow.activities.work import Work
from trioflow.core.commands import Operate, Signal, Start
from trioflow.core.decision import Decision
from trioflow.core.state.family import Trace
from trioflow.models.interface import Model

Execute = Callable[[Work], Awaitable[Any]]


class Tracing(Protocol):
    def begin(self, start: Start) -> Trace:
        """The trace that a new family joins: the current span's, or one of its own."""

    def current(self) -> Trace | None:
        """The current span, if there is one."""

    def prepare(self, decision: Decision, requests: Sequence[Operate | Signal]) -> Callable[[], None]:
        """Read what has ended from a decision that is yet to be drained. Call the result once it commits."""

    def recover(self, decision: Decision) -> None:
        """Close the spans of the jobs that a crash interrupted."""

    def around_jobs(self, execute: Execute) -> Execute: ...

    def around_model(self, model: Model) -> Model: ...

    def around_http(self, http: Http) -> Http: ...
