"""`--fault`, on the server and the model that the command starts."""

import json

from tests.load.support import figures


def test_a_frozen_server_misses_its_gate_although_few_runs_met_the_freeze():
    load = ["--profile", "signals", "--users", 2, "--fault", "freeze@1s:3s", "--max", "run.p95=1500ms"]
    found = figures(*load, duration="7s", status=1)
    assert [each["threshold"] for each in found["thresholds"] if not each["met"]] == [
        "run.p95 at most 1,500 ms"
    ]
    assert found["missedStarts"] >= 4
    [fault] = found["faults"]
    assert fault["kind"] == "freeze"
    assert fault["seconds"] >= 3
    assert found["recoverySeconds"] == fault["recoverySeconds"] >= 0


def test_nothing_is_lost_to_a_cut_a_slow_disk_and_a_kill():
    faults = ["--fault", "slow_disk@0s:1500ms", "--fault", "cut@2s", "--fault", "kill@3s"]
    load = ["--profile", "approvals", "--think", "700ms", "--rate", 2, "--arrivals", "even"]
    found = figures(*load, *faults, duration="4s", status=0)
    assert [each["kind"] for each in found["faults"]] == ["slow_disk", "cut", "kill"]
    assert found["completed"] == found["instances"] == 8
    assert found["cuts"] >= 2
    assert found["timings"]["firstEvent"]["max"] >= 250


def test_the_model_fails_and_is_slow_on_request(tmp_path):
    (tmp_path / "ask.yaml").write_text("""
id: ask
activities:
  - {id: start, type: START}
  - {id: reply, type: LLM_AGENT, retry: {attempts: 1}, config: {prompt: Hello}}
  - {id: end, type: END}
routes: [{from: start, to: reply}, {from: reply, to: end}]
""")
    faults = ["--fault", "model_errors@0s:2500ms", "--fault", "slow_model@0s:1m"]
    found = figures(
        tmp_path / "ask.yaml", "--rate", 2, "--arrivals", "even", *faults, duration="4s", status=1
    )
    assert found["failures"] > 0 < found["completed"]
    assert found["timings"]["firstToken"]["p50"] >= 2000
    # Faults are listed as they struck, and these two strike at once.
    [slow] = [each for each in found["faults"] if each["kind"] == "slow_model"]
    assert slow["recoverySeconds"] is found["recoverySeconds"] is None


def test_a_fault_that_meets_nothing_fails_and_a_baseline_with_other_pauses_is_another_load(tmp_path):
    load = ["--profile", "signals", "--rate", 2, "--arrivals", "even", "--fault", "model_errors@0s:500ms"]
    found = figures(*load, "--think", "10ms", duration="1s", status=1)
    assert [each["threshold"] for each in found["thresholds"] if not each["met"]] == [
        "at least 1 call or write that meets the fault model_errors"
    ]
    (tmp_path / "before.json").write_text(json.dumps(found))
    later = figures(*load, "--baseline", tmp_path / "before.json", duration="1s", status=1)
    assert any("another load" in each and '"thinkSeconds":0.01' in each for each in later["warnings"])
