"""What a large family keeps between commands must equal what a fresh look at its state gives."""

import sys
from random import Random

import pytest

from tests.core.test_decide import started
from tests.support import child, event, flow, human
from trioflow.core.commands import Operate, Operation, Signal, Tick
from trioflow.core.decide import decide
from trioflow.core.queries import views
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.log import encode_facts, encode_snapshot, replay
from trioflow.errors import Refused
from trioflow.runtime.actor import journal

ANN = Caller("ann")
OPERATIONS = ["SEND", "WITHDRAW", "RETURN", "DELEGATE_H2H", "PAUSE"]
PIN = {"pin": {"type": "password"}}
ASK = human(assignees=["ann"], operations=OPERATIONS, prompt="Is it hunter2-hunter2?") | {"timeout": "20s"}
LEAF = flow(
    "start > first, wait; first > second; second, wait > end",
    {"first": ASK, "second": human(fields=PIN), "wait": event("WAIT", event="go")},
    id="child",
)


def each(flow_id, count):
    return {
        "type": "SUBPROCESS",
        "subMode": "EACH",
        "config": {"flow": flow_id, "items": list(range(count)), "concurrency": count},
    }


def family_of(count, *flows):
    decision = started(flow("start > each > end", {"each": each(flows[0].name, count)}), *flows)
    while decision.family.postponed:
        decide(decision, Tick(), 1000)
    return decision


def operate(instance_id, name, **arguments):
    return Operate(ADMIN, instance_id, Operation(operation=name, **arguments))


def commands_for(decision):
    commands = [Tick()]
    for instance in decision.family.instances.values():
        commands += [operate(instance.id, "RESUME" if instance.paused_by else "PAUSE")]
        commands += [Signal(ADMIN, instance.id, "go", None)] * bool(instance.waits.subscribed)
    for task in decision.family.tasks.values():
        data = {"pin": "hunter2-hunter2"} if task.config.get("fields") else None
        commands += [operate("root", "SEND", confirm_id=task.confirm_id, data=data)] * 3
        commands += [operate("root", "DELEGATE_H2H", confirm_id=task.confirm_id, to="bob")]
        commands += [operate("root", "RESUME", confirm_id=task.confirm_id)] * bool(task.trip)
    for sent in views.view_instance(decision, decision.family.root, ADMIN).recallable:
        commands.append(operate("root", "WITHDRAW", confirm_id=sent.confirm_id, recall=True))
    return commands


@pytest.mark.parametrize("seed", range(6))
def test_kept_views_timers_and_signal_names_agree_with_the_state(seed, monkeypatch):
    monkeypatch.setattr(views, "LARGE_FAMILY", 0)
    monkeypatch.setattr(journal, "MANY_TIMERS", 0)
    dice, log = Random(seed), journal.Journal()
    decision = family_of(2, flow("start > each > end", {"each": each("child", 2)}, id="middle"), LEAF)
    family, names = decision.family, []
    watched = [each for each in family.instances.values() if each.id.count(".") < 2]
    for second in range(1, 60):
        try:
            decide(decision, dice.choice(commands_for(decision)), second * 1000)
        except Refused:
            continue
        if dice.random() < 0.7:
            changes = log.next_write(decision, {}).indexes
            names = names if changes is None or changes.subscriptions is None else changes.subscriptions
            assert log.row.wake_at_ms == family.wake_at_ms()
            assert set(names) == {each.event for each in family.subscriptions.values()}
        fresh = decision.with_state(replay(encode_snapshot(family)), decision.seq)
        for instance in watched:
            for caller in (ADMIN, ANN) if instance.key in family.instances and dice.random() < 0.7 else ():
                view = views.view_instance(decision, instance, caller)
                assert view == views.view_instance(fresh, fresh.instance(instance.key), caller)
                assert [task.confirm_id for task in view.tasks] == [
                    key
                    for key, task in family.tasks.items()
                    if family.instances[task.instance].within(instance.id)
                ]
    assert decision.listings


def calls_of_an_answer(count, leaf, name):
    decision, log, calls = family_of(count, leaf), journal.Journal(), []
    for confirm_id in list(decision.family.tasks)[:3]:
        calls.clear()
        sys.setprofile(lambda *_: calls.append(None))
        try:
            target = "end" if name == "INTERVENE_EXCEPTION" else None
            decide(decision, operate("root", name, confirm_id=confirm_id, target=target), 2000)
            view = views.view_instance(decision, decision.family.root, ADMIN)
            log.next_write(decision, {})
        finally:
            sys.setprofile(None)
    assert (len(view.children), len(view.tasks)) == (count, count - 3)
    return len(calls)


@pytest.mark.parametrize("name", ["SEND", "INTERVENE_EXCEPTION"])
def test_an_answer_does_no_more_work_among_ten_times_the_children(name):
    route = "start > first > end" if name == "SEND" else "start > first; first > end if 1 > 2"
    first = ASK if name == "SEND" else {"type": "TASK", "subMode": "PASS"}
    leaf = flow(route, {"first": first}, id="child")
    assert calls_of_an_answer(400, leaf, name) <= 1.1 * calls_of_an_answer(40, leaf, name)


def test_a_recall_does_no_more_work_among_ten_times_the_children():
    def calls_of_a_recall(count):
        decision, calls = family_of(count, LEAF), []
        *_, confirm_id = decision.family.tasks
        decide(decision, operate("root", "SEND", confirm_id=confirm_id), 2000)
        sys.setprofile(lambda *_: calls.append(None))
        try:
            decide(decision, operate("root", "WITHDRAW", confirm_id=confirm_id, recall=True), 2000)
        finally:
            sys.setprofile(None)
        assert {
            decision.instance(task.instance).runs[task.run].activity
            for task in decision.family.tasks.values()
        } == {"first"}
        return len(calls)

    assert calls_of_a_recall(400) <= 1.1 * calls_of_a_recall(40)


def test_many_signal_names_are_all_indexed_without_being_written_again_at_each_signal():
    waits = {name: event("WAIT", event=name + "-{{ number }}") for name in ("first", "second")}
    leaf = flow("start > first > second > end", waits, id="child", variables={"number": {"type": "number"}})
    children = each("child", 200)
    children["config"]["input"] = {"number": "{{ item }}"}
    decision, log = started(flow("start > each > end", {"each": children}), leaf), journal.Journal()
    while decision.family.postponed:
        decide(decision, Tick(), 1000)
    indexed, written = set(), 0
    while True:
        changes = log.next_write(decision, {}).indexes
        indexed = indexed if changes.subscriptions is None else set(changes.subscriptions)
        indexed.update(changes.more_subscriptions)
        written += len(changes.subscriptions or ()) + len(changes.more_subscriptions)
        awaited = [each.event for each in decision.family.subscriptions.values()]
        assert indexed >= set(awaited) and len(indexed) <= 2 * len(awaited) + 1
        if not awaited:
            break
        decide(decision, Signal(ADMIN, "root", awaited[0], None), 2000)
    assert not indexed and written < 1500


def test_a_rehearsed_answer_that_emits_to_a_sibling_is_delivered_once():
    teller = flow(
        "start > first; first > end if 1 > 2",
        {"first": event("EMIT", event="go", payload="{{ 1 / divisor }}")},
        id="teller",
        variables={"divisor": {"type": "number", "default": 0}},
    )
    waiter = flow("start > wait > end", {"wait": event("WAIT", event="go")}, id="child")
    main = flow("start > one, other > end", {"one": child(flow="teller"), "other": child()})
    decision = started(main, teller, waiter)
    (confirm_id,) = decision.family.tasks
    answer = operate("root", "INTERVENE_EXCEPTION", confirm_id=confirm_id, variables={"divisor": 1})
    decide(decision, answer, 2000)
    assert [(row.flow_id, row.status) for row in decision.family.ended.values()] == [("child", "completed")]
    assert replay(None, [encode_facts(decision.facts)]) == decision.family
