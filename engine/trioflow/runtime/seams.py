"""All that an engine touches outside itself. The simulator swaps these and runs the real actors."""

import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import trio
from msgspec import Struct, field

from trioflow.activities.agents.turns import ToolServers
from trioflow.activities.http.request import Http
from trioflow.activities.work import Work
from trioflow.core.decision import SkillTraits
from trioflow.events.contract import Event
from trioflow.models.interface import Model
from trioflow.runtime.process.wall_clock import WallClock
from trioflow.store.blobs import Blobs
from trioflow.store.interface import Store
from trioflow.tracing.interface import Tracing


class Subject(Struct, frozen=True):
    """The root instance that a provider is asked about."""

    process_inst_id: str
    flow_id: str
    user: str


Values = Mapping[str, Any]
Provider = Values | Callable[[Subject], Values | Awaitable[Values]]
Listener = Callable[[Event], object]
"""It is called with each event once that is committed, and must not block."""


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class Seams(Struct, kw_only=True):
    store: Store
    blobs: Blobs
    keys: Sequence[bytes]
    model: Model | None = None
    """By default the endpoints in the settings, and likewise below."""
    http: Http | None = None
    tool_servers: ToolServers | None = None
    execute: Callable[[Work], Awaitable[Any]] | None = None
    """Does every job, in place of the executor and so of the three above."""
    skills: Mapping[str, SkillTraits] | None = None
    """The skills that the core takes to be loaded, if not the project's."""
    resources: Mapping[str, Any] | None = None
    """What skills read as `ctx.resources`. `run_engine` itself enters no lifespan."""
    now_ms: Callable[[], int] = field(default_factory=lambda: WallClock().now_ms)
    random_bytes: Callable[[int], bytes] = os.urandom
    run_blocking: Callable[[Callable[[], Any]], Awaitable[Any]] = trio.to_thread.run_sync
    clock_check_seconds: float = 30
    """The longest sleep on trio's clock, which does not follow a corrected wall clock or a suspend."""
    sweeps_uploads: bool = True
    records_shutdown: bool = True
    """If false, closing the engine leaves the store as a crash would."""
    external: Provider | None = None
    runtime_only: Provider | None = None
    listeners: Sequence[Listener] = ()
    tracing: Tracing | None = None
