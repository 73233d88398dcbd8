"""Each intended payment is made exactly once: under chaos, and in every state of small flows."""

import pytest

from tests.core.explored_flows import explorer_of, task, with_rework
from tests.core.work.paying import put
from tests.sim.payment_stories import CALLED, REVIEW, STORIES, agent, pay, plan_for
from tests.support import PASS, child, flow, human
from trioflow.core.flow import back
from trioflow.core.state.conversations import PendingToolCall
from trioflow.core.state.facts.effects import EffectAccepted
from trioflow.core.work import alternatives, repeats
from trioflow.sim.chaos.campaign import run_seeds
from trioflow.sim.verify import Budget, Inputs
from trioflow.sim.verify.bank import Bank
from trioflow.sim.verify.moves import model_turn

PLAIN = human(operations=[])
BILL = flow("start > pay > end", {"pay": pay("{{ amount }}")}, id="child", variables={"amount": {}})
ROUNDS = flow(
    "start > enter > pay > more; more > end if output.action == 'done'; more < pay else",
    {"enter": PLAIN, "pay": pay(), "more": task("done", "again", operations=["RETURN"])},
    guards={"maxBackward": 1},
)
EXPLORED = {
    **{name: [STORIES[name][0]] for name in ("error_route_back", "total_sent_back", "instalments_sent_back")},
    **{name: [text] for name, (text, _) in STORIES.items() if name.startswith(("fallback", "notice"))},
    **{name: [STORIES[name][0], *CALLED] for name in ("item_skipped", "round_lost", "failure_in_a_child")},
    **{f"rounds_with_rework_{said}": [with_rework(ROUNDS, said)] for said in (True, False, None)},
    "agent": [flow("start > agent > review > end", {"agent": agent("pay"), "review": REVIEW})],
    "not_idempotent": [flow("start > pay > review > end", {"pay": pay(idempotent=False), "review": REVIEW})],
    "two_urls": [
        flow(
            "start > enter > notice if output.action == 'a'; enter > check else; notice > check;"
            "check > usual if outputs.enter.action != 'c'; check > review else; usual > review > end",
            {"enter": task("a", "b", "c", operations=[]), "check": PASS, "review": REVIEW}
            | {name: put(f"https://bank.test/{name}") for name in ("notice", "usual")},
        )
    ],
    "equal_items": [
        flow(
            "start > each > review > end",
            {"each": child("EACH", items=[5, 5], input={"amount": "{{ item }}"}), "review": REVIEW},
        ),
        BILL,
    ],
}


class PayingModel(Inputs):
    """In each of its first two turns it pays one of two amounts, or answers."""

    def outputs(self, step, job):
        if job.kind != "model" or step.run.conversation.rounds >= 2:
            return super().outputs(step, job)
        calls = [PendingToolCall("call", "pay", {"amount": amount}, 0, "pay") for amount in (1, 2)]
        return [model_turn(), *(model_turn(calls=[call]) for call in calls)]


def explored(name):
    budget = Budget(moves_back=1, detours=0, retries=0)
    return explorer_of(EXPLORED[name], budget, observers=[Bank()], inputs=PayingModel()).explore(
        max_findings=1
    )


@pytest.mark.parametrize("name", STORIES)
def test_chaos_finds_nothing_wrong_in_a_flow_that_goes_back(name):
    assert run_seeds(plan_for(name), range(25)).failures == []


@pytest.mark.parametrize("name", EXPLORED)
def test_the_bank_pays_once_in_every_state(name):
    result = explored(name)
    assert not result.findings, str(result)
    assert result.cut_short is None


def test_the_bank_notices_a_payment_that_is_made_twice(monkeypatch):
    monkeypatch.setattr(repeats, "_questioned", lambda *call: [])
    [finding] = explored("total_sent_back").findings
    assert "is made twice" in finding.message
    assert finding.story == ["pay succeeds", "review returns to add"]


def test_the_bank_notices_a_fallback_that_nobody_was_asked_about(monkeypatch):
    monkeypatch.setattr(alternatives, "_follows_success", lambda origin, later: True)
    [finding] = explored("fallback").findings
    assert "wire may be made twice" in finding.message


def test_the_bank_notices_a_payment_that_a_skipped_request_to_another_url_settles(monkeypatch):
    monkeypatch.setattr(repeats, "is_same_work", lambda earlier, work: True)
    monkeypatch.setattr(repeats, "EffectAccepted", lambda *accepted: EffectAccepted(*accepted[:-1]))
    [finding] = explored("two_urls").findings
    assert "usual is made twice" in finding.message


def test_the_bank_notices_a_payment_that_is_never_made(monkeypatch):
    monkeypatch.setattr(back, "_kind_of", lambda *move: "rework")
    [finding] = explored("rounds_with_rework_False").findings
    assert "is never made" in finding.message
    assert finding.story == ["enter sends", "pay succeeds", "more sends (again)"]


def test_the_bank_takes_a_return_to_a_rounds_first_activity_for_rework_of_that_round_alone():
    routes = (
        "start > pay, check; pay > end; pay ! check; check > end if output.action == 'on'; check < pay else"
    )
    main = flow(routes, {"pay": pay(), "check": task("on", "back")})
    story = [
        "pay succeeds",
        "check sends (back)",
        "repeated_effect at pay is answered with RESUME",
        "pay fails having done nothing",
        "check returns to pay",
    ]
    *_, last = explorer_of([main], Budget(), observers=[Bank()]).follow(story)
    [job] = last.after.family.jobs.values()
    assert len({job.key, *last.after.family.ledger.effects}) == 2
