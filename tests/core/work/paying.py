"""Flows, answers and marks that the tests of effects share."""

import pytest

from tests.core.bank import Bank, pay
from tests.support import (
    flow,
    human,
    work,
)
from trioflow.activities.skills.skill import Skill

both_ways = pytest.mark.parametrize("restarts", [False, True], ids=["in one process", "across restarts"])
idempotent_or_not = pytest.mark.parametrize("idempotent", [True, False])

LOST = TimeoutError("The reply was lost")
COUNTER = {"n": {"default": 0}}
ENTER = human(fields={"amount": {"type": "any"}})
ENTERED = "{{ outputs.enter.data.amount }}"
REVIEWED = "start > enter > pay > review > end"
PAYING_CHILD = flow("start > pay > end", {"pay": pay("{{ amount }}")}, id="child", variables={"amount": {}})


def with_rework(text, rework):
    """The same flow, with `rework` on its backward routes."""
    written = f'"backward": true, "rework": {str(rework).lower()}'
    return text._replace(text=text.text.replace('"backward": true', written))


async def enter(run, amount):
    await run.answer("enter", data={"amount": amount})


async def enter_again(run, amount):
    await run.answer("review", "RETURN", target="enter")
    await enter(run, amount)


async def question(run, activity="pay"):
    escalation = (await run.task(activity)).escalation
    return escalation.reason_code, escalation.earlier_call.input, escalation.input


def asks_about(earlier, now):
    return "repeated_effect", {"amount": earlier}, {"amount": now}


def wiring(bank):
    return {"wire": Skill(bank.pay, "wire"), "mail": Skill(Bank().pay, "mail")}


def call(skill, amount=100):
    return work(skill=skill, amount=amount)


def put(url):
    return {"type": "TASK", "subMode": "HTTP", "config": {"url": url, "method": "PUT", "json": {"amount": 1}}}
