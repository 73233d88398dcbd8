"""Facts about runs and the arrivals between them."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from trioflow.core.facts import Fact
from trioflow.core.lineage import inherit
from trioflow.core.state import Arrival, Failure, Family, Instance, Lane, Reversal, Run, RunStatus


class Arrived(Fact):
    arrivals: list[Arrival]

    def apply(self, family: Family, instance: Instance) -> None:
        for arrival in self.arrivals:
            instance.arrivals.setdefault(arrival.to, []).append(arrival)


class ArrivalsDropped(Fact):
    arrivals: list[Arrival]

    def apply(self, family: Family, instance: Instance) -> None:
        _take(instance, self.arrivals)


class Started(Fact):
    """A run takes its arrivals, and descends from their sources and from `also_after`."""

    run: int
    activity: str
    lane: Lane
    arrivals: list[Arrival]
    at_ms: int
    also_after: Sequence[int] = ()
    opened_by: int = 0

    def apply(self, family: Family, instance: Instance) -> None:
        run_id, arrivals, runs = self.run, self.arrivals, instance.runs
        family.last_id = run_id
        _take(instance, arrivals)
        parents = []
        for arrival in arrivals:
            if arrival.source:
                parents.append(runs[arrival.source])
        for earlier in self.also_after:
            parents.append(runs[earlier])
        strand, seen = inherit(run_id, parents)
        run = runs[run_id] = Run(run_id, self.activity, self.lane, tuple(arrivals), self.at_ms, strand, seen)
        for parent in parents:
            if parent.returned_at > run.returned_at:
                run.returned_at = parent.returned_at
            if parent.match > run.match and parent.match in run.lane:
                run.match = parent.match
        instance.by_activity.setdefault(self.activity, {})[run_id] = None
        instance.live[run_id] = None
        instance.steps += 1
        if self.opened_by:
            self._continue_opener(instance, run)
        elif arrivals and arrivals[0].direct:
            # If this run is undone its arrivals may be restored, and must then wait like any others.
            run.arrivals = tuple(replace(arrival, direct=False, returned=None) for arrival in arrivals)
            if returned := arrivals[0].returned:
                run.returned, run.returned_at = returned, run_id

    def _continue_opener(self, instance: Instance, run: Run) -> None:
        run.opened_by = self.opened_by
        if run.id in run.lane:
            run.match, run.acted = run.id, True
            return
        entry = instance.runs[self.opened_by]
        _finish(instance, entry, "exited")
        run.started_at_ms, run.attempt = entry.started_at_ms, entry.attempt
        instance.steps -= 1


class StartedEarly(Fact):
    run: int

    def apply(self, family: Family, instance: Instance) -> None:
        instance.runs[self.run].absorbs = True


class Produced(Fact):
    run: int
    output: Any
    updated: bool

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        run.output, run.produced, run.updated, run.error = self.output, True, self.updated, None


class Steered(Fact):
    run: int
    target: str | None
    jumps: bool

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        run.steered_to, run.jumps = self.target, self.jumps


class OutputRewritten(Fact):
    run: int
    output: Any

    def apply(self, family: Family, instance: Instance) -> None:
        instance.runs[self.run].output = self.output


class WritersChanged(Fact):
    writers: dict[str, list[int]]

    def apply(self, family: Family, instance: Instance) -> None:
        instance.writers.update(self.writers)


class ReversalsKept(Fact):
    run: int
    reversals: list[Reversal]

    def apply(self, family: Family, instance: Instance) -> None:
        instance.runs[self.run].reversals += tuple(self.reversals)


class Failed(Fact):
    run: int
    failure: Failure

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        run.error = self.failure
        run.failures += 1


class Retried(Fact):
    run: int
    afresh: bool
    """A person asked for it, so the run has all its attempts again."""

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        run.error = None
        run.attempt += 1
        if self.afresh:
            run.failures = 0


class Finished(Fact):
    run: int
    status: RunStatus
    at_ms: int
    sent_to: Sequence[str] = ()
    """The activities at which it arrives."""

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        _finish(instance, run, self.status)
        for target in self.sent_to:
            instance.arrivals.setdefault(target, []).append(Arrival(target, run.activity, run.id, run.lane))


class Overtook(Fact):
    run: int
    arrivals: list[Arrival]
    passed: list[str]

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        run.overtaken += tuple(self.arrivals)
        run.passed += tuple(self.passed)


class Undone(Fact):
    """The runs no longer stand, and neither does any arrival that they sent."""

    runs: list[int]

    def apply(self, family: Family, instance: Instance) -> None:
        for run_id in self.runs:
            run = instance.runs.pop(run_id)
            del instance.by_activity[run.activity][run_id]
        if instance.arrivals:
            pending = instance.pending_arrivals()
            _take(instance, [sent for sent in pending if sent.source and sent.source not in instance.runs])


class GroupReopened(Fact):
    run: int

    def apply(self, family: Family, instance: Instance) -> None:
        instance.runs[self.run].status = "live"
        instance.live[self.run] = None


class MovedBack(Fact):
    target: str
    counted: bool

    def apply(self, family: Family, instance: Instance) -> None:
        if self.counted:
            instance.moves_back += 1
            instance.moves_back_to[self.target] = instance.moves_back_to.get(self.target, 0) + 1
        instance.writers.clear()


class Noted(Fact):
    """Keys for the run's history. Those in `appended` add one entry to a list."""

    run: int
    fields: dict[str, Any]
    appended: dict[str, Any]


class ArtifactKept(Fact):
    run: int
    artifact: dict[str, Any]

    def apply(self, family: Family, instance: Instance) -> None:
        instance.artifacts.append(self.artifact)


class FilesWritten(Fact):
    uploads: dict[str, str]

    def apply(self, family: Family, instance: Instance) -> None:
        family.files.update({f"{instance.id}/{path}": key for path, key in self.uploads.items()})


def _take(instance: Instance, arrivals: Iterable[Arrival]) -> None:
    for arrival in arrivals:
        waiting = instance.arrivals[arrival.to]
        waiting.remove(arrival)
        if not waiting:
            del instance.arrivals[arrival.to]


def _finish(instance: Instance, run: Run, status: RunStatus) -> None:
    run.status = status
    run.batch = run.talk = None
    del instance.live[run.id]
    if instance.critical_runs:
        instance.critical_runs = tuple(other for other in instance.critical_runs if other != run.id)
