import pytest

from tests.sim.support import FLOWS, command, report_of, saved
from trioflow.core.work import signals
from trioflow.testing import check_chaos

FLOW = FLOWS / "signalling.yaml"


def test_chaos_finds_nothing_wrong_with_emits_sources_and_timers():
    check_chaos(FLOW, seeds=20)


def test_chaos_notices_a_source_whose_keys_are_not_dropped(monkeypatch):
    names = iter(range(10**9))
    monkeypatch.setattr(signals, "listener_name", lambda ctx: str(next(names)))
    with pytest.raises(AssertionError, match="twice under one key"):
        check_chaos(FLOW, seeds=100)


def test_simulate_runs_them_to_the_end(capsys, tmp_path):
    scenario = saved(tmp_path, "scenario.yaml", "arrivals: {rate: 10, count: 10}\n")
    report = report_of(capsys, "simulate", FLOW, "--scenario", scenario)
    assert (report["passed"], report["outcomes"], report["escalations"]) == (True, {"completed": 9}, {})


SCHEDULED = """
id: nightly
variables:
  region: {type: string, required: true}
schedule: {cron: "0 * * * *", timezone: Asia/Tokyo, variables: {region: far north}, overlap: OVERLAP}
activities:
  - {id: start, type: START}
  - {id: work, type: AGENT_EVENT, subMode: TIMER, config: {duration: 90m}}
  - {id: end, type: END, config: {output: "{{ region }}"}}
routes:
  - {from: start, to: work}
  - {from: work, to: end}
"""


@pytest.mark.parametrize(
    ("overlap", "rate", "per_hour"),
    [("ALLOW", "", 1), ("SKIP", "", 0.5), ("SKIP", "rate: 4, pattern: even", 4)],
)
def test_simulate_follows_a_schedule(capsys, tmp_path, overlap, rate, per_hour):
    flow = saved(tmp_path, "nightly.yaml", SCHEDULED.replace("OVERLAP", overlap))
    text = f"arrivals: {{count: 40, warmUp: 0.5, {rate}}}\nexpect: [result == 'far north']\n"
    report = report_of(capsys, "simulate", flow, "--scenario", saved(tmp_path, "scenario.txt", text))
    assert report["passed"]
    assert report["throughputPerHour"] == pytest.approx(per_hour, rel=0.1)


@pytest.mark.parametrize("arrivals", ["{count: 5}", "{byWeekday: {Mon: 1}}"])
def test_arrivals_need_a_rate_or_a_schedule(capsys, tmp_path, arrivals):
    scenario = saved(tmp_path, "scenario.yaml", f"arrivals: {arrivals}\n")
    status, _, error = command(capsys, "simulate", FLOW, "--scenario", scenario)
    assert status == 2
    assert "`rate`" in error


def test_chaos_starts_a_flow_as_its_schedule_does_and_as_people_might(tmp_path):
    flow = saved(tmp_path, "nightly.yaml", SCHEDULED.replace("OVERLAP", "SKIP"))
    for expected in ("result != 'far north'", "result == 'far north'"):
        with pytest.raises(AssertionError, match="far north"):
            check_chaos(flow, {"expect": [expected], "maxFaults": 0}, seeds=5)


def test_a_simulated_schedule_keeps_its_timezone(capsys, tmp_path):
    text = (
        SCHEDULED.replace("OVERLAP", "SKIP").replace("0 * *", "0 9 *").replace("{{ region }}", "{{ cTime }}")
    )
    scenario = saved(tmp_path, "scenario.txt", "arrivals: {count: 3}\nexpect: [\"'09:00:00' in result\"]\n")
    assert report_of(capsys, "simulate", saved(tmp_path, "nightly.yaml", text), "--scenario", scenario)[
        "passed"
    ]


def test_simulate_invents_a_duration_for_one_that_is_declared_as_text(capsys, tmp_path):
    lines = SCHEDULED.replace("90m", '"{{ region }}"').splitlines()
    flow = saved(tmp_path, "nightly.yaml", "\n".join(each for each in lines if "schedule" not in each))
    scenario = saved(tmp_path, "scenario.txt", "arrivals: {rate: 1, count: 10}\n")
    report = report_of(capsys, "simulate", flow, "--scenario", scenario)
    assert (report["outcomes"], report["escalations"]) == ({"completed": 9}, {})
