"""What a scenario decides, what is invented without one, and how its mistakes are reported."""

import pytest

from tests.sim.support import EXAMPLES, EXPENSE, FLOWS, command, report_of, saved
from trioflow.testing import check_chaos

CALM = {"maxFaults": 0}


def test_inputs_outputs_and_answers_come_from_the_scenario():
    scenario = CALM | {
        "inputs": {"amount": {"between": [10, 20]}, "currency": "USD"},
        "skills": {"pay": {"output": {"paid": "{{ input.amount * 2 }}"}}, "check_budget": {"run": True}},
        "activities": {"score": {"output": {"risk": 0.9}}, "review": {"actions": {"approve": 1}}},
        "expect": [
            "10 <= inputs.amount <= 20 and result.paid == 2 * inputs.amount",
            "outputs.budget.left == 10000 - variables.amount",
            "effects.pay == [{'amount': inputs.amount, 'currency': 'USD'}]",
            "operations == ['SEND'] and not escalations and effects.pay | length == 1",
        ],
    }
    assert check_chaos(EXPENSE, scenario, seeds=5)["outcomes"] == {"completed": 15}


def test_an_expectation_that_fails_is_reported_with_its_replay():
    with pytest.raises(AssertionError, match=r"`result != 'rejected'` does not hold(.|\n)*faults=\[\]"):
        check_chaos(EXPENSE, CALM | {"expect": ["result != 'rejected'"]})


def test_fault_rates_and_peoples_answers_are_obeyed():
    scenario = {
        "faults": {"skill_fails": 1, "others": 0},
        "maxFaults": 2,
        "instances": 1,
        "people": {"escalations": {"TERMINATE": 1}},
    }
    report = check_chaos(EXPENSE, scenario, seeds=4)
    assert (report["faults"], report["outcomes"]) == ({"skill_fails": 8}, {"terminated": 4})


def test_a_scripted_model_and_an_uploaded_sample_are_used():
    scenario = CALM | {
        "inputs": {"contract": "samples/contract.txt", "signingPassword": "correct horse"},
        "model": {"script": "model/script.yaml"},
        "expect": ["outputs.extract.data.amount == 48000", "variables.contract[0].name == 'contract.txt'"],
    }
    assert check_chaos(EXAMPLES / "contract_review/contract_review.yaml", scenario, seeds=3)["seeds"] == 3


@pytest.mark.parametrize(
    "condition",
    [
        "output.score > 0.85",
        "output.order.total * 2 >= 40 and output.order.rush",
        "output.state in ['late', 'lost']",
        "output.lines | length > 12",
        "output.lines | selectattr('bad') | list | length > 0",
        "output.lines | sum(attribute='price') > 3",
        "output.code.startswith('ERR')",
        "output.owner == null",
        "output.delta < -300",
        "kept.depth == 77",
    ],
)
def test_invented_outputs_land_on_both_sides_of_a_condition(tmp_path, condition):
    flow = f"""
id: guess
variables: {{kept: {{}}}}
activities:
  - {{id: start, type: START}}
  - {{id: ask, type: TASK, config: {{skill: ask}}, set: [{{variable: kept, value: "{{{{ output.kept }}}}"}}]}}
  - {{id: so, type: END}}
  - {{id: not_so, type: END}}
routes:
  - {{from: start, to: ask}}
  - {{from: ask, to: so, when: "{condition}"}}
  - {{from: ask, to: not_so, otherwise: true}}
"""
    report = check_chaos(saved(tmp_path, "guess.yaml", flow), CALM, seeds=12, skills={"ask": lambda: 1 / 0})
    assert (report["escalations"], report["coverage"]["routesNeverTaken"]) == ({}, [])


def test_a_filter_that_nothing_passes_is_named():
    scenario = CALM | {"inputs": {"parts": []}, "activities": {"wait": {"output": {"amount": 1}}}}
    [why] = check_chaos(FLOWS / "family.yaml", scenario, seeds=1)["givenUp"]
    assert "No payload passed the filter of wait" in why


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("input: {}", ":1: input: unknown key 'input'; did you mean 'inputs'?"),
        ("inputs:\n  amout: 1", ":2: inputs.amout: unknown input 'amout'; did you mean 'amount'?"),
        ("inputs: {amount: {between: [9, 1]}}", "the lower first"),
        ("inputs: {amount: {oneOf: [1], weights: [1, 2]}}", "`weights` takes"),
        ("inputs: {amount: lots}", "refused to start an instance: variable 'amount'"),
        ("activities: {reveiw: {}}", "did you mean 'review'?"),
        ("activities: {review: {actions: {aprove: 1}}}", "did you mean 'approve'?"),
        ("activities: {review: {output: 1}}", "this means nothing for a CHOICE activity"),
        ("activities: {review: {latency: soon}}", "is not a duration"),
        ("activities: {review: {latency: {median: 5m}}}", "`median` with `p95`"),
        ("activities: {review: {latency: {between: [1h, 1m]}}}", "must not be longer than"),
        ("skills: {pay: {run: true, output: 1}}", "only one of"),
        ("skills: {score_claim: {output: '{{ input.amont }}'}}", "did you mean 'amount'?"),
        ("faults: {skill_fail: 0.5}", "did you mean 'skill_fails'?"),
        ("faults: {skill_fails: 5}", "this must be <= 1"),
        ("faults: {skill_fails: 0.6, skill_hangs: 0.6}", "add up to more than 1"),
        ("pools: {finance: 2}", "did you mean 'role:finance'?"),
        ("expect: [amount > 1]", "unknown name 'amount'"),
        ("expect: [not effects.pya]", "unknown effect 'pya'; did you mean 'pay'?"),
        ("skills: {pay: {run: true}}\nexpect: [not effects.chrage]", "unknown effect 'chrage'"),
        ("expect: ['\"no_route_macthed\" not in escalations']", "did you mean 'no_route_matched'?"),
        ("expect: [\"escalations != ['write_conflcit']\"]", "did you mean 'write_conflict'?"),
        ("expect: [\"operations | select('eq', 'RETRUN') | list is empty\"]", "did you mean 'RETURN'?"),
        ("expect: [status != 'faild']", "did you mean 'failed'?"),
        ("expect: [outputs.reveiw is undefined]", "did you mean 'review'?"),
        ("expect: [inputs.amout is undefined]", "did you mean 'amount'?"),
        ("expect: [\"'result == 1'\"]", "reads no value"),
        ("standIns: missing.py", "the skills cannot be loaded"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, capsys, text, complaint):
    status, _, err = command(capsys, "chaos", EXPENSE, "--scenario", saved(tmp_path, "s.yaml", text))
    assert status == 2
    assert complaint in err


def test_a_scenario_saved_on_windows_gives_the_same_run(tmp_path, capsys):
    text = "inputs:\n  amount: {between: [1, 900]}\npeople:\n  escalations: {RESUME: 1}\n"
    hashes = {
        report_of(capsys, "chaos", EXPENSE, "--seed", 1, "--scenario", saved(tmp_path, "s.yaml", each))[
            "traceHash"
        ]
        for each in (text, "\ufeff" + text.replace("\n", "\r\n").replace("RESUME", "resume"))
    }
    assert len(hashes) == 1
