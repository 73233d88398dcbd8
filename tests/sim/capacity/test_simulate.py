"""`trioflow simulate` against queues whose answers are known."""

from math import factorial

import pytest

from tests.sim.support import EXAMPLES, command, report_of, saved

REVIEW = """
id: queue
activities:
  - {id: start, type: START}
  - {id: review, type: HUMAN, config: {prompt: Right, assignees: ["role:clerk"]}}
  - {id: end, type: END}
routes: [{from: start, to: review}, {from: review, to: end}]
"""
AGENT = REVIEW.replace("HUMAN", "LLM_AGENT").replace(', assignees: ["role:clerk"]', "")


def arguments(folder, scenario, flow=REVIEW):
    return "simulate", saved(folder, "queue.yaml", flow), "--scenario", saved(folder, "s.yaml", scenario)


def erlang_c_wait(arrivals_per_second, service_seconds, servers):
    load = arrivals_per_second * service_seconds
    queued = load**servers / factorial(servers) * servers / (servers - load)
    chance = queued / (sum(load**busy / factorial(busy) for busy in range(servers)) + queued)
    return chance * service_seconds / (servers - load)


def test_the_mean_wait_agrees_with_erlang_c(tmp_path, capsys):
    scenario = """
arrivals: {rate: 6, per: 1h, count: 12288, warmUp: 0.01}
activities: {review: {latency: {exponential: 10m}}}
pools: {"role:clerk": 2}
"""
    report = report_of(capsys, *arguments(tmp_path, scenario))
    clerks, wait = report["pools"]["role:clerk"], erlang_c_wait(6 / 3600, 600, 2)
    assert wait == pytest.approx(200)
    assert clerks["waitSeconds"]["mean"] == pytest.approx(wait, rel=0.05)
    assert clerks["meanQueue"] == pytest.approx(wait * 6 / 3600, rel=0.05)
    assert clerks["utilisation"] == pytest.approx(0.5, rel=0.02)
    assert report["completionSeconds"]["mean"] == pytest.approx(wait + 600, rel=0.02)
    assert report["throughputPerHour"] == pytest.approx(6, rel=0.02)


def test_model_concurrency_makes_the_queue_that_arithmetic_predicts(tmp_path, capsys):
    scenario = """
arrivals: {rate: 1, per: 1s, count: 50, pattern: even, warmUp: 0}
model: {latency: 3s, concurrency: 1}
"""
    report = report_of(capsys, *arguments(tmp_path, scenario, AGENT))
    model = report["pools"]["model"]
    assert (model["waitSeconds"]["mean"], model["waitSeconds"]["max"]) == (49, 98)
    assert (report["completionSeconds"]["p50"], report["simulatedSeconds"]) == (51, 151)


def test_a_log_normal_latency_has_its_median_and_p95(tmp_path, capsys):
    scenario = "arrivals: {rate: 1, count: 500, warmUp: 0}\npeople: {latency: {median: 1m, p95: 10m}}"
    times = report_of(capsys, *arguments(tmp_path, scenario))["completionSeconds"]
    assert (times["p50"], times["p95"]) == pytest.approx((60, 600), rel=0.2)


def test_a_task_that_times_out_leaves_the_queue(tmp_path, capsys):
    flow = REVIEW.replace("HUMAN,", "HUMAN, timeout: 1h,").replace(
        "routes: [", "routes: [{from: review, to: end, onError: true}, "
    )
    scenario = "arrivals: {rate: 60, count: 200, pattern: even}\npeople: {latency: 50m}\npools: {review: 1}"
    report = report_of(capsys, *arguments(tmp_path, scenario, flow))
    assert report["completionSeconds"]["max"] == 3600
    assert report["pools"]["review"]["maxQueue"] <= 60


def test_a_sweep_shows_how_many_people_are_needed(tmp_path, capsys):
    scenario = (
        'arrivals: {rate: 10, count: 100, pattern: even}\npeople: {latency: 11m}\npools: {"role:clerk": 9}'
    )
    page = tmp_path / "report.html"
    options = ("--sweep", "pools.role:clerk=1,2", "--report", page)
    status, out, _ = command(capsys, *arguments(tmp_path, scenario), *options)
    assert status == 0
    assert "With pools.role:clerk=1, role:clerk cannot keep up" in out
    assert "pools.role:clerk=2, " not in out
    assert "Queue for role:clerk" in page.read_text(encoding="utf-8")


def test_the_batch_gates_scenario_runs(capsys):
    gate = EXAMPLES / "batch_gate"
    options = ("--scenario", gate / "scenarios/capacity.yaml", "--sweep", "arrivals.count=10")
    [run] = report_of(capsys, "simulate", gate / "batch_gate.yaml", *options)["runs"]
    assert (run["value"], run["outcomes"], run["withoutLatency"]) == (10, {"completed": 9}, [])


@pytest.mark.parametrize(
    ("scenario", "options", "complaint"),
    [
        ("pools: {review: 1}", [], "needs `arrivals`"),
        ("arrivals: {rate: 1, per: 0s}", [], "longer than zero"),
        ("arrivals: {rate: 1}", ["--sweep", "arrivals.rat=1,2"], "did you mean 'rate'?"),
        ("arrivals: {rate: 1}", ["--sweep", "pools.review=0"], "this must be >= 1"),
        ("arrivals: {rate: 1}", ["--sweep", "pools.review"], "--sweep takes"),
    ],
)
def test_a_mistake_is_refused(tmp_path, capsys, scenario, options, complaint):
    status, _, err = command(capsys, *arguments(tmp_path, scenario), *options)
    assert status == 2
    assert complaint in err
