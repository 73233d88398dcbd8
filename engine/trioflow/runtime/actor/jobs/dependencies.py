"""What a job supervisor and its workers are given. All those of an engine share it."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from trioflow.activities.work import Work
from trioflow.core.limits import Limits
from trioflow.runtime.actor.jobs.heartbeats import HeartbeatScheduler
from trioflow.runtime.actor.jobs.timeouts import Timeouts
from trioflow.runtime.actor.jobs.trials import Trials
from trioflow.runtime.services.files import Files


class JobServices(Struct, frozen=True, kw_only=True):
    execute: Callable[[Work], Awaitable[Any]]
    files: Files
    limits: Limits
    tokens_may_wait: bool
    timeouts: Timeouts
    heartbeats: HeartbeatScheduler
    trials: Trials
    owns: Callable[[str], bool]
