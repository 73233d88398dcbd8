"""The core's one door. A command becomes facts and events on the case, or is refused with none."""

from trioflow.core import interruptions, results
from trioflow.core.authors import author_of
from trioflow.core.case import Case, Provided, Surroundings
from trioflow.core.commands import (
    Archive,
    ChangeTrial,
    Command,
    ExpectStop,
    FinishJob,
    Operate,
    Recover,
    Report,
    Signal,
    Start,
    Tick,
)
from trioflow.core.facts.instances import Operated, StatusChanged
from trioflow.core.founding import found
from trioflow.core.operations import operate
from trioflow.core.settling import settle
from trioflow.core.signals import take_signal
from trioflow.core.views import SignalView
from trioflow.definition.graph import Program
from trioflow.errors import Conflict, Forbidden
from trioflow.events.contract import FlowArchived

_CLOCK_SKEW_MS = 1_000
"""A case's time waits for a clock that is no more than this behind it, and follows one that was set back."""


def open_case(
    program: Program, start: Start, surroundings: Surroundings, provided: Provided, now_ms: int
) -> Case:
    case = found(program, start, surroundings, provided, now_ms)
    settle(case)
    case.keeper.author = None
    return case


def decide(case: Case, command: Command, now_ms: int) -> SignalView | None:
    """For a signal, this returns what became of it."""
    keeper = case.keeper
    keeper.author = author_of(case, command) if keeper.guarding else None
    try:
        return _decide(case, command, now_ms)
    finally:
        keeper.author = None


def _decide(case: Case, command: Command, now_ms: int) -> SignalView | None:
    if not case.now_ms - _CLOCK_SKEW_MS <= now_ms <= case.now_ms:
        case.now_ms = now_ms
    delivered = None
    if type(command) is FinishJob:
        results.finish_job(case, command)
    elif type(command) is Report:
        results.take_report(case, command)
    elif type(command) is Operate:
        operate(case, command)
    elif type(command) is Signal:
        delivered = take_signal(case, command)
    elif type(command) is Tick:
        results.tick(case)
    elif type(command) is Archive:
        _archive(case, command)
    elif type(command) is Recover:
        results.recover(case, command.jobs)
    elif type(command) is ChangeTrial:
        interruptions.change_trial(case, command)
    elif type(command) is ExpectStop:
        interruptions.expect_stop(case)
    settle(case)
    return delivered


def _archive(case: Case, command: Archive) -> None:
    root = case.family.root
    if not command.caller.is_admin:
        raise Forbidden("Only an admin can archive an instance.")
    if command.instance_id != root.id:
        raise Conflict("A child is archived with its root instance.")
    if root.ended_at_ms is None or root.status == "archived":
        raise Conflict(f"Only a finished instance can be archived, once. This one is {root.status}.")
    case.record(Operated(0, {"operation": "ARCHIVE", **command.caller.credit, "at": case.now_ms}))
    case.record(StatusChanged(0, "archived", None))
    case.announce(root, FlowArchived(status="archived"))
