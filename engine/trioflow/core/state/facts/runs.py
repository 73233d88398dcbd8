"""Facts about what happens within a run: its output, its failures and its updates."""

from collections.abc import Iterable
from typing import Any

from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Failure
from trioflow.core.state.runs import Reversal


class Produced(Fact, tag="Produced"):
    run: int
    output: Any
    updated: bool

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        if run.error:
            run.recovered = True
        run.output, run.produced, run.updated, run.error = self.output, True, self.updated, None


class Steered(Fact, tag="Steered"):
    run: int
    target: str | None
    jumps: bool

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        run.steered_to, run.jumps = self.target, self.jumps


class OutputRewritten(Fact, tag="OutputRewritten"):
    run: int
    output: Any

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].output = self.output


class WritersChanged(Fact, tag="WritersChanged"):
    """The last of each list has just assigned that variable. An empty list says that a person settled it."""

    writers: dict[str, list[int]]

    def apply(self, family: Family, instance: InstanceState) -> None:
        for name, writers in self.writers.items():
            if writers and (
                displaced := [each for each in instance.writers.get(name, ()) if each not in writers]
            ):
                run = instance.runs[writers[-1]]
                run.displaced = {**(run.displaced or {}), name: tuple(displaced)}
        instance.writers.update(self.writers)


class ReversalsKept(Fact, tag="ReversalsKept"):
    run: int
    reversals: list[Reversal]

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].reversals += tuple(self.reversals)


class InnerReversalsChanged(Fact, tag="InnerReversalsChanged"):
    """`run` is a group's entry."""

    run: int
    added: list[Reversal]
    removed: list[Reversal]

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        kept = run.inner_reversals or []
        for reversal in self.removed:
            if (
                at := next((at for at in reversed(range(len(kept))) if kept[at] == reversal), None)
            ) is not None:
                del kept[at]
        kept += self.added
        run.inner_reversals = kept or None


class Failed(Fact, tag="Failed"):
    run: int
    failure: Failure

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        run.error = self.failure
        run.failures += 1

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (instance.runs[self.run].scope,)


class Retried(Fact, tag="Retried"):
    run: int
    afresh: bool
    """A person asked for it, so the run has all its attempts again."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        run.error = None
        run.attempt += 1
        if self.afresh:
            run.failures = 0


class TimeoutSet(Fact, tag="TimeoutSet"):
    run: int
    timeout_ms: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].timeout_ms = self.timeout_ms


class Noted(Fact, tag="Noted"):
    """Keys for the run's history. Those in `appended` add one entry to a list."""

    run: int
    fields: dict[str, Any]
    appended: dict[str, Any]


class ArtifactKept(Fact, tag="ArtifactKept"):
    run: int
    artifact: dict[str, Any]

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.artifacts.append(self.artifact)


class FilesWritten(Fact, tag="FilesWritten"):
    uploads: dict[str, str]
    run: int = 0
    """Format 1 did not record it."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.files.update({f"{instance.id}/{path}": key for path, key in self.uploads.items()})
