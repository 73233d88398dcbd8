import pytest

from tests.sim.support import FLOWS, report_of, saved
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
