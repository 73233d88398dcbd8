"""History is not kept in the state, which stays small. It is read from the whole log when someone asks."""

from collections.abc import Iterable
from typing import Any

from trioflow.core.state.facts import Fact, apply
from trioflow.core.state.facts.conversations import ConversationBegun
from trioflow.core.state.facts.instances import ChildReleased, Operated
from trioflow.core.state.facts.routing import (
    Finished,
    GroupLeft,
    MatchesFolded,
    Parked,
    Reopened,
    Started,
    Undone,
)
from trioflow.core.state.facts.runs import (
    ArtifactKept,
    Failed,
    FilesWritten,
    Noted,
    OutputRewritten,
    Produced,
)
from trioflow.core.state.facts.versions import Migrated
from trioflow.core.state.facts.work import JobAdded, TaskOpened
from trioflow.core.state.family import Family, InstanceState

Record = dict[str, Any]


def listeners_of(folded: MatchesFolded, instance: InstanceState) -> dict[int, int]:
    """For each run that is about to be folded away, the LISTEN's run with which it falls."""
    listeners: dict[int, int] = {}
    for run_id in sorted(folded.runs):
        parent = instance.runs[run_id].parents[0]
        listeners[run_id] = listeners.get(parent, parent)
    return listeners


class Past:
    """All that one instance of a family has done. Values are in their stored form."""

    def __init__(self, initial: Family, key: int) -> None:
        self.family = initial
        self.runs: dict[str, list[Record]] = {}
        self.operations: list[Record] = []
        self.files: dict[tuple[str, str], str] = {}
        """By `activityInstId` and path, the upload that a run last wrote, or reported as an artifact."""
        self._key = key
        self._by_id: dict[int, Record] = {}
        self._folded: dict[int, list[int]] = {}
        """By LISTEN, the runs of finished matches that have left the state, and that fall with it."""
        self._at_release: dict[int, InstanceState] = {}
        self._origin_at_release = initial.origin

    def take(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            if isinstance(fact, ChildReleased) and fact.key == self._key:
                self._at_release = dict(self.family.instances)
                self._origin_at_release = self.family.origin
            elif isinstance(fact, MatchesFolded) and fact.instance == self._key:
                for run_id, listener in listeners_of(fact, self.family.instances[self._key]).items():
                    self._folded.setdefault(listener, []).append(run_id)
            apply(self.family, fact)
            if fact.instance == self._key:
                self._note(fact, self.family.instances[self._key])

    def put_back(self) -> None:
        """An ended child has left the state. It returns, with its ancestors, so that it can be viewed."""
        key = self._key
        if self._at_release and self._origin_at_release.version != self.family.origin.version:
            # It is read under the version that it ended on, which other children may not fit.
            self.family.origin, self.family.instances = self._origin_at_release, {0: self.family.root}
        while key in self._at_release and key not in self.family.instances:
            child = self.family.instances[key] = self._at_release[key]
            key = child.parent.instance if child.parent else 0

    def _note(self, fact: Fact, instance: InstanceState) -> None:
        records = self._by_id
        match fact:
            case Started() | Parked():
                self._begin(instance, fact)
            case GroupLeft():
                records[fact.run] = records[fact.entry]
            case JobAdded(job=job):
                record = records[job.run]
                if not job.part:
                    record.update(input=job.input, attempt=job.attempt)
                if job.kind in ("skill", "source", "mcp"):
                    calls = record["skillExecutionSummary"]
                    calls[job.name] = {"attempts": calls.get(job.name, {"attempts": 0})["attempts"] + 1}
            case ConversationBegun():
                records[fact.run]["input"] = {"messages": fact.messages, "files": fact.files}
            case TaskOpened(task=task) if task.trip is None and not task.part:
                records[task.run].update(input=task.config, assignees=list(task.assignees))
            case Produced() | OutputRewritten():
                records[fact.run].update(output=fact.output, error=None)
            case Failed():
                records[fact.run]["error"] = fact.failure.message
            case Finished():
                records[fact.run].update(status=fact.status, endedAt=fact.at_ms)
                records[fact.run]["attempt"] = instance.runs[fact.run].attempt
            case Reopened():
                records[fact.run].update(status="live", endedAt=None, undone=False)
            case Undone():
                folded = [each for run_id in fact.runs for each in self._folded.pop(run_id, ())]
                for run_id in records.keys() & {*fact.runs, *folded}:
                    records[run_id]["undone"] = True
            case ArtifactKept():
                records[fact.run]["artifacts"].append(fact.artifact)
                path = fact.artifact["path"]
                if upload := self.family.files.get(f"{instance.id}/{path}"):
                    self.files.setdefault((records[fact.run]["activityInstId"], path), upload)
            case FilesWritten() if fact.run:
                for path, upload in fact.uploads.items():
                    self.files[records[fact.run]["activityInstId"], path] = upload
            case Noted():
                self._add_keys(records[fact.run], fact)
            case Migrated():
                renamed = {new: self.runs.pop(old, []) for old, new in fact.renames.items()}
                for activity, runs in renamed.items():
                    self.runs.setdefault(activity, []).extend(runs)
            case Operated():
                self.operations.append(fact.entry)

    def _begin(self, instance: InstanceState, fact: Started | Parked) -> None:
        run = instance.runs[fact.run]
        record = self._by_id[run.id] = {
            "activityInstId": run.inst_id,
            "status": "live",
            "undone": False,
            "attempt": 1,
            "startedAt": fact.at_ms,
            "endedAt": None,
            "input": None,
            "output": None,
            "error": None,
            "skillExecutionSummary": {},
            "artifacts": [],
            "operations": [],
        }
        self.runs.setdefault(run.activity, []).append(record)

    def _add_keys(self, record: Record, fact: Noted) -> None:
        record.update(fact.fields)
        for name, entry in fact.appended.items():
            record.setdefault(name, []).append(entry)
        if child := fact.appended.get("children"):
            record["artifacts"] += child["artifacts"]

    def history(self, activity: str, name: str) -> Record | None:
        """The latest run, with the earlier ones under `runs`."""
        records = [
            {"summary": f"{name}: {record['error'] or record['status']}", **record}
            for record in self.runs.get(activity, ())
        ]
        return (
            {"activityId": activity, "name": name, **records[-1], "runs": records[:-1]} if records else None
        )


ENGINE_KEYS = frozenset(
    {"activityId", "activityInstId", "name", "status", "undone", "attempt", "startedAt", "endedAt", "runs"}
    | {"input", "output", "error", "skillExecutionSummary", "artifacts", "operations", "by", "assignees"}
    | {
        "children",
        "escalations",
        "audit",
        "failedAttempts",
        "failedDelegations",
        "modelTurns",
        "exceptions",
        "impersonator",
    }
)
"""What a skill cannot write, so that history stays a true record of who did what."""
