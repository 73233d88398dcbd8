"""`trioflow chaos` as a user runs it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from typing import get_args

import pytest

from tests.sim.random_flows import random_plan
from tests.sim.support import EXAMPLES, EXPENSE, FLOWS, command, report_of, saved
from trioflow.core.commands import OperationName
from trioflow.events.contract import ReasonCode
from trioflow.sim.chaos.campaign import run_seeds
from trioflow.sim.scenario.fault_kinds import POINT_OF, POINTS
from trioflow.testing import check_chaos

ANSWERS = {f"{name} (escalation)" for name in ("INTERVENE_EXCEPTION", "RESUME", "TERMINATE", "SEND")}


@pytest.mark.parametrize("example", sorted(path.name for path in EXAMPLES.iterdir() if path.is_dir()))
def test_an_example_survives_with_no_scenario(example):
    report = check_chaos(EXAMPLES / example / f"{example}.yaml", seeds=100 if example == "expense" else 50)
    assert report["coverage"]["activitiesNeverReached"] == []


def test_hard_flows_meet_every_guard_operation_and_fault(tmp_path, capsys):
    """Their real skills raise, so nothing could complete if those were called."""
    seen = {key: Counter() for key in ("escalations", "operations", "faults")}
    rare = dict.fromkeys(POINTS["request"], 0.12) | {"terminate": 0.003}
    for name, seeds, rates in (
        ("joins", 15, {}),
        ("echo", 3, {}),
        ("reviews", 45, rare),
        ("repaid", 10, {"going_back": 0.5}),
        (
            "family",
            20,
            dict.fromkeys([*POINTS["model"], *POINTS["signal"], "early_signal", "signal_lost"], 0.1),
        ),
    ):
        scenario = saved(tmp_path, "rates.json", json.dumps({"faults": rates}))
        options = ("--scenario", scenario, "--seeds", seeds, "--workers", 1)
        report = report_of(capsys, "chaos", FLOWS / f"{name}.yaml", *options)
        assert report["failures"] == []
        assert report["outcomes"]["completed"] > seeds
        for key, counts in seen.items():
            counts.update(report[key])
    assert set(seen["escalations"]) == set(get_args(ReasonCode))
    assert set(seen["operations"]) == set(get_args(OperationName)) - {"INTERVENE_EXCEPTION"} | ANSWERS
    assert set(seen["faults"]) == set(POINT_OF)


def test_random_flows_survive():
    for number in range(100):
        assert run_seeds(random_plan(number), range(100 * number, 100 * number + 4)).failures == []


def test_one_seed_gives_one_trace_in_any_process(capsys):
    arguments = ["chaos", str(FLOWS / "family.yaml"), "--seed", "3", "--seeds", "8", "--json", "--workers"]
    here = report_of(capsys, *arguments[:-2], "--workers", 1)
    for hash_seed, workers in ("1", "1"), ("2", "2"):
        done = subprocess.run(
            [sys.executable, "-m", "trioflow", *arguments, workers],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        )
        assert json.loads(done.stdout) == here
    assert report_of(capsys, "chaos", FLOWS / "family.yaml", "--seed", 4)["traceHash"] != here["traceHash"]


def test_the_batch_gate_passes_until_its_payment_ignores_the_key(tmp_path, capsys):
    gate = shutil.copytree(EXAMPLES / "batch_gate", tmp_path / "gate")
    arguments = (
        "chaos",
        gate / "batch_gate.yaml",
        "--scenario",
        gate / "scenarios/chaos.yaml",
        "--workers",
        1,
    )
    sound = report_of(capsys, *arguments, "--seeds", 4)
    assert sound["failures"] == []
    assert sound["coverage"]["activities"]["invoice_gate.expired"] > 0

    saved(gate, "skills.py", (gate / "skills.py").read_text().replace("key=ctx.idempotency_key, ", ""))
    failure = report_of(capsys, *arguments, "--seeds", 4)["failures"][0]
    assert (failure["invariant"], len(failure["fewestFaults"])) == ("no_double_effect", 1)
    replays = [report_of(capsys, *shlex.split(failure["replayFewest"])[1:]) for _ in range(2)]
    assert replays[0] == replays[1]
    assert replays[0]["failures"][0]["timeline"] == failure["timeline"]


def test_a_failure_is_shrunk_and_its_command_replays_it(tmp_path, capsys):
    stand_in = """
import trioflow
from trioflow.testing import record_effect

@trioflow.skill
def pay(ctx, amount, currency):
    ctx.progress(50)
    print("paying")
    record_effect("payment", amount=amount)
"""
    saved(tmp_path, "stand_ins.py", stand_in)
    arguments = ("chaos", EXPENSE, "--scenario", saved(tmp_path, "a b.yaml", "standIns: stand_ins.py"))
    first = report_of(capsys, *arguments, "--seeds", 60, "--workers", 1)["failures"][0]
    assert len(first["fewestFaults"]) == 1 < len(first["faults"])
    assert sum("effect payment" in line for line in first["timeline"]) == 2
    status, out, _ = command(capsys, *shlex.split(first["replay"])[1:])
    assert status == 1
    assert f"Seed {first['seed']} broke no_double_effect: The effect 'payment' of pay is made twice" in out
    assert first["replayFewest"] in out
    assert report_of(capsys, *arguments, "--seed", first["seed"], "--faults", "none")["failures"] == []


def test_the_report_names_what_was_never_reached_and_keeps_text_as_text(tmp_path, capsys):
    flow = """
id: gate
name: "<script>alert(1)</script> [/bold]"
variables: {size: {type: number}}
activities: [{id: start, type: START}, {id: never, name: "<b>x", type: END}, {id: end, type: END}]
routes: [{from: start, to: never, when: size > 5 and size < 5}, {from: start, to: end, when: size < 5}]
"""
    page = tmp_path / "report.html"
    status, out, _ = command(
        capsys, "chaos", saved(tmp_path, "gate.yaml", flow), "--seeds", 5, "--report", page
    )
    assert status == 1
    assert "Never reached: never" in out
    assert "Never taken: start -> never" in out
    assert "no_route_matched" in out
    markup = page.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in markup
    assert "never reached" in markup
    assert not any(tag in markup for tag in ("<script>alert", "<b>x", "src=", "href="))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--seeds", "0"], "--seeds and --workers must be 1 or more"),
        (["--faults", "skil_fails@1.pay#1"], "did you mean 'skill_fails'"),
        (["--faults", "crash"], "is not a fault's name"),
        (["--scenario", "missing.yaml"], "missing.yaml: No such file"),
        (["--report", "missing/report.html"], "a folder that exists"),
    ],
)
def test_bad_options_are_refused(capsys, arguments, complaint):
    status, _, err = command(capsys, "chaos", EXPENSE, *arguments)
    assert status == 2
    assert complaint in err
