"""The core by itself, with no event loop and no store: commands in, facts out, and the log that they make."""

from random import Random

import pytest

from tests.core.explored_flows import SKILLS
from tests.support import child, event, flow, group, human, work
from trioflow.core.commands import FinishJob, Operate, Operation, Signal, Start, Tick
from trioflow.core.decide import decide, open_decision
from trioflow.core.decision import CoreServices, Provided
from trioflow.core.flow.back import return_targets
from trioflow.core.limits import Limits
from trioflow.core.run_context import RunContext
from trioflow.core.state import ids
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.facts.routing import Finished, Started
from trioflow.core.state.log import FACT_TYPES, encode_facts, encode_snapshot, facts_in, replay
from trioflow.definition.graph import Program
from trioflow.definition.loading import load_flows
from trioflow.errors import Forbidden
from trioflow.variables import Vault

LINE = flow("start > pay > ask > end", {"pay": work(), "ask": human(assignees=["ann"])})
TANGLE = flow(
    "start > a, inner, listen, call; a, inner > join; listen > note > end2; join, call > last > end",
    {
        "a": human(),
        "inner": group("start3 > b, c; b, c > end3", {"b": human(), "c": work()}),
        "listen": event("LISTEN", event="ping"),
        "note": human(),
        "call": child(),
        "last": human(),
    },
)
CHILD = flow("start > inside > end", {"inside": human()}, id="child")


def started(*flows):
    program = Program("main", {key: each.definition for key, each in load_flows(flows, SKILLS).items()})
    vault = Vault([bytes(32)], public_url="http://localhost", now_ms=int, random_bytes=Random(0).randbytes)
    start = Start(ADMIN, "root", "main", program.version, {})
    return open_decision(program, start, CoreServices(vault, {}, Limits()), Provided(), 1000)


def walk(seed):
    """The tangle after each of some commands that are picked at random, with its log so far."""
    dice, decision, log = Random(seed), started(TANGLE, CHILD), []
    family = decision.family
    for now_ms in range(1000, 1025):
        log.append(encode_facts(decision.drain()[0]))
        yield decision, log
        if family.root.ended_at_ms is not None:
            return
        commands = [FinishJob(job, 1) for job in family.jobs] + [Signal(ADMIN, "root", "ping", now_ms)]
        for task in family.tasks.values():
            commands.append(Operate(ADMIN, "root", Operation(operation="SEND", confirm_id=task.confirm_id)))
            for target in return_targets(RunContext.at(decision, task.instance, task.run)):
                back = Operation(operation="RETURN", confirm_id=task.confirm_id, target=target)
                commands.append(Operate(ADMIN, "root", back))
        decide(decision, dice.choice(commands), now_ms)


def test_a_jobs_result_opens_the_next_task_and_counts_once():
    decision = started(LINE)
    (job,) = decision.family.jobs.values()
    decide(decision, FinishJob(job.id, {"paid": 5}), 2000)
    root = decision.family.root
    assert (root.status, root.paused_reason, decision.family.jobs) == ("paused", "HUMAN", {})
    decision.drain()
    decide(decision, FinishJob(job.id, {"paid": 6}), 3000)
    assert decision.drain() == ([], [], [])
    assert [run.output for run in root.runs_of("pay")] == [{"paid": 5}]


def test_a_refused_command_changes_nothing():
    decision = started(LINE)
    decide(decision, FinishJob(*decision.family.jobs, None), 2000)
    decision.drain()
    before = encode_snapshot(decision.family)
    send = Operation(operation="SEND", confirm_id=next(iter(decision.family.tasks)))
    with pytest.raises(Forbidden):
        decide(decision, Operate(Caller("bob"), "root", send), 3000)
    assert (decision.drain(), encode_snapshot(decision.family)) == (([], [], []), before)


def test_time_comes_only_with_a_command():
    decision = started(flow("start > wait > end", {"wait": event("TIMER", duration="5s")}))
    assert decision.family.wake_at_ms() == 6000
    decide(decision, Tick(), 5999)
    assert decision.family.root.status == "running"
    decide(decision, Tick(), 6000)
    assert (decision.family.root.status, decision.family.root.ended_at_ms) == ("completed", 6000)


def test_a_fact_is_stored_as_its_tag_and_its_fields_by_position():
    assert encode_facts([Started(0, 7, "pay", 0, (3,), 1000)]) == b'[["Started",0,7,"pay",0,[3],1000]]'
    assert list(facts_in([b'[["Finished",0,7,"completed",1000]]'])) == [Finished(0, 7, "completed", 1000)]
    assert len({kind.__struct_config__.tag for kind in FACT_TYPES}) == len(set(FACT_TYPES))


@pytest.mark.parametrize("seed", range(8))
def test_the_log_and_a_snapshot_with_its_tail_give_the_live_state(seed):
    snapshot = None
    for decision, log in walk(seed):
        assert replay(None, log) == replay(snapshot, log[-1:]) == decision.family
        snapshot = encode_snapshot(decision.family)


@pytest.mark.parametrize("seed", range(8))
def test_the_indexes_of_slots_agree_with_the_runs(seed):
    for decision, _ in walk(seed):
        for instance in decision.family.instances.values():
            runs = list(instance.runs.values())
            assert set(instance.live) == {run.id for run in runs if run.status == "live"}
            for run in runs:
                assert set(run.followers) == {other.id for other in runs if run.id in other.parents}
                assert run in instance.runs_of(run.activity)
            read = {(source, run.activity) for run in runs for source in run.basis}
            for scope in instance.scopes.values():
                own = [run for run in runs if run.scope == scope.id]
                routes = {(run.id, target) for run in own for target in run.took}
                unread = {(source, target) for target, sources in scope.unread.items() for source in sources}
                assert unread == routes - read
                assert scope.slots == {run.activity: run.id for run in own if run.role != "parked"}
                assert set(scope.live) == {run.id for run in own if run.status == "live"}
                assert set(scope.inner) == {
                    other.id for other in instance.scopes.values() if other.id and other.parent == scope.id
                }


def test_an_id_names_its_ancestors():
    grandchild = ids.child_id(ids.child_id("r", 4), 12)
    assert list(ids.ids_from_root(grandchild)) == ["r", "r.4", "r.4.12"]
    assert (ids.root_id(grandchild), ids.parent_id(grandchild), ids.parent_id("r")) == ("r", "r.4", None)
    assert [ids.instance_key(each) for each in ("r", grandchild, "r.", "r.x", "r.²")] == [0, 12, -1, -1, -1]
    assert ids.is_within(grandchild, "r.4") and not ids.is_within("r.41", "r.4")
