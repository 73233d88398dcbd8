"""Rewriting one family's log from format 1 to format 2.

Each old fact becomes today's facts in the same entry, applied to today's state as they are written. So the
new log replays, and shows at every point what the old one showed.
"""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.flow.slots import is_match
from trioflow.core.kinds.agent_events import listener_name
from trioflow.core.limits import Limits
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts import Fact, conversations, instances, routing, runs, work
from trioflow.core.state.facts.signals import SignalHeard
from trioflow.core.state.log import encode_facts, encode_snapshot
from trioflow.core.state.messages import DEFAULT_MODEL
from trioflow.core.state.signals import Heard, KeptSignal
from trioflow.core.state.usage import Charge
from trioflow.core.work import effects
from trioflow.definition.graph import Program
from trioflow.indexing import FacetTracker, task_row
from trioflow.migrations.format_1 import facts as old
from trioflow.migrations.format_1.calls import Calls
from trioflow.migrations.format_1.handover import hand_over
from trioflow.migrations.format_1.runs import Runs
from trioflow.store.facets import Facets
from trioflow.store.interface import TaskRow
from trioflow.variables import Vault


class Log(NamedTuple):
    entries: dict[int, bytes]
    """The facts of each entry, by its number."""
    receipts: dict[str, bytes]
    has_ended: bool


class Translation(NamedTuple):
    entries: dict[int, bytes]
    receipts: dict[str, bytes]
    """Those that change."""
    snapshot: bytes
    child_viewers: set[str]
    """Those who had tasks only in children. Format 1 listed the root for them too."""
    doubled: list[str]
    """The activities that an unfinished instance has started twice in one pass."""
    facets: Facets
    tasks: list[TaskRow]


def translate(log: Log, program: Callable[[str], Program], keys: Sequence[bytes]) -> Translation:
    if list(log.entries) != list(range(1, len(log.entries) + 1)):
        raise ValueError("An entry is missing.")
    first = old.decode_entry(log.entries[1])[0]
    if not isinstance(first, old.Founded):
        raise ValueError("It does not begin as a log of format 1 does.")
    family = instances.Created(0, first.origin, first.flow_id).family()
    vault = Vault(keys, public_url="", now_ms=int, random_bytes=os.urandom)
    decision = Decision(
        program(first.origin.version), family, CoreServices(vault, {}, Limits()), Provided(), 0
    )
    translator = _Translator(decision, log.has_ended)
    entries, counts = {}, {}
    for number, entry in log.entries.items():
        decision.facts = []
        counts[number] = translator.take_entry(old.decode_entry(entry))
        if number == len(log.entries):
            translator.hand_over()
        entries[number] = encode_facts(decision.facts)
    viewers = {name for names in family.viewers.values() for name in names}
    viewers -= {family.origin.user, *family.viewers.get(family.origin.root, ())}
    return Translation(
        entries,
        _moved(log.receipts, counts),
        encode_snapshot(family),
        viewers,
        _doubled(decision),
        FacetTracker(decision).facets(decision),
        [task_row(family, task) for task in family.tasks.values()],
    )


def _moved(receipts: dict[str, bytes], counts: dict[int, list[int]]) -> dict[str, bytes]:
    """The receipt of an operation says how many of an entry's facts had been recorded at its reply."""
    moved = {}
    for name, body in receipts.items():
        purpose, reply = msgspec.json.decode(body)
        if isinstance(reply, list):
            entry, facts, seq = reply
            moved[name] = msgspec.json.encode([purpose, [entry, counts[entry][facts], seq]])
    return moved


def _doubled(decision: Decision) -> list[str]:
    names = set()
    for instance in decision.family.instances.values():
        for scope in instance.scopes.values() if instance.ended_at_ms is None else ():
            if scope.kind == "arrival":
                node = decision.graph(instance).nodes[instance.runs[scope.id].activity]
                if not node.per_arrival and node.kind != "LISTEN":
                    names.add(node.id)
    return sorted(names)


def _jumps_in(facts: list[Fact]) -> dict[int, str]:
    """The target of each run that jumped. Format 1 finished it with no route, and then added its arrivals."""
    unrouted: set[int] = set()
    jumps: dict[int, str] = {}
    for fact in facts:
        if isinstance(fact, old.Finished) and not fact.sent_to and fact.status in ("completed", "skipped"):
            unrouted.add(fact.run)
        elif isinstance(fact, old.Arrived):
            for arrival in fact.arrivals:
                if arrival.source in unrouted and not arrival.direct:
                    jumps.setdefault(arrival.source, arrival.to)
    return jumps


class _Translator:
    def __init__(self, decision: Decision, has_ended: bool) -> None:
        self._decision = decision
        self._calls = Calls(decision, has_ended=has_ended)
        self._runs = {0: Runs(decision, decision.family.root)}
        self._signal: dict[str, str] = {}
        """What history noted of the signal that was last taken."""

    def take_entry(self, facts: list[Fact]) -> list[int]:
        """Returns how many new facts there were before each old one, and at the end."""
        decision, counts = self._decision, [0]
        # An entry's secrets come last in it, but were known when its keys were derived.
        for fact in facts:
            if isinstance(fact, instances.SecretsKept):
                decision.secrets.read_notes(fact.secrets)
        jumps = _jumps_in(facts)
        for fact in facts:
            if not self._take_routing(fact, jumps):
                self._take_work(fact)
            counts.append(len(decision.facts))
        return counts

    def _take_routing(self, fact: Fact, jumps: dict[int, str]) -> bool:
        decision, slots = self._decision, self._runs[fact.instance]
        slots.tokens.apply(fact)
        match fact:
            case old.Founded():
                decision.record(instances.Created(0, fact.origin, fact.flow_id))
            case old.Started():
                slots.start(fact)
            case old.Finished():
                slots.finish(fact, jumps.get(fact.run))
            case old.Undone():
                slots.undo(fact)
            case old.GroupReopened():
                decision.record(routing.Reopened(fact.instance, fact.run))
            case routing.MovedBack():
                slots.move_back(fact)
            case _:
                return isinstance(fact, old.Arrived | old.ArrivalsDropped | old.Overtook | old.SlotCleared)
        return True

    def _take_work(self, fact: Fact) -> None:
        decision, calls, key = self._decision, self._calls, fact.instance
        match fact:
            case work.JobAdded():
                fact.job = calls.about_to_be_made(fact.job)
            case work.TimerSet(timer=timer) if timer.job is not None:
                fact.timer = replace(timer, job=calls.in_timer(timer.job))
            case work.TaskOpened(task=task) if task.trip is not None and task.trip.job is not None:
                fact.task = replace(task, trip=replace(task.trip, job=calls.in_escalation(task.trip.job)))
            case instances.ChildCreated(parent=parent):
                step = RunContext.at(decision, key, parent.run)
                fact.place = effects.child_place(step, fact.flow_id)
                if step.node.kind == "EACH" and step.run.batch is not None:
                    fact.item = step.run.batch.labels[int(parent.part)]
            case conversations.CallAnswered():
                conversation = decision.family.instances[key].runs[fact.run].conversation
                assert conversation is not None
                if not fact.content.removeprefix(conversation.calls[fact.index].remark).startswith("Error: "):
                    calls.take_result(key, fact.run, f"call{conversation.rounds}.{fact.index}", fact.content)
        decision.record(fact)
        match fact:
            case instances.ChildCreated():
                self._runs[fact.key] = Runs(decision, decision.family.instances[fact.key])
            case instances.ChildReleased():
                del self._runs[fact.key]
            case work.BatchPlanned():
                effects.match_items(RunContext.at(decision, key, fact.run))
            case runs.Retried():
                effects.retry(RunContext.at(decision, key, fact.run))
            case runs.Noted() if fact.fields.keys() == {"signal", "by"}:
                self._signal = fact.fields
            case conversations.TurnTaken():
                # Format 1 recorded only the turns that succeeded, and knew no prices.
                conversation = decision.family.instances[key].runs[fact.run].conversation
                assert conversation is not None
                model = conversation.model or DEFAULT_MODEL
                decision.record(conversations.ModelCharged(key, model, Charge(fact.usage)))
            case runs.Produced():
                calls.take_result(key, fact.run, "", fact.output)
                self._keep_signal(RunContext.at(decision, key, fact.run))

    def _keep_signal(self, step: RunContext) -> None:
        """A LISTEN now keeps the signal of each match, for rework to give back."""
        instance, run = step.instance, step.run
        if is_match(instance, run) and run.id not in (instance.runs[run.basis[0]].heard or ()):
            listener = step.other(instance.runs[run.basis[0]])
            name, sender = self._signal["signal"], Caller(self._signal["by"])
            heard = Heard(
                listener_name(listener), run.id, KeptSignal(0, instance.id, name, run.output, sender)
            )
            step.decision.record(SignalHeard(*listener.ids, run.id, heard))

    def hand_over(self) -> None:
        self._decision.now_ms = self._decision.family.latest_start_ms()
        for each in self._runs.values():
            if each.instance.ended_at_ms is None:
                hand_over(each)
