"""Medians, ratios and targets."""

import gc
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

ROOT = Path(__file__).parents[2]
OUTPUT = ROOT / "benchmarks" / "out"


class WrongResult(Exception):
    """The work that was timed did not give the right answer, so its figure means nothing."""


class Skipped(Exception):
    """Something that this benchmark needs is not installed."""


class Options(Struct, frozen=True):
    rounds: int = 5
    alone: bool = False
    """Leave out the peers, as when profiling."""
    scale: float = 1.0

    def sized(self, count: int) -> int:
        return max(1, round(count * self.scale))


class Row(Struct, frozen=True):
    """A figure. With a `reference` the target is for `value / reference`, and otherwise for the value."""

    workload: str
    value: float
    unit: str
    against: str | None = None
    reference: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return None if self.reference is None else self.value / self.reference

    @property
    def met(self) -> bool | None:
        """None without a target, or when the peer that it speaks of was left out."""
        judged = self.value if self.against is None else self.ratio
        if judged is None or (self.at_least is None and self.at_most is None):
            return None
        return (self.at_least is None or judged >= self.at_least) and (
            self.at_most is None or judged <= self.at_most
        )


def medians(contestants: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """They take turns in each round, so that a slow spell of the machine falls on all of them."""
    figures: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, measure in contestants.items():
            gc.collect()
            figures[name].append(measure())
    return {name: statistics.median(values) for name, values in figures.items()}


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongResult(f"{what}: wanted {wanted!r:.200}, found {found!r:.200}")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the code, because the system's temporary folder may be in memory, where syncing is free."""
    OUTPUT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        yield Path(folder)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
