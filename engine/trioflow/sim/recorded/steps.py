"""A log as the steps that a person would tell of, and where a replay's steps part from the recorded ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.conversations import ConversationBegun
from trioflow.core.state.facts.instances import Ended, Operated, SecretsKept
from trioflow.core.state.facts.routing import Finished
from trioflow.core.state.facts.runs import Failed, Noted
from trioflow.core.state.facts.work import JobAdded, Subscribed, TaskOpened
from trioflow.core.state.log import facts_in, replay
from trioflow.definition.graph import Program
from trioflow.sim.recorded.places import Places
from trioflow.sim.recorded.recording import Recording
from trioflow.sim.recorded.replay import Replay
from trioflow.sim.recorded.stored import StoredLog
from trioflow.variables import Sealer


class Step(NamedTuple):
    text: str
    values: Any = None
    """What it was done with, with passwords masked. Two runs whose steps differ only here go the same way."""


class Comparison(NamedTuple):
    recorded: list[Step]
    replayed: list[Step]
    stopped: str | None

    @property
    def shared(self) -> int:
        """How many steps both take before they part."""
        pairs = list(zip(self.recorded, self.replayed, strict=False))
        return next((at for at, (one, other) in enumerate(pairs) if one.text != other.text), len(pairs))

    @property
    def other_values(self) -> list[int]:
        """The positions of the shared steps whose values differ."""
        return [at for at in range(self.shared) if self.recorded[at] != self.replayed[at]]

    @property
    def have_parted(self) -> bool:
        return self.shared < max(len(self.recorded), len(self.replayed))

    @property
    def is_same(self) -> bool:
        return self.recorded == self.replayed


def compare(log: StoredLog, recorded: Program, changed: Program, services: CoreServices) -> Comparison:
    original = Decision(recorded, replay(None, log.entries), services, Provided(), 0)
    played = Replay(Recording(log), original, changed, services)
    played.play()
    return Comparison(
        _steps(log.entries, recorded, services), _steps(played.entries, changed, services), played.stopped
    )


def _steps(entries: Sequence[bytes], program: Program, services: CoreServices) -> list[Step]:
    facts, places, steps = list(facts_in(entries)), Places(), []
    secrets = Sealer(
        services.vault, [note for fact in facts if isinstance(fact, SecretsKept) for note in fact.secrets]
    )
    for fact in facts:
        places.take(fact)
        if (step := _step(fact, places, program)) is not None:
            steps.append(Step(step.text, secrets.mask(step.values)))
    return steps


def _step(fact: Fact, places: Places, program: Program) -> Step | None:
    runs = places.runs
    match fact:
        case Finished(took=[]):
            return Step(f"{runs[fact.run]} {fact.status}")
        case Finished():
            how = "" if fact.status == "completed" else f" {fact.status}"
            return Step(f"{runs[fact.run]}{how} -> {', '.join(fact.took)}")
        case JobAdded(job=job) if job.kind != "model":
            return Step(
                f"{runs[job.run]} calls {job.name}",
                job.input if not job.part.startswith("delegate") else None,
            )
        case ConversationBegun():
            place = runs[fact.run]
            # The log does not keep a delegating person's instruction apart from the prompt.
            is_delegate = program.graphs[place.flow_id].nodes[place.activity].definition.type == "HUMAN"
            return Step(
                f"{place} asks a model",
                None if is_delegate else {"model": fact.model, "messages": fact.messages},
            )
        case TaskOpened(task=task) if task.trip is not None:
            return Step(f"{runs[task.run]} escalates: {task.trip.reason}")
        case TaskOpened(task=task):
            return Step(
                f"{runs[task.run]} asks a person",
                {"assignees": list(task.assignees), "prompt": task.config["prompt"]},
            )
        case Subscribed():
            return Step(f"{runs[fact.run]} waits for {fact.event}")
        case Failed():
            return Step(f"{runs[fact.run]} fails: {fact.failure.type}", fact.failure.message)
        case Noted(appended={"operations": entry}):
            return Step(f"{runs[fact.run]}: {_operation(entry)}")
        case Operated(entry=entry) if entry["operation"] != "ARCHIVE":
            return Step(f"{places.instances[fact.instance].path or 'the instance'}: {_operation(entry)}")
        case Ended():
            instance = places.instances[fact.instance].path.rstrip("/") or "the instance"
            return Step(f"{instance} is {fact.status}", fact.result if fact.error is None else fact.error)
    return None


def _operation(entry: dict[str, Any]) -> str:
    return " ".join(
        filter(None, (entry["operation"], entry.get("action"), entry.get("target"), "by", entry["by"]))
    )
