"""`trioflow`, with a disk and a simulated model that misbehave while a file of the fault's name exists.

    python -m trioflow_load.servers.faulty_program FOLDER serve …

The faults are put in from outside, so that the server that users run has no switch for them.
"""

import sqlite3
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import trio

from trioflow.cli import main
from trioflow.sim.model import SimulatedModel, SimulatedRefusal
from trioflow_load.servers.faults import STRUCK

_SLOW_COMMIT_SECONDS = 0.25
_SLOW_MODEL_SECONDS = 2


def _strikes(flag: Path) -> bool:
    """Leaves a mark, since a fault that meets no work tests nothing."""
    if is_on := flag.exists():
        flag.with_suffix(STRUCK).touch()
    return is_on


def _slow_the_disk(flag: Path) -> None:
    class Connection(sqlite3.Connection):
        def execute(self, *arguments: Any) -> sqlite3.Cursor:
            changes = self.total_changes
            cursor = super().execute(*arguments)
            if self.total_changes != changes and _strikes(flag):
                time.sleep(_SLOW_COMMIT_SECONDS)
            return cursor

    vars(sqlite3)["connect"] = partial(sqlite3.connect, factory=Connection)


def _upset_the_model(errors_flag: Path, slow_flag: Path) -> None:
    begin, stream = SimulatedModel.begin, SimulatedModel.stream

    def begin_or_refuse(*arguments: Any) -> Any:
        if _strikes(errors_flag):
            raise SimulatedRefusal(500, "internal error")
        return begin(*arguments)

    async def stream_late(*arguments: Any, **named: Any) -> None:
        if _strikes(slow_flag):
            await trio.sleep(_SLOW_MODEL_SECONDS)
        await stream(*arguments, **named)

    SimulatedModel.begin = begin_or_refuse  # type: ignore[method-assign, assignment]
    SimulatedModel.stream = stream_late  # type: ignore[method-assign]


if __name__ == "__main__":
    flags = Path(sys.argv[1])
    _slow_the_disk(flags / "slow_disk")
    _upset_the_model(flags / "model_errors", flags / "slow_model")
    sys.exit(main(sys.argv[2:]))
