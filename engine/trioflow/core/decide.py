"""The core's entry point. A command adds facts and events to a `Decision`, or is refused and adds none."""

from trioflow.core.chats.records import FIRST_TURN, ChatPosition
from trioflow.core.chats.turns import advance_turn
from trioflow.core.commands import (
    AdvanceTurn,
    Archive,
    ChangeTrial,
    Command,
    ExpectStop,
    FinishJob,
    NoteFork,
    Operate,
    Recover,
    Report,
    Signal,
    SourceSignal,
    Start,
    Tick,
)
from trioflow.core.create import create_root
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.flow.settle import settle
from trioflow.core.people.authors import author_of
from trioflow.core.people.operations import operate
from trioflow.core.queries.views import SignalView
from trioflow.core.state.facts.instances import Operated, StatusChanged
from trioflow.core.state.facts.versions import Forked
from trioflow.core.work import interruptions, results
from trioflow.core.work.signals import take_from_source, take_signal
from trioflow.definition.graph import Program
from trioflow.errors import Conflict, Forbidden
from trioflow.events.contract import FlowArchived

CLOCK_SKEW_MS = 1_000
"""A family's time never steps back by less than this. A larger step means that the clock was set back."""


def open_decision(
    program: Program,
    start: Start,
    services: CoreServices,
    provided: Provided,
    now_ms: int,
    position: ChatPosition = FIRST_TURN,
) -> Decision:
    decision = create_root(program, start, services, provided, now_ms, position)
    settle(decision)
    decision.secrets.author = None
    return decision


def decide(decision: Decision, command: Command, now_ms: int) -> SignalView | None:
    """For a signal, this returns what became of it."""
    secrets = decision.secrets
    secrets.author = author_of(decision, command) if secrets.guarding else None
    if not decision.now_ms - CLOCK_SKEW_MS <= now_ms <= decision.now_ms:
        decision.now_ms = now_ms
    delivered = None
    try:
        if type(command) is FinishJob:
            results.finish_job(decision, command)
        elif type(command) is Report:
            results.take_report(decision, command)
        elif type(command) is Operate:
            operate(decision, command)
        elif type(command) is Signal:
            delivered = take_signal(decision, command)
        elif type(command) is Tick:
            results.tick(decision)
        elif type(command) is SourceSignal:
            delivered = take_from_source(decision, command)
        elif type(command) is Archive:
            _archive(decision, command)
        elif type(command) is Recover:
            results.recover(decision, command.jobs)
        elif type(command) is ChangeTrial:
            interruptions.change_trial(decision, command)
        elif type(command) is ExpectStop:
            interruptions.expect_stop(decision)
        elif type(command) is AdvanceTurn:
            advance_turn(decision, command)
        elif type(command) is NoteFork and command.fork not in decision.family.ledger.relatives:
            decision.record(Forked(0, command.fork))
        settle(decision)
    finally:
        secrets.author = None
    return delivered


def _archive(decision: Decision, command: Archive) -> None:
    root = decision.family.root
    if not command.caller.is_admin:
        raise Forbidden("Only an admin can archive an instance.")
    if command.instance_id != root.id:
        raise Conflict("A child is archived with its root instance.")
    if root.ended_at_ms is None or root.status == "archived":
        raise Conflict(f"Only a finished instance can be archived, once. This one is {root.status}.")
    decision.record(Operated(0, {"operation": "ARCHIVE", **command.caller.credit, "at": decision.now_ms}))
    decision.record(StatusChanged(0, "archived", None))
    decision.announce(root, FlowArchived(status="archived"))
