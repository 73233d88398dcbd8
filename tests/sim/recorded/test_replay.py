"""`trioflow replay` on instances that really ran, and on those of chaos runs."""

import os

import pytest
import trio

import trioflow
from tests.sim.support import EXAMPLES, FLOWS, command, plan_of, report_of, saved
from tests.store.conftest import database_url, postgres
from trioflow.core.decision import CoreServices
from trioflow.runtime.opening import DEFAULT_PUBLIC_URL
from trioflow.sim.chaos import trial
from trioflow.sim.harness.simulation import Simulation
from trioflow.sim.recorded.steps import compare
from trioflow.sim.recorded.stored import read_log
from trioflow.sim.scenario.plan import Request
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow.variables import Vault

__all__ = ["database_url", "postgres"]

CLAIM = """
id: claim
variables:
  amount: {type: number, required: true}
  limit: {type: number, default: 500}
  pin: {type: password}
activities:
  - {id: start, type: START}
  - {id: score, type: TASK, config: {skill: score, input: {amount: "{{ amount }}", pin: "{{ pin }}"}}}
  - {id: review, type: HUMAN, subMode: CHOICE, timeout: 1d,
     config: {prompt: Pay it, actions: [approve, reject]}}
  - {id: pay, type: TASK, config: {skill: pay, input: {amount: "{{ amount }}"}}}
  - {id: paid, type: END, config: {output: "{{ outputs.pay }}"}}
  - {id: dropped, type: END}
routes:
  - {from: start, to: score}
  - {from: score, to: review, when: output.risk > 0.5 or amount > limit}
  - {from: score, to: pay, otherwise: true}
  - {from: review, to: pay, when: output.action == "approve"}
  - {from: review, to: dropped, otherwise: true}
  - {from: review, to: dropped, onError: true}
  - {from: pay, to: paid}
"""
SKILLS = """
from pathlib import Path

import trioflow


def note(name):
    with Path(__file__).with_name("calls.txt").open("a") as calls:
        print(name, file=calls)


@trioflow.skill
async def score(amount: float, pin: str) -> dict:
    note("score")
    return {"risk": 0.2, "echo": pin}


@trioflow.skill
async def pay(amount: float) -> dict:
    note("pay")
    return {"receipt": "R-17"}
"""
PIN = "correct-horse-battery"


def run_claim(folder, **store):
    saved(folder, "skills.py", SKILLS)

    async def main():
        async with trioflow.open_engine(saved(folder, "claim.yaml", CLAIM), **store) as engine:
            instance = await engine.start("claim", {"amount": 720, "pin": PIN})
            async for event in instance.events():
                if event.event_type == "human_confirm":
                    await trio.sleep(0.02)
                    await instance.operate("SEND", confirm_id=event.confirm_id, action="approve")
            return instance.id

    return trio.run(main)


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claim")
    instance_id = run_claim(folder, data=folder / "data")

    def arguments(old="", new=""):
        assert old in CLAIM
        flow = saved(folder, "changed.yaml", CLAIM.replace(old, new))
        return "replay", instance_id, "--data", folder / "data", "--flow", flow

    yield arguments
    assert (folder / "calls.txt").read_text() == "score\npay\n"


def test_an_unchanged_flow_takes_the_same_steps_and_shows_no_password(replay, capsys):
    status, out, _ = command(capsys, *replay())
    assert status == 0
    assert "review: SEND approve by admin" in out
    assert "with the same values" in out
    assert PIN not in out + str(report_of(capsys, *replay()))


@pytest.mark.parametrize(
    ("old", "new", "recorded", "replayed", "stopped"),
    [
        ("default: 500", "default: 1000", "score -> review", "score -> pay", None),
        ("timeout: 1d", "timeout: 5ms", "review: SEND approve by admin", "review fails: Timeout", None),
        (
            "skill: pay, input: {",
            "skill: score, input: {pin: x, ",
            "pay calls pay",
            "pay calls score",
            "no result for pay",
        ),
        (
            "output.risk > 0.5",
            "output.danger > 0.5",
            "score -> review",
            "score fails: ExpressionError",
            "no answer for score",
        ),
    ],
)
def test_it_shows_where_a_changed_flow_parts(replay, capsys, old, new, recorded, replayed, stopped):
    report = report_of(capsys, *replay(old, new))
    at = report["partsAt"] - 1
    assert (report["recorded"][at]["text"], report["replayed"][at]["text"]) == (recorded, replayed)
    assert report["stopped"] == (stopped and f"The recording has {stopped}.")
    assert report["unfaithfulFrom"] is None
    status, out, _ = command(capsys, *replay(old, new))
    assert status == 1
    assert f"The two part at step {at + 1}." in out


def test_a_call_with_another_input_is_a_difference(replay, capsys):
    report = report_of(
        capsys, *replay('input: {amount: "{{ amount }}"}', 'input: {amount: "{{ amount * 2 }}"}')
    )
    [number] = report["otherValuesAt"]
    assert (report["same"], report["partsAt"]) == (False, None)
    assert report["replayed"][number - 1] == {"text": "pay calls pay", "values": {"amount": 1440}}


def test_a_missing_instance_or_store_is_refused(replay, capsys, tmp_path):
    _, instance_id, _, data, *flow = replay()
    status, _, err = command(capsys, "replay", "nothing", "--data", data, *flow)
    assert (status, err) == (2, "There is no instance 'nothing'.\n")
    status, _, err = command(capsys, "replay", instance_id, "--data", tmp_path / "none", *flow)
    assert status == 2
    assert "no trioflow store" in err
    assert not (tmp_path / "none").exists()


def test_both_commands_read_postgresql(tmp_path, capsys, database_url, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    ids = [run_claim(tmp_path, database=database_url) for _ in range(2)]
    flow, store = tmp_path / "claim.yaml", ("--database", database_url)
    assert report_of(capsys, "replay", ids[0], "--flow", flow, *store)["same"]
    status, out, _ = command(capsys, "scenario", flow, *store)
    assert status == 0
    assert "actions: {approve: 2}" in out


def replays_under_chaos(plan, seeds, monkeypatch, without=()):
    simulations = []

    def kept(*given):
        simulations.append(Simulation(*given))
        return simulations[-1]

    monkeypatch.setattr(trial, "Simulation", kept)
    for seed in seeds:
        faults = trial.run_trial(plan, seed).faults
        simulation = simulations.pop()
        if any(fault.startswith(without) for fault in faults):
            continue
        keys = simulation.world.machine.seams.keys
        vault = Vault(keys, public_url=DEFAULT_PUBLIC_URL, now_ms=lambda: 0, random_bytes=os.urandom)
        services = CoreServices(vault, plan.project.skills, plan.project.settings.limits)
        for root in simulation.traces.by_root:
            log = trio.run(read_log, simulation.store.real, root)
            yield compare(log, plan.program, plan.program, services)


@pytest.mark.parametrize("name", ["reviews", "family", "refund_agent", "contract_review"])
def test_runs_with_crashes_and_every_kind_of_operation_replay_as_they_ran(name, monkeypatch):
    example = EXAMPLES / name / f"{name}.yaml"
    plan = Request(example).plan() if example.exists() else plan_of(name)
    # In these seeds a timer fires in the commit of a recovery, or comes due while its run is held.
    seeds = [*range(4), *[12, 23, 27] * (name == "family")]
    without = ("clock_jumps", "crash_and_lose_skills")
    same = [found.is_same for found in replays_under_chaos(plan, seeds, monkeypatch, without)]
    assert set(same) == {True}


def test_waits_keep_their_lengths_after_a_clock_is_set_back(tmp_path, monkeypatch):
    scenario = saved(tmp_path, "jump.yaml", "{faults: {clock_jumps: 0.2, others: 0}, maxFaults: 1}")
    plan = Request(FLOWS / "family.yaml", scenario).plan()
    assert trial.run_trial(plan, 0).faults[0].startswith("clock_jumps")
    assert [found.is_same for found in replays_under_chaos(plan, range(2), monkeypatch)] == [True] * 6
