"""The bounds past which a request is refused."""

from typing import Annotated

import msgspec
from msgspec import Struct

from trioflow.definition.problems import DefinitionLimits

MIB = 1024 * 1024
Positive = Annotated[int, msgspec.Meta(gt=0)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    value_bytes: Positive = 4 * MIB
    """Of a request body, a variable or an output."""
    upload_bytes: Positive = 100 * MIB
    emitted_bytes: Positive = 64 * MIB
    """Of the events and notes of one attempt at a job."""
    skill_threads: Positive = 64
    abandoned_threads: Positive = 1_000
    """Threads of plain skills that still run after their attempt has ended."""
    child_depth: Positive = 16
    each_items: Positive = 10_000
    kept_signals: Positive = 1_000
    open_streams: Positive = 10_000
    executing_instances: Positive = 10_000
    waiting_starts: Annotated[int, msgspec.Meta(ge=0)] = 10_000
    """Starts that may wait their turn once `executing_instances` is reached."""
    waiting_commands: Positive = 1_000
    """For one instance and its descendants."""
    queued_turns: Positive = 100
    """That may wait in one chat."""
    definition: DefinitionLimits = DefinitionLimits()
