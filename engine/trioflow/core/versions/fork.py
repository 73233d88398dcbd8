"""A fork: a new family whose log is another's, up to the last start of one activity.

An original and its forks are *relatives*: they run one case, each with a ledger of its own. A new fork takes
over the effects of those that have ended. With each of the others it can share nothing, so both ask before
every effect. All are told before the fork reads their logs, so of two forks made at once, one sees the other.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from trioflow.core.commands import Start
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.flow import back
from trioflow.core.flow.settle import settle
from trioflow.core.flow.start import defer
from trioflow.core.flow.undo import reopen, undo
from trioflow.core.flow.updates import assign_given
from trioflow.core.queries.plans import plan_of
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts import Fact, apply
from trioflow.core.state.facts.conversations import ModelCharged
from trioflow.core.state.facts.instances import (
    Created,
    Ended,
    Operated,
    PauseChanged,
    SecretsKept,
    VariablesChanged,
)
from trioflow.core.state.facts.routing import Deferred, Started, StartedEarly
from trioflow.core.state.facts.runs import FilesWritten
from trioflow.core.state.facts.versions import EffectsInherited, InheritedEffect, Migrated, SignalsInherited
from trioflow.core.state.facts.work import JobEnded
from trioflow.core.state.family import Family
from trioflow.core.state.ledger import is_within_family
from trioflow.core.state.log import facts_in, initial_family
from trioflow.core.state.runs import Run
from trioflow.core.state.tasks import Returned
from trioflow.core.work.cancel import stop_waiting
from trioflow.definition.graph import Graph, Program
from trioflow.definition.spelling import unknown
from trioflow.errors import Conflict, InvalidInput
from trioflow.events.contract import FlowStart
from trioflow.variables import Author

_WHY = "the instance is a fork, and has a task of its own"


class Relative(NamedTuple):
    family: Family
    """As it is now, or was just before its end, which empties the ledger."""
    is_settled: bool
    """It will make no more effects, and later forks of it will hear of the new one."""


class Original(NamedTuple):
    relative: Relative
    length: int
    """How many facts of its log the fork takes."""
    run: int
    returned: Returned | None


def read_relative(entries: Sequence[bytes], *, is_told: bool = True) -> Relative:
    facts = facts_in(entries)
    family, has_ended = initial_family(facts), False
    for fact in facts:
        if type(fact) is Ended and fact.instance == 0:
            has_ended = True
        else:
            apply(family, fact)
    return Relative(family, has_ended and is_told)


def read_original(entries: Sequence[bytes], graph: Graph, activity: str) -> Original:
    if (node := graph.nodes.get(activity)) is None:
        raise InvalidInput(f"`from` does not fit: {unknown('activity', activity[:100], graph.nodes)}")
    relative = read_relative(entries)
    length, run, returned = 0, 0, None
    problem: str | None = f"{activity!r} has not started."
    for count, fact in enumerate(facts_in(entries), 1):
        match fact:
            case Migrated():
                problem = f"{activity!r} has not started since the instance was migrated."
            # A LISTEN's later runs are its matches, each the first of a scope.
            case Started(instance=0) if fact.activity == activity and not (
                node.opens_matches and fact.run == fact.scope
            ):
                length, run, returned, problem = count, fact.run, None, None
            case Deferred() if fact.run == run:
                returned = fact.returned or returned
            case StartedEarly() if fact.run == run:
                problem = f"{activity!r} started without all its inputs. Fork from before or after it."
    if node.kind == "START" and node.group is not None:
        problem = f"Fork from the group {node.group.id!r} itself."
    elif relative.family.turn is not None:
        problem = "It is a chat's turn."
    if problem is not None:
        raise Conflict(f"The instance cannot be forked. {problem}", code="cannot_fork")
    return Original(relative, length, run, returned)


def open_fork(
    program: Program,
    start: Start,
    entries: Sequence[bytes],
    original: Original,
    others: Sequence[Relative],
    services: CoreServices,
    provided: Provided,
    now_ms: int,
) -> Decision:
    """`others` are the original's relatives, and theirs, as far as their logs can be read."""
    assert start.fork is not None
    relatives = [original.relative, *others]

    def copied() -> Iterable[Fact]:
        """The state shares values with the facts that made it, so the log is given a reading of its own."""
        facts = facts_in(entries)
        first = next(facts)
        assert isinstance(first, Created)
        origin = replace(first.origin, root=start.instance_id, started_at_ms=now_ms, trace=start.trace)
        yield replace(first, origin=origin)
        # The original has paid for the turns that the fork keeps.
        yield from (fact for fact in islice(facts, original.length - 2) if type(fact) is not ModelCharged)
        last = next(facts)
        assert isinstance(last, Started)
        yield replace(last, at_ms=now_ms)  # The step's duration leaves out the time before the fork.

    family = initial_family(facts := iter(copied()))
    for fact in facts:
        apply(family, fact)
    # Inherited effects may quote passwords that were learnt later.
    kept, secrets = set(family.secrets), (secret for each in relatives for secret in each.family.secrets)
    later_secrets = SecretsKept(0, [each for each in dict.fromkeys(secrets) if each not in kept])
    apply(family, later_secrets)
    decision = Decision(program, family, services, provided, 0)
    decision.now_ms, decision.facts = now_ms, [*copied(), later_secrets]
    written = (key for fact in decision.facts if type(fact) is FilesWritten for key in fact.uploads.values())
    decision.uploads += dict.fromkeys([*decision.secrets.upload_keys(), *written])
    root, entry = family.root, {"operation": "FORK", **start.caller.credit, "at": now_ms}
    decision.record(Operated(0, entry | {"original": start.fork.instance_id, "from": start.fork.activity}))
    with decision.secrets.written_by(Author(start.caller.user)):
        _assign(decision, start)
    decision.record(SignalsInherited(0))
    holders = _restart_the_rest(decision, root.runs[original.run])
    if original.run in root.runs:
        defer(RunContext(decision, root, root.runs[original.run]), original.returned)
    decision.record(EffectsInherited(0, _effects_of(relatives), _unsettled(relatives, start.instance_id)))
    if root.paused_by is not None:
        decision.record(PauseChanged(0, None))
    # The steps that have just been closed were never open in this stream.
    decision.events, decision.seq = [], 0
    graph = program.root
    variables = decision.variables(root).to_store_record()
    started = FlowStart(
        process_def_id=graph.process_def_id,
        flow_id=root.flow_id,
        variables=variables,
        parent_activity_inst_id=None,
    )
    decision.announce(root, started)
    decision.announce(root, plan_of([graph.nodes[start.fork.activity]], "definition"))
    for holder in holders:
        reopen(holder)
    settle(decision)
    decision.secrets.author = None
    return decision


def _assign(decision: Decision, start: Start) -> None:
    state = decision.variables(decision.family.root)
    draft = state.draft(start.caller.user)
    assign_given(state, draft, start.variables)
    if draft.assigned:
        decision.record(VariablesChanged(0, draft.assigned, {}))


def _restart_the_rest(decision: Decision, first: Run) -> list[RunContext]:
    """Tasks, timers, jobs and children are the original's. This gives the groups and LISTENs to reopen."""
    root, holders = decision.family.root, []
    for job in [each for each in decision.family.jobs.values() if each.kind == "model"]:
        decision.record(JobEnded(job.instance, job.id))  # Cancelling it would charge the fork for it.
    for run in root.live_runs():
        if run is first or run.id not in root.live or run.id in root.deferred:
            continue
        ctx = RunContext(decision, root, run)
        if run.role == "parked":
            undo(decision, root, [run], _WHY)
        elif ctx.is_listening or (ctx.node.start is not None and run.role == "work" and run.error is None):
            stop_waiting(ctx, _WHY)
            holders.append(ctx)
        else:
            for restarted in back.replace(ctx, [root.runs[run.entry or run.id]], _WHY, "rework"):
                defer(restarted, run.returned)
    return [each for each in holders if each.run.id in root.live]


def _effects_of(relatives: Sequence[Relative]) -> list[InheritedEffect]:
    """A signal within the family is left out, since the fork's own WAITs need it."""
    found: dict[str, InheritedEffect] = {}
    for each in (effect for relative in relatives for effect in relative.family.ledger.effects.values()):
        if (each.outcome != "nothing" or each.is_under_way) and not is_within_family(each.work):
            effect = InheritedEffect(
                each.key, each.work, each.input, each.item_path, each.outcome, each.result
            )
            found.setdefault(each.key, effect)
    return list(found.values())


def _unsettled(relatives: Sequence[Relative], fork: str) -> tuple[str, ...]:
    """One that has no log is among them, since it may have been pruned, or be about to begin."""
    families = [each.family for each in relatives]
    named = (name for each in families for name in (each.origin.root, *each.ledger.relatives))
    settled = {fork, *(each.family.origin.root for each in relatives if each.is_settled)}
    return tuple(each for each in dict.fromkeys(named) if each not in settled)
