"""`trioflow simulate` with working hours, priorities, costs, outcomes and limits."""

from random import Random

import pytest
import trio
from trio.testing import MockClock

from tests.sim.capacity.test_simulate import AGENT, REVIEW, arguments, erlang_c_wait
from tests.sim.support import command, report_of
from trioflow.sim.capacity.figures import Times
from trioflow.sim.harness.pools import Pool
from trioflow.sim.scenario.office import PoolPlan

HOUR = 3600
TRIAGE = """
id: queue
variables: {urgent: {type: boolean, default: false}}
activities:
  - {id: start, type: START}
  - {id: review, type: HUMAN, config: {prompt: Right, assignees: ["role:clerk"]}}
  - {id: fast, type: END}
  - {id: slow, type: END}
routes:
  - {from: start, to: review}
  - {from: review, to: fast, when: urgent}
  - {from: review, to: slow, otherwise: true}
"""
EXPIRING = """
id: queue
activities:
  - {id: start, type: START}
  - {id: review, type: HUMAN, timeout: 1h, config: {prompt: Right, assignees: ["role:clerk"]}}
  - {id: done, type: END, config: {output: done}}
  - {id: expired, type: END, config: {output: expired}}
routes: [{from: start, to: review}, {from: review, to: done}, {from: review, to: expired, onError: true}]
"""


def cobhams_waits():
    """The mean waits of two equal classes, and without priorities: 8 an hour, 10 minutes each, 2 servers."""
    plain = erlang_c_wait(8 / HOUR, 600, 2)
    busy = 8 / 6 / 2
    first, second = plain * (1 - busy) / (1 - busy / 2), plain / (1 - busy / 2)
    assert (first, second, plain) == pytest.approx((240, 720, 480))
    return first, second, plain


# A margin is two standard errors. Twice that leaves chance about one failure in a thousand seeds.
MARGINS = 2


def test_a_pools_priorities_agree_with_cobhams_formula_for_an_mmc_queue():
    dice, waits = Random(0), {True: [], False: []}

    async def case(pool, is_urgent, seconds):
        joined = trio.current_time()
        async with pool.serving(is_urgent, seconds):
            waits[is_urgent].append(trio.current_time() - joined - seconds)

    async def main():
        async with trio.open_nursery() as nursery:
            pool = Pool("clerks", PoolPlan(2), nursery.start_soon)
            for _ in range(30_000):
                await trio.sleep(dice.expovariate(8 / HOUR))
                nursery.start_soon(case, pool, dice.random() < 0.5, dice.expovariate(1 / 600))

    trio.run(main, clock=MockClock(autojump_threshold=0))
    first, second, plain = cobhams_waits()
    for found, expected in (Times.of(waits[True]), first), (Times.of(waits[False]), second):
        assert abs(found.mean - expected) < MARGINS * found.margin < abs(plain - expected)


def test_a_scenarios_priorities_agree_with_cobhams_formula_within_the_reported_margin(tmp_path, capsys):
    scenario = """
arrivals: {rate: 8, count: 4096, warmUp: 0.01}
inputs: {urgent: {oneOf: [true, false]}}
activities: {review: {latency: {exponential: 10m}}}
pools: {"role:clerk": {size: 2, priority: urgent}}
"""
    times = report_of(capsys, *arguments(tmp_path, scenario, TRIAGE))["completionSecondsByEnd"]
    fast, slow, (first, second, plain) = times["fast"], times["slow"], cobhams_waits()
    assert abs(fast["mean"] - 600 - first) < MARGINS * fast["margin"] < plain - first
    assert abs(slow["mean"] - 600 - second) < MARGINS * slow["margin"]


@pytest.mark.parametrize(
    ("start", "pool", "hours"),
    [
        # One case arrives at 15:00 on a Friday and needs 3 hours: 2 that day, and 1 on the next working day.
        ("2027-03-19", "", 67),
        # Berlin's clocks go forward on 28 March 2027, and back on 31 October.
        ("2027-03-26", "", 66),
        ("2027-10-29", "", 68),
        ("2027-03-26", ", holidays: [2027-03-29]", 90),
        ("2027-03-26", ", holidays: [2027-03-26]", 68),
    ],
)
def test_working_hours_agree_with_a_case_on_paper(tmp_path, capsys, start, pool, hours):
    scenario = f"""
arrivals: {{rate: 1, count: 1, pattern: even, start: {start} 14:00}}
people: {{latency: 3h}}
pools: {{review: {{size: 1, hours: Mon-Fri 09:00-17:00, timezone: Europe/Berlin{pool}}}}}
"""
    assert report_of(capsys, *arguments(tmp_path, scenario))["completionSeconds"]["max"] == hours * HOUR


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        # The case arrives at 21:00 on Saturday 27 March, before a night of only 7 hours, and needs 7.5.
        ("22:00-06:00", 24.5),
        ("Sat 22:00-06:00; Mon 08:00-12:00", 34.5),
        ("sunday", 10.5),
        ("Mon,Wed 09:00-12:00 13:00-17:00", 83.5),
        ("Fri-Mon 00:00-24:00, Sun 01:00-05:00", 7.5),
    ],
)
def test_hours_can_be_nights_whole_days_and_several_stretches(tmp_path, capsys, hours, expected):
    scenario = f"""
arrivals: {{rate: 1, count: 1, pattern: even, start: 2027-03-27 20:00, timezone: Europe/Berlin}}
people: {{latency: 7h 30m}}
pools: {{review: {{size: 1, hours: "{hours}"}}}}
"""
    assert report_of(capsys, *arguments(tmp_path, scenario))["completionSeconds"]["max"] == expected * HOUR


def test_at_the_opening_the_most_urgent_of_the_night_goes_first(tmp_path, capsys):
    scenario = """
arrivals: {rate: 1, count: 3, pattern: even, start: 2027-02-01 00:00}
inputs: {urgent: "{{ instance == 3 }}"}
people: {latency: 1h}
pools: {review: {size: 1, hours: 09:00-17:00, priority: "{{ 5 if urgent else 1 }}"}}
"""
    times = report_of(capsys, *arguments(tmp_path, scenario, TRIAGE))["completionSecondsByEnd"]
    assert (times["fast"]["max"], times["slow"]["mean"]) == (7 * HOUR, 10 * HOUR)


def test_arrivals_follow_the_hour_and_weekday_and_open_hours_are_paid(tmp_path, capsys):
    # Monday has 2 + 6 arrivals and Tuesday half as many, so the 23rd comes at 11:40 on the second Tuesday.
    scenario = """
arrivals:
  {rate: 2, count: 23, pattern: even, warmUp: 0, start: 2027-02-01, timezone: Asia/Shanghai,
   byHour: {9: 1, "11:00-12:00": 3}, byWeekday: {Mon: 1, Tue: 0.5}}
people: {latency: 6m}
pools: {review: {size: 2, hours: Mon-Fri 09:00-17:00, costPerHour: 30}}
"""
    report = report_of(capsys, *arguments(tmp_path, scenario))
    assert report["simulatedSeconds"] == pytest.approx((8 * 24 + 11) * HOUR + 46 * 60)
    open_hours = 6 * 8 + 2 + 40 / 60
    assert report["pools"]["review"]["utilisation"] == pytest.approx(22 * 0.1 / (2 * open_hours))
    assert (report["cost"], report["costPerInstance"]) == pytest.approx(
        (60 * open_hours, 60 * open_hours / 23)
    )


@pytest.mark.parametrize("rate", [1, 7])
def test_nothing_arrives_at_closing_time(tmp_path, capsys, rate):
    scenario = f"""
arrivals: {{rate: {rate}, count: {rate * 20}, pattern: even, byHour: {{"09:00-17:00": 1}}}}
people: {{latency: 5m}}
pools: {{review: {{size: 1, hours: 09:00-17:00}}}}
"""
    report = report_of(capsys, *arguments(tmp_path, scenario), "--max", "max=6m")
    assert (report["completionSeconds"]["max"], report["passed"]) == (pytest.approx(300), True)


def test_a_run_that_misses_the_weekend_or_leaves_a_pool_idle_says_so(tmp_path, capsys):
    scenario = """
arrivals: {rate: 1, count: 4, pattern: even}
pools: {review: {size: 1, hours: Mon-Fri}, "role:clerk": 1}
"""
    out = " ".join(command(capsys, *arguments(tmp_path, scenario, TRIAGE))[1].split())
    assert "repeat each week, and the measured arrivals cover only 2% of one" in out
    assert "role:clerk got no work" in out
    options = ("--find", "pools.role:clerk", "--max", "mean=1h")
    status, _, err = command(
        capsys, *arguments(tmp_path, scenario.replace(", hours: Mon-Fri", ""), TRIAGE), *options
    )
    assert status == 2
    assert "no work came to role:clerk" in err


def test_tokens_have_prices(tmp_path, capsys):
    scenario = """
arrivals: {rate: 1, count: 20}
model: {tokens: {input: 2000, output: 500}, prices: {default: {input: 3, output: 15}}}
"""
    report = report_of(capsys, *arguments(tmp_path, scenario, AGENT))
    assert report["models"]["default"] == {"inputTokens": 36_000, "outputTokens": 9_000, "cost": 0.243}
    _, out, _ = command(
        capsys, *arguments(tmp_path, scenario.replace("tokens: {input: 2000, output: 500}, ", ""), AGENT)
    )
    assert "These have no `tokens`" in out


def test_expired_cases_are_counted_apart_and_break_an_expectation(tmp_path, capsys):
    scenario = """
arrivals: {rate: 1, count: 100, pattern: even}
people: {latency: {between: [0s, 2h]}}
expect: [result == "done", status == "completed"]
"""
    report = report_of(capsys, *arguments(tmp_path, scenario, EXPIRING))
    expired = report["ends"]["expired"]
    assert 30 < expired < 60
    assert report["measured"] == report["outcomes"]["completed"] == expired + report["ends"]["done"] == 90
    assert report["missedDeadlines"] == {"review": expired}
    assert report["brokenExpectations"] == {'result == "done"': expired, 'status == "completed"': 0}
    status, out, _ = command(capsys, *arguments(tmp_path, scenario, EXPIRING))
    assert status == 1
    assert f'`result == "done"` is broken by {expired} of 90 instances.' in out


def test_a_flows_properties_are_reported(tmp_path, capsys):
    properties = """
properties:
  - {before: done, holds: 'outputs.review.by == "one-of-clerk"'}
  - {before: expired, holds: "false"}
  - {atEnd: 'operations == ["SEND"]'}
  - {atMostOnce: review}
  - {sometimes: 'result == "expired"'}
"""
    scenario = "arrivals: {rate: 1, count: 40, pattern: even}\npeople: {latency: {between: [0s, 2h]}}"
    report = report_of(capsys, *arguments(tmp_path, scenario, EXPIRING + properties))
    expired = report["ends"]["expired"]
    assert 0 < expired < 36
    assert list(report["brokenExpectations"].values()) == [0, expired, expired, 0]
    assert (report["sometimes"], report["passed"]) == ({'sometimes: result == "expired"': expired}, False)


def test_escalations_are_counted_over_the_measured_cases(tmp_path, capsys):
    scenario = """
arrivals: {rate: 1, count: 20, warmUp: 0.5}
activities: {review: {failures: {final: 1}}}
people: {escalations: {TERMINATE: 1}}
"""
    report = report_of(capsys, *arguments(tmp_path, scenario, AGENT))
    assert (report["escalations"], report["outcomes"]) == ({"activity_failed": 10}, {"terminated": 10})


# Ten cases of 25 minutes come each hour, which is the work of 4.2 people.
BUSY = """
arrivals: {rate: 10, count: 100, pattern: even}
people: {latency: 25m}
pools: {review: {size: 1, costPerHour: 1}}
"""


def test_find_gives_the_smallest_pool_and_its_margin(tmp_path, capsys):
    options = ("--find", "pools.review", "--max", "p95=30m")
    report = report_of(capsys, *arguments(tmp_path, BUSY), *options)
    runs = {run["value"]: run for run in report["runs"]}
    assert report["found"] == 5
    assert runs[5]["limits"] == [{"figure": "p95", "limit": 1800, "value": 1500, "margin": 0}]
    assert runs[4]["limits"][0]["value"] > 1800
    assert runs[5]["cost"] == pytest.approx(45)
    status, out, _ = command(capsys, *arguments(tmp_path, BUSY), *options)
    assert status == 0
    assert "With pools.review=5, p95 is 25.0m, 5.0m under the limit of 30.0m." in out


def test_a_pool_whose_cases_end_early_by_expiring_is_not_found(tmp_path, capsys):
    options = ("--find", "pools.review", "--max", "p95=4h", "--max", "missed=2%")
    assert report_of(capsys, *arguments(tmp_path, BUSY, EXPIRING), *options[:4])["found"] >= 4
    report = report_of(capsys, *arguments(tmp_path, BUSY, EXPIRING), *options)
    [run] = [run for run in report["runs"] if run["value"] == report["found"]]
    assert run["missedDeadlines"] == {}


def test_a_limit_that_no_size_meets_fails(tmp_path, capsys):
    status, out, _ = command(
        capsys, *arguments(tmp_path, BUSY), "--find", "pools.review", "--max", "mean=20m"
    )
    assert status == 1
    assert "No size of pools.review meets the limits" in out
    assert command(capsys, *arguments(tmp_path, BUSY), "--max", "p50=1h")[0] == 1


@pytest.mark.parametrize(
    ("scenario", "options", "complaint"),
    [
        ("pools: {review: {size: 1, hours: Mon-Fry 09:00-17:00}}", [], "did you mean 'Fri'?"),
        ("pools: {review: {size: 1, hours: 9-5}}", [], "24-hour clock"),
        ("pools: {review: {size: 1, hours: '09:00-05:00'}}", [], "24-hour clock"),
        ("pools: {review: {size: 1, hours: 9am-5pm}}", [], "24-hour clock"),
        ("pools: {review: {size: 1, timezone: Berlin}}", [], "unknown timezone"),
        ("pools: {review: {size: 1, holidays: [01/02/2027]}}", [], "2027-12-25"),
        ("pools: {review: {size: 1, priority: urgnt}}", [], "unknown name 'urgnt'"),
        ("pools: {review: {size: 1, priority: activity}}", [], "must be a number"),
        ("pools: {review: {hours: Mon}}", [], "this key is required"),
        ("model: {prices: {gpt: {input: 1, output: 1}}}", [], "unknown model 'gpt'"),
        ("people: {latency: {percentiles: {50: 1m}}}", [], "must have 0 and 100"),
        ("arrivals: {rate: 1, byHour: [1, 2]}", [], "each of 24 hours"),
        ("arrivals: {rate: 1, byWeekday: {Mon: 0}}", [], "leave no time"),
        ("arrivals: {rate: 1, byWeekday: {Mon-Fri: 1, Fri: 2}}", [], "two factors"),
        ("", ["--find", "pools.review"], "--find needs a limit"),
        ("", ["--find", "pools.revue", "--max", "p95=1h"], "did you mean 'review'?"),
        ("pools: {review: {size: 1, hours: Mon-Fri}}", ["--max", "mean=1h"], "repeat each week"),
        (
            "pools: {review: {size: 1, hours: 9-17}}",
            ["--find", "pools.review", "--max", "max=1h"],
            "each day",
        ),
        (
            "arrivals: {rate: 9, count: 2, byHour: {9: 1}, start: 2027-02-01 09:00}",
            ["--max", "max=1h"],
            "each day",
        ),
        ("", ["--max", "p99=1h"], "one instance in 100,"),
        ("", ["--max", "missed=5%"], "one instance in 20,"),
        ("", ["--max", "p96=1h"], "unknown figure"),
        ("", ["--max", "missed=2"], "takes a percentage"),
    ],
)
def test_a_mistake_is_refused(tmp_path, capsys, scenario, options, complaint):
    scenario += "" if scenario.startswith("arrivals") else "\narrivals: {rate: 1, count: 2}"
    status, _, err = command(capsys, *arguments(tmp_path, scenario, REVIEW), *options)
    assert status == 2
    assert complaint in err
