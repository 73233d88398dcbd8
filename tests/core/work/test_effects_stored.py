"""The ledger of effects outlives its engine, on SQLite and on PostgreSQL."""

import pytest
import trio

import trioflow
from tests.core.bank import Bank, PlannedModel, agent, pay, paying
from tests.store.conftest import database_url, postgres
from tests.support import PASS, child, event, flow, human, sets
from trioflow.activities.skills.skill import Skill
from trioflow.store.keys import KEY_VARIABLE

__all__ = ["database_url", "postgres"]

COUNTER = {"n": {"default": 0}}


class StoredCase:
    """Each step opens an engine of its own."""

    def __init__(self, store):
        self.bank = Bank()
        self._options = store | {"skills": {"pay": Skill(self.bank.pay)}}

    async def start(self, *flows, until, **options):
        self._options |= {"flows": flows, **options}
        async with trioflow.open_engine(**self._options) as engine:
            self._id = (await engine.start("main")).id
            return await self._wait(engine, until)

    async def answer(self, task, operation="SEND", *, until, **arguments):
        async with trioflow.open_engine(**self._options) as engine:
            await engine.instance(self._id).operate(operation, confirm_id=task.confirm_id, **arguments)
            return await self._wait(engine, until)

    async def go_on(self, *, until, signals=()):
        async with trioflow.open_engine(**self._options) as engine:
            for payload in signals:
                await engine.signal("order", payload, instance_id=self._id)
            return await self._wait(engine, until)

    async def _wait(self, engine, until):
        """For the task of an activity, or for the bank to have had that many requests."""
        with trio.fail_after(60):
            while True:
                tasks = (await engine.instance(self._id).state()).tasks
                task = next((each for each in tasks if each.activity_id == until), None)
                if task or len(self.bank.keys) == until:
                    return task
                await trio.sleep(0.005)


@pytest.fixture(params=["sqlite", "postgres"])
def case(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        return StoredCase({"data": tmp_path})
    monkeypatch.setenv(KEY_VARIABLE, "A" * 43 + "=")
    return StoredCase({"database": request.getfixturevalue("database_url")})


async def test_an_agent_that_pays_in_another_round_pays_once(case):
    main = flow("start > a > review > end", {"a": agent(), "review": human()})
    model = PlannedModel(paying(1), paying(2), [], paying(2), paying(1), [])
    review = await case.start(main, model=model, until="review")
    await case.answer(review, "RETURN", target="a", until="review")
    assert (case.bank.paid, len(case.bank.keys)) == ([1, 2], 4)


async def test_rework_to_before_a_loop_of_children_that_was_cut_short_pays_each_once(case):
    rounds = child("LOOP", until="index == 2")
    main = flow("start > rounds > review > end", {"rounds": rounds, "review": human()})
    case.bank.faults += [None, "hang"]
    await case.start(main, flow("start > pay > end", {"pay": pay(5)}, id="child"), until=2)
    review = await case.go_on(until="review")
    await case.answer(review, "RETURN", target="rounds", until="review")
    assert (case.bank.paid, len(case.bank.keys)) == ([5, 5, 5], 7)


async def test_a_total_that_grew_in_rework_asks(case):
    activities = {"add": PASS | sets("n", 100, "add"), "pay": pay("{{ n }}"), "review": human()}
    main = flow("start > add > pay > review > end", activities, variables=COUNTER)
    asked = await case.answer(await case.start(main, until="review"), "RETURN", target="add", until="pay")
    assert (asked.escalation.reason_code, case.bank.paid) == ("repeated_effect", [100])
    await case.answer(asked, "RESUME", until="review")
    assert case.bank.paid == [100, 200]


async def test_a_corrected_password_asks_and_the_same_one_does_not(case):
    enter = human(fields={"account": {"type": "password"}})
    activities = {"enter": enter, "pay": pay(account="{{ outputs.enter.data.account }}"), "review": human()}
    task = await case.start(flow("start > enter > pay > review > end", activities), until="enter")
    for _ in range(2):
        review = await case.answer(task, data={"account": "mistyped-1"}, until="review")
        task = await case.answer(review, "RETURN", target="enter", until="enter")
    asked = await case.answer(task, data={"account": "corrected-2"}, until="pay")
    await case.answer(asked, "RESUME", until="review")
    assert case.bank.paid == [(100, "mistyped-1"), (100, "corrected-2")]


async def test_matches_that_come_again_pay_once(case):
    activities = {"open": human(), "hear": event("LISTEN", event="order"), "pay": pay(5), "review": human()}
    main = flow("start > open > hear > pay > end; open > review > end", activities)
    review = await case.answer(await case.start(main, until="open"), until="review")
    await case.go_on(signals=[1, 2, 3], until=3)
    again = await case.answer(review, "RETURN", target="open", until="open")
    requests = len(case.bank.keys)
    await case.answer(again, until=requests + 3)
    assert case.bank.paid == [5, 5, 5]
