"""Keeping the ledger: what became of each call, and what a move back does to the calls that it undoes.

init > pay > more < pay      A loop passes each round's payment to `init`, the parent of the run that it
                             replaces. So rework to `init` finds every round, and rework to `pay` only
                             the present one.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from trioflow.core.case import Case
from trioflow.core.facts.effects import EffectEnded, EffectsUndone, Ending, ItemsMatched, KeyRead
from trioflow.core.facts.work import JobEnded
from trioflow.core.ledger import Move
from trioflow.core.state import Failure, Instance, Job, Run
from trioflow.core.step import Step
from trioflow.errors import RetryableError

_encode = msgspec.json.Encoder(order="sorted").encode


def place_of(step: Step) -> str:
    return f"{step.instance.place}{step.place}{step.node.id}/"


def child_place(step: Step, flow_id: str) -> str:
    """It is the same for all of an activity's children, whatever their round or item."""
    return f"{place_of(step)}{flow_id}/"


def work_of(step: Step, kind: str, name: str, stored_input: Any) -> str:
    callee = f"{stored_input['server']}:{name}" if kind == "mcp" else name
    return f"{place_of(step)}{kind}:{callee}"


def new_key(step: Step, job: Job) -> str:
    """It rests on no id, so work that is done again from a restored backup comes to the same key.

    The input is left out if the family has secrets, which could otherwise be guessed from the key.
    """
    case, scope = step.case, step.instance.scope
    number = case.family.ledger.issued.get(scope + job.work, 0)
    public_input = None if case.keeper.guarding else job.input
    return _key(case, scope, job.work, number, public_input)


def key_of(case: Case, job: Job) -> str:
    """The job's idempotency key. Few calls that are no effect need theirs, so it is made only now."""
    return _key(case, job.key) if job.effect is False else job.key


def _key(case: Case, *parts: Any) -> str:
    return hashlib.sha256(_encode((case.family.origin.root, parts))).hexdigest()[:32]


def hand_out_key(case: Case, job: Job) -> str:
    """The key, for the code that makes the call.

    This is noted at once, since a command that cancels the job may be decided before the job's own report.
    """
    if job.effect is None:
        case.jobs_with_key.add(job.id)  # Before the check, as this may run in a skill's own thread.
        if job.id not in case.family.jobs:
            case.jobs_with_key.discard(job.id)
            raise RetryableError("This attempt was cancelled before it read its idempotency key.")
    return key_of(case, job)


def note_key_read(case: Case, job: Job, *, is_certain: bool = True) -> None:
    if job.effect is None:
        effect = case.family.ledger.effects.get(job.key)
        if effect is None or (is_certain and not effect.is_certain):
            case.record(KeyRead(job.instance, job.id, is_certain))


def ending_of(failure: Failure) -> Ending | Literal["unknown"]:
    return "reported" if failure.reported else "unknown" if failure.outcome_unknown else "nothing"


def end_job(
    case: Case, job: Job, ending: Ending | Literal["unknown"] = "unknown", result: Any = None
) -> None:
    """Not for a job that a crash interrupted, of which nobody knows whether it had read its key."""
    if job.id in case.jobs_with_key:
        case.jobs_with_key.discard(job.id)
        note_key_read(case, job)
    if job.key in case.family.ledger.effects:
        if not case.family.ledger.effects[job.key].is_certain:
            ending, result = "no_effect" if ending == "done" else "nothing", None
        if ending != "unknown":
            case.record(EffectEnded(job.instance, job.key, ending, result))
    case.record(JobEnded(job.instance, job.id))


def undo(case: Case, instance: Instance, runs: Sequence[Run], move: Move) -> None:
    """`runs` are all that one move takes out of the state, newest first. None of them is still live."""
    if held := case.family.ledger.held:
        heirs = heirs_of(instance.key, {run.id: run.parents for run in runs})
        if falling := {holder: each for holder, each in heirs.items() if holder in held}:
            case.record(EffectsUndone(instance.key, falling, move))


def heirs_of(instance_key: int, parents: Mapping[int, Iterable[int]]) -> dict[int, list[int]]:
    """A falling run's effects pass to the standing parents of the move's target from which it descends."""
    heirs: dict[int, list[int]] = {}
    for run_id in sorted(parents):
        inherited = {heir for parent in parents[run_id] for heir in heirs.get(parent, ())}
        heirs[-run_id] = heirs[run_id] = sorted(inherited or parents[run_id]) or [instance_key]
    return heirs


def retry(step: Step) -> None:
    """A run begins another attempt. A SUBPROCESS keeps what its children have finished."""
    redo_failed_children(step)
    if step.node.kind in ("SCENE_GROUP", "CHAT"):
        _rework(step, step.run.id)


def redo_failed_children(step: Step) -> None:
    _rework(step, -step.run.id)


def _rework(step: Step, holder: int) -> None:
    if holder in step.case.family.ledger.held:
        step.case.record(EffectsUndone(step.instance.key, {holder: [step.run.id]}, "rework"))


def match_items(step: Step) -> None:
    ledger = step.case.family.ledger
    if step.instance.scope in ledger.questioned or step.run.id in ledger.held:
        step.case.record(ItemsMatched(*step.ids, place_of(step)))
