"""What chaos says of the flow itself, apart from what it injects."""

import shlex

import pytest

from tests.sim.support import command, report_of, saved
from tests.sim.verify.support import flow

SKILLS = """
import trioflow
from typing import TypedDict

class Rating(TypedDict):
    stars: int

@trioflow.skill
async def work(): raise KeyError("customer")

@trioflow.skill
async def rate() -> Rating: ...

@trioflow.skill
async def pay(ctx, amount: float): return ctx.idempotency_key
"""
N = "variables: {n: {type: number, required: true}}\n"
ALWAYS = "start > work > a; a = end {output: '{{ 1 / 0 }}'}"


@pytest.fixture
def arguments(tmp_path):
    def written(text, scenario="{}", seeds=8):
        saved(tmp_path, "skills.py", SKILLS)
        (tmp_path / "scenarios").mkdir(exist_ok=True)
        file = saved(tmp_path, "main.json", flow(text).text)
        given = saved(tmp_path, "scenarios/s.yaml", scenario)
        return "chaos", file, "--scenario", given, "--seeds", seeds, "--workers", 1

    return written


def test_a_flow_that_always_divides_by_zero_fails_and_its_fault_comes_first(arguments, capsys, tmp_path):
    status, out, _ = command(capsys, *arguments(ALWAYS), "--report", tmp_path / "page.html")
    assert status == 1
    assert out.startswith("The flow's own faults\n\na: expression_failed")
    assert "Every invariant held" not in out
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index("division by zero") < page.index("Where the trouble is")
    [fault] = report_of(capsys, *arguments(ALWAYS))["flowFaults"]
    assert fault["replay"].endswith("--faults none")
    [again] = report_of(capsys, *shlex.split(fault["replay"])[1:])["flowFaults"]
    assert again["timeline"] == fault["timeline"]


def test_a_fault_is_found_although_injection_stops_every_instance_before_it(arguments, capsys):
    scenario = "{faults: {skill_refuses: 1, others: 0}, people: {escalations: {TERMINATE: 1}}}"
    report = report_of(capsys, *arguments(ALWAYS, scenario, 2))
    assert report["outcomes"] == {"terminated": 6}
    assert [(each["kind"], each["needsInjection"]) for each in report["flowFaults"]] == [
        ("expression_failed", False)
    ]


def test_a_real_error_is_kept_apart_from_simulated_ones(arguments, capsys):
    scenario = "{skills: {work: {run: true}}, faults: {skill_refuses: 0.8, others: 0}}"
    report = report_of(capsys, *arguments("start > work > end", scenario))
    [fault] = report["flowFaults"]
    assert (fault["kind"], "KeyError" in fault["message"]) == ("skill_failed", True)
    assert [("customer" in each["message"], each["needsInjection"]) for each in report["problems"]] == [
        (True, False),
        (False, True),
    ]


def test_what_only_injection_causes_is_listed_and_passes(arguments, capsys):
    given = arguments(
        "start > work > end; work ! a; a = end {output: '{{ 1 / 0 }}'}", "faults: {skill_refuses: 0.5}"
    )
    report = report_of(capsys, *given)
    assert (command(capsys, *given)[0], report["flowFaults"]) == (0, [])
    problems = {(each["type"], each["activityId"], each.get("to")) for each in report["problems"]}
    assert {("fault", "a", None), ("caught", "work", "a")} <= problems
    assert all(each["needsInjection"] for each in report["problems"])


def test_an_expression_that_an_error_route_hides_is_a_fault(arguments, capsys):
    report = report_of(
        capsys, *arguments(N + "start > p > end; p ! end2; p = pay {input: {amount: '{{ 1 / (n - 77) }}'}}")
    )
    [fault] = report["flowFaults"]
    assert "n=77" in fault["timeline"][0]
    caught = report["problems"][0]
    assert (caught["to"], "division by zero" in caught["message"]) == ("end2", True)


def test_an_escalation_that_is_meant_is_no_fault(arguments, capsys):
    gap = "r = rate; start > r > end {when: output.stars * 3 != 231}\n"
    [fault] = report_of(capsys, *arguments(gap))["flowFaults"]
    assert fault["kind"] == "no_route_matched"
    assert fault["timeline"][-2].endswith('r gives {"stars":77}')
    meant = gap + "properties: [{mayEscalate: r, reason: no_route_matched}]"
    assert command(capsys, *arguments(meant))[0] == 0


def test_a_property_that_an_injected_fault_breaks_is_shrunk(arguments, capsys):
    text = "start > work > p > end; work ! p; p = pay {input: {amount: 1}}\n"
    text += "properties: [{before: p, holds: outputs.work is defined}, {sometimes: result == 5}]"
    report = report_of(capsys, *arguments(text, "faults: {skill_refuses: 0.5, read_slow: 0.5}"))
    [fault] = report["flowFaults"]
    assert (fault["kind"], fault["needsInjection"]) == ("property_broken", True)
    assert sum("FAULT" in line for line in fault["timeline"]) == 1
    assert command(capsys, *shlex.split(fault["replay"])[1:])[0] == 1
    assert report["coverage"]["propertiesNeverApplied"] == ["sometimes: result == 5"]


@pytest.mark.parametrize(
    ("fault", "kinds"), [("skill_reply_lost", ["property_broken"]), ("skill_refuses", [])]
)
def test_a_property_counts_a_payment_whose_reply_was_lost(arguments, capsys, fault, kinds):
    text = "start > p > end; p ! end; p = pay {input: {amount: 1}}\n"
    text += "properties: [{atEnd: outputs.p is defined or effects.pay | length == 0}]"
    report = report_of(capsys, *arguments(text, f"faults: {{{fault}: 0.5, others: 0}}"))
    assert [each["kind"] for each in report["flowFaults"]] == kinds


def test_no_property_has_to_allow_for_an_admin(arguments, capsys):
    text = "start > work > end; properties: [{atEnd: status == 'completed' and outputs.work is defined}]"
    report = report_of(capsys, *arguments(text, "faults: {skill_refuses: 0.5, terminate: 0.2}"))
    assert report["outcomes"]["terminated"] > 0
    assert report["flowFaults"] == []


def test_a_failed_expectation_shows_what_it_read_and_no_password(arguments, capsys):
    text = "variables: {n: {type: number, required: true}, pin: {type: password}}; start > work > end"
    scenario = """
inputs: {pin: correct horse}
activities: {work: {output: it was correct horse}}
expect: [inputs.n != 4711 or not inputs.pin]
"""
    status, out, _ = command(capsys, *arguments(text, scenario))
    assert status == 1
    assert out.startswith("The flow's own faults")
    assert "Here inputs.n is 4711, inputs.pin is" in out
    assert 'work gives "it was' in out
    assert "horse" not in out


def test_an_early_signal_is_kept_for_its_wait(arguments, capsys):
    text = "t = timer {duration: 1h}; w = wait {event: paid, filter: payload.v == 31}; start > t > w > end"
    scenario = "{instances: 1, faults: {early_signal: 1, others: 0}, activities: {w: {output: {v: 31}}}}"
    status, out, _ = command(capsys, *arguments(text, scenario, 1))
    assert (status, out.count('signal paid {"v":31}')) == (0, 1)
    assert out.index("signal paid") < out.index("t -> w") < out.index('w gives {"v":31}')


@pytest.mark.parametrize("has_timeout", [True, False])
def test_a_lost_signal_meets_the_deadline_or_is_named(arguments, capsys, has_timeout):
    text = f"w = wait {{event: paid{', timeout: 30d' * has_timeout}}}; start > w > end; w ! end2"
    report = report_of(capsys, *arguments(text, "faults: {signal_lost: 1, others: 0}", 1))
    assert (report["failures"], report["outcomes"]) == ([], {"completed": 3})
    assert report["coverage"]["activities"]["end2"] == 3 * has_timeout
    assert report["stalledByLostSignal"] == ({} if has_timeout else {"w": 3})


def test_a_filter_that_always_fails_is_a_fault(arguments, capsys):
    text = "w = wait {event: paid, filter: payload.v / 0 > 1}; start > w > end"
    assert [each["kind"] for each in report_of(capsys, *arguments(text, seeds=1))["flowFaults"]] == [
        "expression_failed"
    ]
