"""Keeping the ledger: what became of each call, and what a move back does to the calls that it undoes.

init > pay > more < pay      A loop passes each round's payment to `init`, the parent of the run that it
                             replaces. So rework to `init` finds every round, and rework to `pay` only
                             the present one.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any, Literal

import msgspec

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.facts.effects import EffectEnded, EffectsUndone, Ending, ItemsMatched, KeyRead
from trioflow.core.state.facts.work import JobEnded
from trioflow.core.state.family import InstanceState
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.ledger import Move
from trioflow.core.state.runs import Run
from trioflow.definition.graph import Graph
from trioflow.errors import RetryableError

_encode = msgspec.json.Encoder(order="sorted").encode


def place_of(ctx: RunContext) -> str:
    instance, activity = ctx.instance, ctx.node.id
    return f"{instance.place}{ctx.place}{instance.first_ids.get(activity, activity)}/"


def child_place(ctx: RunContext, flow_id: str) -> str:
    """Where a child's effects lie. All of an activity's children share it, whatever their round or item."""
    return f"{place_of(ctx)}{flow_id}/"


def work_of(ctx: RunContext, kind: str, name: str, stored_input: Any) -> str:
    callee = f"{stored_input['server']}:{name}" if kind == "mcp" else name
    return f"{place_of(ctx)}{kind}:{callee}"


def new_key(ctx: RunContext, job: Job) -> str:
    """A new idempotency key. It uses no run's id, so work redone from a backup gets the same key.

    The input is left out if the family has secrets, which could otherwise be guessed from the key.
    """
    decision, item_path = ctx.decision, ctx.instance.item_path
    number = decision.family.ledger.issued.get(item_path + job.work, 0)
    public_input = None if decision.secrets.guarding else job.input
    return _key(decision, item_path, job.work, number, public_input)


def key_of(decision: Decision, job: Job) -> str:
    """The job's idempotency key. Few calls that are no effect need theirs, so it is made only now."""
    return _key(decision, job.key) if job.effect is False else job.key


def _key(decision: Decision, *parts: Any) -> str:
    return hashlib.sha256(_encode((decision.family.origin.root, parts))).hexdigest()[:32]


def hand_out_key(decision: Decision, job: Job) -> str:
    """The key, for the code that makes the call.

    This is noted at once, since a command that cancels the job may be decided before the job's own report.
    """
    if job.effect is None:
        decision.jobs_with_key.add(job.id)  # Before the check, as this may run in a skill's own thread.
        if job.id not in decision.family.jobs:
            decision.jobs_with_key.discard(job.id)
            raise RetryableError("This attempt was cancelled before it read its idempotency key.")
    return key_of(decision, job)


def note_key_read(decision: Decision, job: Job, *, is_certain: bool = True) -> None:
    if job.effect is None:
        effect = decision.family.ledger.effects.get(job.key)
        if effect is None or (is_certain and not effect.is_certain):
            decision.record(KeyRead(job.instance, job.id, is_certain))


def ending_of(failure: Failure) -> Ending | Literal["unknown"]:
    return "reported" if failure.reported else "unknown" if failure.outcome_unknown else "nothing"


def end_job(
    decision: Decision, job: Job, ending: Ending | Literal["unknown"] = "unknown", result: Stored = None
) -> None:
    """Record a job's end and its effect's outcome. `recover` ends the jobs that a crash interrupted."""
    if job.id in decision.jobs_with_key:
        decision.jobs_with_key.discard(job.id)
        note_key_read(decision, job)
    if job.key in decision.family.ledger.effects:
        if not decision.family.ledger.effects[job.key].is_certain:
            ending, result = "no_effect" if ending == "done" else "nothing", None
        if ending != "unknown":
            decision.record(EffectEnded(job.instance, job.key, ending, result))
    decision.record(JobEnded(job.instance, job.id))


def undo(decision: Decision, instance: InstanceState, runs: Sequence[Run], move: Move) -> None:
    """`runs` are all that one move takes out of the state, newest first. None of them is still live."""
    if held := decision.family.ledger.held:
        heirs = heirs_of(instance.key, {run.id: run.parents for run in runs})
        if falling := {holder: each for holder, each in heirs.items() if holder in held}:
            undoes_arrivals = move != "loop" and _leads_to_arrivals(decision.graph(instance), runs)
            fallen = {run.id for run in runs}
            targets = tuple(run.id for run in runs if fallen.isdisjoint(run.parents))
            ends_round = move == "loop" or (move == "unknown" and any(run.answered for run in runs))
            decision.record(EffectsUndone(instance.key, falling, move, undoes_arrivals, targets, ends_round))


def _leads_to_arrivals(graph: Graph, runs: Sequence[Run]) -> bool:
    ahead = reduce(or_, (graph.nodes[run.activity].onward for run in runs))
    return any(node.definition.join == "EACH" for node in graph.select(ahead))


def heirs_of(instance_key: int, parents: Mapping[int, Iterable[int]]) -> dict[int, list[int]]:
    """A falling run's effects pass to the standing parents of the move's target from which it descends."""
    heirs: dict[int, list[int]] = {}
    for run_id in sorted(parents):
        inherited = {heir for parent in parents[run_id] for heir in heirs.get(parent, ())}
        heirs[-run_id] = heirs[run_id] = sorted(inherited or parents[run_id]) or [instance_key]
    return heirs


def retry(ctx: RunContext) -> None:
    """A run begins another attempt. A SUBPROCESS keeps what its children have finished."""
    redo_failed_children(ctx)
    if ctx.node.kind in ("SCENE_GROUP", "CHAT"):
        _rework(ctx, ctx.run.id)


def redo_failed_children(ctx: RunContext) -> None:
    _rework(ctx, -ctx.run.id)


def _rework(ctx: RunContext, holder: int) -> None:
    if holder in ctx.decision.family.ledger.held:
        ctx.decision.record(EffectsUndone(ctx.instance.key, {holder: [ctx.run.id]}, "rework"))


def match_items(ctx: RunContext) -> None:
    ledger = ctx.decision.family.ledger
    if ctx.instance.item_path in ledger.questioned or ctx.run.id in ledger.held:
        ctx.decision.record(ItemsMatched(*ctx.ids, place_of(ctx)))
