"""The arithmetic of a load test, against models of servers on made-up time."""

import heapq
import math
from itertools import pairwise
from random import Random
from statistics import mean, stdev

import msgspec
import pytest

from trioflow_load.cli.rate_search import rates_to_try
from trioflow_load.clients.arrivals import Schedule
from trioflow_load.measuring import histograms
from trioflow_load.measuring.monitor import Monitor
from trioflow_load.measuring.run_log import RunLog
from trioflow_load.measuring.tally import Measures, Tally
from trioflow_load.reports.baseline import compare
from trioflow_load.reports.results import summarise
from trioflow_load.reports.thresholds import MOST_LATENCY_GROWTH
from trioflow_load.servers.faults import Fault


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def test_percentiles_are_of_all_generators_together():
    fast, slow = Tally(0), Tally(0)
    for milliseconds in range(1, 101):
        (fast if milliseconds <= 90 else slow).time("run", milliseconds)
    fast.flush()
    slow.flush()
    fast.merge(msgspec.json.decode(msgspec.json.encode(slow), type=Tally))
    histogram = Measures.sum(fast.seconds.values()).histograms()["run"]
    assert histograms.percentiles_ms(histogram, (0.5, 0.95, 1)) == [50, 95, 100]


def test_no_value_escapes_a_histogram():
    histogram = histograms.empty()
    for milliseconds in [-3, *[1] * 9, 1e12]:
        histograms.record(histogram, milliseconds)
    assert histograms.percentiles_ms(histogram, (0, 0.95)) == [0, 605_000_000]


def closed_loop(users, seconds, serve, stalls=()):
    """`serve` gives the timings of a run that starts at some time. Returns those made and those missed."""
    log, made, dice = RunLog(), [], Random(1)
    ready = [(user / users * serve(0)["run"], math.nan) for user in range(users)]
    while ready[0][0] < seconds:
        at, pause = ready[0]
        made.append(timings := serve(at))
        log.end(log.begin(at, pause), timings["run"], timings)
        pause = dice.uniform(0.1, 0.5)
        heapq.heapreplace(ready, (at + timings["run"] + pause, pause))
    return made, list(log.missed_starts(stalls, seconds))


@pytest.mark.parametrize(("users", "length"), [(1, 0.1), (20, 0.1), (3, 1), (20, 1), (20, 5)])
def test_a_freeze_of_4_seconds_in_18_shows_as_it_would_to_steady_arrivals(users, length):
    def serve(at):
        def after(work):
            return work + (12 - max(at, 8) if at < 12 and at + work > 8 else 0)

        return {"firstToken": after(0.05), "run": after(length)}

    made, missed = closed_loop(users, 18, serve, [(8, 12)])
    steady = [serve(tick / 100) for tick in range(1800)]
    assert percentile([each["firstToken"] for each in made], 0.9) == 0.05
    for timing in ("firstToken", "run"):
        found, true = (percentile([each[timing] for each in runs], 0.95) for runs in (made + missed, steady))
        assert found == pytest.approx(true, rel=0.25)


def test_a_server_that_is_slow_for_a_while_counts_for_all_that_while():
    made, missed = closed_loop(20, 60, lambda at: {"run": 3 if 20 < at < 32 else 0.1})
    assert percentile([each["run"] for each in made], 0.95) == 0.1
    assert percentile([each["run"] for each in made + missed], 0.95) > 2


def test_a_flow_that_is_slow_now_and_then_by_nature_keeps_its_percentiles():
    dice = Random(2)
    made, missed = closed_loop(
        20, 120, lambda _: {"firstToken": 0.05, "run": 5 if dice.random() < 0.03 else 0.1}
    )
    assert len(missed) > len(made) / 4
    assert percentile([each["run"] for each in made + missed], 0.95) == 0.1
    assert {each["firstToken"] for each in missed} == {0.05}


def test_generators_share_a_schedule_and_poisson_gaps_are_exponential():
    def together(pattern):
        schedule = Schedule(100, 50, pattern)
        return sorted(
            due for position in range(3) for due in schedule.due_times(position, 3, Random(position))
        )

    assert together("even") == [number / 100 for number in range(5000)]
    gaps = [later - earlier for earlier, later in pairwise(together("poisson"))]
    assert len(gaps) == 4999
    assert (mean(gaps), stdev(gaps)) == pytest.approx((0.01, 0.01), rel=0.05)


def queue_keeps_up(rate, seats, service, limit, dice):
    free_at, log, lengths = [0] * seats, RunLog(), []
    for due in Schedule(rate, 10, "even").due_times(0, 1, dice):
        ends = max(due, free_at[0]) + service * dice.uniform(0.8, 1.2)
        heapq.heapreplace(free_at, ends)
        lengths.append(ends - due)
        log.end(log.begin(due), ends - due, {"run": ends - due})
    return percentile(lengths, 0.95) <= limit and log.latency_growth() <= MOST_LATENCY_GROWTH


def search(passes, first=5):
    passed, best = [], None
    for rate in rates_to_try(first, 0.1, 100_000, passed):
        passed.append(passes(rate))
        best = rate if passed[-1] else best
    return best, len(passed)


@pytest.mark.parametrize("limit", [1.5, 60])
@pytest.mark.parametrize(("seats", "service"), [(1, 0.5), (2, 0.3), (4, 0.2), (40, 1), (16, 0.05)])
def test_the_search_lands_within_15_percent_of_a_queues_capacity_however_loose_the_limit(
    seats, service, limit
):
    dice = Random(3)
    best, trials = search(lambda rate: queue_keeps_up(rate, seats, service, limit, dice))
    assert best == pytest.approx(seats / service, rel=0.15)
    assert trials <= 13


def test_the_search_outlives_a_hiccup_and_always_ends():
    hiccups = {10}
    best, _ = search(lambda rate: rate <= 50 and not (rate in hiccups and not hiccups.clear()))
    assert 47 <= best <= 50
    assert search(lambda _: False) == (None, 6)
    assert search(lambda _: True) == (100_000, 16)


def results_of(draw, runs=1000, faults=(), healthy=()):
    """A test of ten seconds. `draw` gives a run's milliseconds in some second of it."""
    tally = Tally(0, 9.99, healthy_starts=list(healthy))
    for second in range(10):
        histogram = histograms.empty()
        for _ in range(runs // 10):
            histograms.record(histogram, draw(second))
        tally.seconds[second] = Measures(dict.fromkeys(("instances", "streams", "completed"), runs // 10))
        tally.seconds[second].keep({"run": histogram})
    return summarise(tally, Monitor([]), faults)


def regressed(results, baseline, allowed=0.1):
    compare(results, baseline, allowed)
    worse = [each.figure for each in results.comparisons if each.regressed]
    assert results.passed == (not worse)
    return worse


def test_noise_alone_is_no_regression_where_a_bare_comparison_would_find_one():
    dice = Random(4)
    tests = [results_of(lambda _: dice.lognormvariate(5, 0.8), runs=100) for _ in range(8)]
    assert any(
        later.figure("run.p95") > 1.1 * earlier.figure("run.p95") for earlier, later in pairwise(tests)
    )
    assert not any(regressed(later, earlier) for earlier, later in pairwise(tests))


def test_a_slowdown_a_stall_and_fewer_runs_are_regressions():
    dice = Random(5)
    baseline = results_of(lambda _: dice.gauss(200, 20))
    assert regressed(results_of(lambda _: dice.gauss(240, 20)), baseline) == ["run.p50", "run.p95"]
    assert regressed(results_of(lambda _: dice.gauss(240, 20)), baseline, allowed=0.25) == []
    assert regressed(results_of(lambda at: dice.gauss(2000 if at == 4 else 200, 20)), baseline) == ["run.p95"]
    assert regressed(results_of(lambda _: dice.gauss(200, 20), runs=700), baseline) == ["instancesPerSecond"]


def test_too_few_runs_do_not_pass_for_want_of_a_limit():
    results = results_of(lambda _: 200, runs=10)
    compare(results, results_of(lambda _: 200, runs=10), 0.1)
    assert [check.threshold for check in results.thresholds if not check.met] == [
        "enough runs to tell instancesPerSecond from its noise"
    ]


def test_recovery_lasts_from_a_faults_end_to_the_first_start_that_fared_as_usual():
    log = RunLog()
    for began, length in [(0, 0.1), (1, 0.1), (2, 4), (3.5, 2), (4.5, None), (5.25, 0.12), (6, 0.1)]:
        log.end(log.begin(began), length or 0.01, {"run": length} if length else {})
    log.end(log.begin(8.5), 0.2, {"headers": 0.19, "run": 0.2})
    for row in (0, 1, 6):
        log.end(row, 0.1, {"headers": 0.01})
    results = results_of(lambda _: 1, 10, [Fault("freeze", 2, 1), Fault("kill", 8, 0)], log.healthy_starts())
    assert [fault.recovery_seconds for fault in results.faults] == [2.25, None]
    assert results.recovery_seconds is None
