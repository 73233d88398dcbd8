"""Skills that do worse than fail: they raise what no `except Exception` catches, or kill the process."""

import asyncio
from random import Random

from trioflow.core.state.jobs import Job


class _Unprintable(Exception):
    def __str__(self) -> str:
        raise SystemExit


def odd_exception(dice: Random, quote: str) -> BaseException:
    """Its cause repeats `quote`, which may be a password."""
    error = dice.choice(
        (
            asyncio.CancelledError(),
            GeneratorExit(),
            KeyboardInterrupt(),
            BaseExceptionGroup("A simulated group", [SystemExit(1), ValueError(quote)]),
            _Unprintable(),
        )
    )
    error.__cause__ = ConnectionError(f"A simulated cause {quote}".strip())
    return error


class Poison:
    """Work that kills the process at every attempt, until a person has been asked about it."""

    def __init__(self) -> None:
        self._kills: dict[tuple[str, int], dict[str, int]] = {}

    def add(self, root: str, job: Job) -> None:
        self._kills.setdefault((root, job.run), {}).setdefault(job.part, 0)

    def strikes(self, root: str, job: Job) -> bool:
        if job.part not in (kills := self._kills.get((root, job.run), {})):
            return False
        kills[job.part] += 1
        return True

    def kills(self, root: str, job: Job) -> int:
        return self._kills.get((root, job.run), {}).get(job.part, 0)

    def cure(self, root: str, run_id: int) -> None:
        self._kills.pop((root, run_id), None)
