"""No call is made unasked while another that it may replace is left standing."""

import pytest

from tests.core.bank import Bank, PlannedModel, agent, banking, pay, paying
from tests.core.work.paying import (
    ENTER,
    ENTERED,
    LOST,
    PAYING_CHILD,
    asks_about,
    both_ways,
    call,
    enter,
    enter_again,
    put,
    question,
    wiring,
)
from tests.support import (
    PASS,
    child,
    event,
    flow,
    group,
    human,
    open_tasks,
)
from trioflow.activities.skills.skill import Skill

BILL = child(input={"amount": ENTERED})


@both_ways
@pytest.mark.parametrize("payment", [pay(ENTERED), BILL], ids=["task", "child"])
@pytest.mark.parametrize(("answer", "paid"), [("SEND", [100]), ("RESUME", [100, 900])])
async def test_rework_that_reaches_the_same_call_by_another_route_asks(
    autojump_clock, restarts, payment, answer, paid
):
    routes = (
        "start > enter > small if output.data.amount < 500; enter > large else; small, large > review > end"
    )
    main = flow(routes, {"enter": ENTER, "small": payment, "large": payment, "review": human()})
    async with banking(main, PAYING_CHILD, restarts=restarts) as (run, bank):
        await enter(run, 100)
        await enter_again(run, 900)
        asking = "pay" if payment is BILL else "large"
        assert (await question(run, asking), bank.paid) == (asks_about(100, 900), [100])
        assert "another route" in (await run.task(asking)).escalation.message
        await run.answer(asking, answer)
        await enter_again(run, 100)
        assert bank.paid == paid


@pytest.mark.parametrize("usual", [pay(1), group("start1 > inner > end1", {"inner": pay(1)})])
async def test_a_call_that_rework_adds_is_not_asked_about_one_that_is_yet_to_come(autojump_clock, usual):
    routes = "start > enter > extra if output.data.amount; enter > usual else; extra > usual > review > end"
    main = flow(routes, {"enter": ENTER, "extra": pay(2), "usual": usual, "review": human()})
    async with banking(main) as (run, bank):
        await enter(run, 0)
        await enter_again(run, 2)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review"])


SKIPPED = (
    "start > enter > extra if output.data.amount; enter > check else; extra > check;"
    "check > usual if not outputs.enter.data.amount; check > review else; usual > review > end"
)
TWO_TOOLS = flow(
    "start > a > review > end",
    {"a": agent(*({"skill": name} for name in ("pay", "wire", "mail"))), "review": human()},
)
WIRE, MAIL = [("wire", {"amount": 100})], [("mail", {"amount": 0})]


@both_ways
@pytest.mark.parametrize(("answer", "wired"), [("SEND", []), ("RESUME", [100])])
async def test_a_model_that_pays_through_another_tool_after_rework_asks(
    autojump_clock, restarts, answer, wired
):
    model, other = PlannedModel(paying(100), [], WIRE, []), Bank()
    async with banking(TWO_TOOLS, model=model, skills=wiring(other), restarts=restarts) as (run, bank):
        await run.answer("review", "RETURN", target="a")
        assert (await question(run, "a"), other.paid) == (asks_about(100, 100), [])
        assert "skill:pay" in (await run.task("a")).escalation.message
        await run.answer("a", answer)
        assert (bank.paid, other.paid, await open_tasks(run)) == ([100], wired, ["review"])


async def test_a_model_that_turns_to_another_tool_after_a_lost_reply_asks(autojump_clock):
    model, other = PlannedModel(paying(100), WIRE, []), Bank()
    async with banking(TWO_TOOLS, model=model, skills=wiring(other), faults=[LOST]) as (run, _):
        assert (await question(run, "a"), other.paid) == (asks_about(100, 100), [])


async def test_allowing_one_other_call_does_not_allow_the_next(autojump_clock):
    model, other = PlannedModel(paying(100), [], MAIL, MAIL, WIRE, []), Bank()
    async with banking(TWO_TOOLS, model=model, skills=wiring(other)) as (run, _):
        await run.answer("review", "RETURN", target="a")
        await run.answer("a", "RESUME")
        assert (await question(run, "a"), other.paid) == (asks_about(100, 100), [])


async def test_a_question_names_every_call_that_is_left_behind(autojump_clock):
    model = PlannedModel(MAIL, paying(73), [], WIRE, [])
    async with banking(TWO_TOOLS, model=model, skills=wiring(Bank())) as (run, _):
        await run.answer("review", "RETURN", target="a")
        message = (await run.task("a")).escalation.message
        assert "skill:mail" in message and "skill:pay" in message and "73" in message


async def test_confirming_a_call_to_another_tool_does_not_answer_the_question(autojump_clock):
    tools = agent({"skill": "pay"}, {"skill": "wire", "confirm": True})
    main = flow("start > a > review > end", {"a": tools, "review": human()})
    async with banking(main, model=PlannedModel(paying(100), [], WIRE, []), skills=wiring(Bank())) as (
        run,
        _,
    ):
        await run.answer("review", "RETURN", target="a")
        await run.answer("a", action="approve", data={"amount": 90})
        assert await question(run, "a") == asks_about(100, 90)


async def test_a_model_that_has_repeated_its_payment_is_free_to_use_another_tool(autojump_clock):
    model = PlannedModel(paying(100), [], paying(100), MAIL, [])
    async with banking(TWO_TOOLS, model=model, skills=wiring(Bank())) as (run, bank):
        await run.answer("review", "RETURN", target="a")
        assert (bank.paid, await open_tasks(run)) == ([100], ["review"])


@both_ways
@pytest.mark.parametrize("extra", [pay(2), call("wire", 2), BILL], ids=["same skill", "another", "child"])
async def test_a_call_that_may_yet_be_skipped_is_asked_about(autojump_clock, restarts, extra):
    activities = {"enter": ENTER, "extra": extra, "check": PASS, "usual": pay(1), "review": human()}
    flows, other = (flow(SKIPPED, activities), PAYING_CHILD), Bank()
    async with banking(*flows, skills=wiring(other), restarts=restarts) as (run, bank):
        await enter(run, 0)
        await enter_again(run, 2)
        assert await question(run, "pay" if extra is BILL else "extra") == asks_about(1, 2)
        assert bank.paid + other.paid == [1]


async def test_a_call_that_a_child_may_yet_skip_is_asked_about(autojump_clock):
    routes = "start > pay if not amount; start > end else; pay > end"
    inner = flow(routes, {"pay": pay(1)}, id="child", variables={"amount": {}})
    routes = "start > enter > extra if output.data.amount; enter > usual else; extra > usual > review > end"
    main = flow(routes, {"enter": ENTER, "extra": pay(2), "usual": BILL, "review": human()})
    async with banking(main, inner) as (run, _):
        await enter(run, 0)
        await enter_again(run, 2)
        assert await question(run, "extra") == asks_about(1, 2)


async def test_what_would_have_followed_the_earlier_call_is_not_asked_about_it_again(autojump_clock):
    routes = "start > enter > card if output.data.amount; enter > wire else; card, wire > review > mail > end"
    activities = {
        "enter": ENTER,
        "card": pay(),
        "wire": call("wire"),
        "review": human(),
        "mail": call("mail"),
    }
    async with banking(flow(routes, activities), skills=wiring(Bank())) as (run, _):
        await enter(run, 1)
        await enter_again(run, 0)
        await run.answer("wire", "RESUME")
        await run.answer("review")
        await run.result()


async def test_rework_on_one_branch_is_nothing_to_another(autojump_clock):
    routes = (
        "start > enter, other; enter > pay if output.data.amount; enter > review else; pay > review > end"
    )
    activities = {"enter": ENTER, "pay": pay(1), "review": human(), "other": human(), "fee": pay(2)}
    async with banking(flow(f"{routes}; other > fee > end", activities)) as (run, bank):
        await enter(run, 1)
        await run.answer("review", "RETURN", target="enter")
        await run.answer("other")
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["enter"])


async def test_a_call_left_behind_in_one_match_is_asked_about_in_that_match_alone(autojump_clock):
    routes = "start > hear > enter > pay if output.data.amount; enter > wire else; pay, wire > review > end"
    activities = dict.fromkeys(("review", "hold"), human()) | {"enter": ENTER, "pay": pay(1)}
    activities |= {"hear": event("LISTEN", event="order"), "wire": call("wire", 2)}
    main, other = flow(f"{routes}; start > hold > end", activities), Bank()
    async with banking(main, skills=wiring(other)) as (run, _):
        await run.signal("order")
        await enter(run, 1)
        await enter_again(run, 0)
        assert await question(run, "wire") == asks_about(1, 2)
        await run.signal("order")
        await enter(run, 0)
        assert other.paid == [2]


BEFORE_A_CHOICE = (
    "start > enter > extra if output.data.amount; enter > check else; extra > check;"
    "check > usual if outputs.enter.data.amount < 9; check > review else; usual > review > end"
)


@both_ways
async def test_skipping_a_call_to_something_else_does_not_free_the_earlier_payment(autojump_clock, restarts):
    activities = {"enter": ENTER, "extra": call("mail"), "check": PASS, "usual": pay(1), "review": human()}
    async with banking(flow(BEFORE_A_CHOICE, activities), skills=wiring(Bank()), restarts=restarts) as (
        run,
        bank,
    ):
        await enter(run, 0)
        await enter_again(run, 2)
        await run.answer("extra", "SEND")
        assert (bank.paid, await open_tasks(run)) == ([1], ["review"])


async def streams(ctx, amount):
    await ctx.token("Thinking")


async def passes_its_context_on(ctx, amount):
    await Bank().pay(ctx, amount)


@pytest.mark.parametrize(("function", "waiting"), [(streams, "review"), (passes_its_context_on, "extra")])
async def test_a_skill_is_asked_about_only_if_it_can_read_its_key(autojump_clock, function, waiting):
    activities = {"enter": ENTER, "extra": call("own"), "check": PASS, "usual": pay(1), "review": human()}
    async with banking(flow(BEFORE_A_CHOICE, activities), skills={"own": Skill(function, "own")}) as (
        run,
        bank,
    ):
        await enter(run, 0)
        await enter_again(run, 2)
        assert (bank.paid, await open_tasks(run)) == ([1], [waiting])


async def test_a_flow_whose_id_is_all_digits_is_no_match_of_a_listen(autojump_clock):
    inner = flow("start > pay > end", {"pay": pay("{{ amount }}")}, id="2024", variables={"amount": {}})
    bill = child(input={"amount": ENTERED})
    bill["config"]["flow"] = "2024"
    routes = (
        "start > enter > small if output.data.amount < 5; enter > large else; small, large > review > end"
    )
    main = flow(routes, {"enter": ENTER, "small": bill, "large": bill, "review": human()})
    async with banking(main, inner) as (run, bank):
        await enter(run, 1)
        await enter_again(run, 9)
        assert (await question(run), bank.paid) == (asks_about(1, 9), [1])


def telling(name):
    return event("EMIT", event=name, to="ALL")


@pytest.mark.parametrize(
    ("extra", "usual"),
    [
        (put("https://bank.test/pay"), put("https://bank.test/pay")),
        (put("https://bank.test/mail"), put("https://bank.test/pay")),
        (telling("pay"), telling("pay")),
        (telling("mail"), telling("pay")),
    ],
    ids=["same URL", "another URL", "same signal", "another signal"],
)
async def test_skipping_a_call_settles_no_other_activitys(autojump_clock, extra, usual):
    keys = []

    async def execute(work):
        keys.append(work.key)

    activities = {"enter": ENTER, "extra": extra, "check": PASS, "usual": usual, "review": human()}
    async with banking(flow(BEFORE_A_CHOICE, activities), execute=execute) as (run, _):
        await enter(run, 0)
        await enter_again(run, 2)
        await run.answer("extra", "SEND")
        assert await open_tasks(run) == ["review"]
    first, second = keys
    assert first == second


@pytest.mark.parametrize("mode", ["EACH", "LOOP"])
async def test_a_payment_that_moves_to_an_earlier_batch_asks(autojump_clock, mode):
    def batch(at):
        items = f"outputs.enter.data.amount[{at}]"
        if mode == "EACH":
            return child("EACH", items=f"{{{{ {items} }}}}", input={"amount": "{{ item }}"})
        return child(
            "LOOP", until=f"index + 1 == {items} | length", input={"amount": f"{{{{ {items}[index] }}}}"}
        )

    activities = {"enter": ENTER, "first": batch(0), "second": batch(1), "review": human()}
    async with banking(flow("start > enter > first > second > review > end", activities), PAYING_CHILD) as (
        run,
        bank,
    ):
        await enter(run, [[1], [2, 3]])
        await enter_again(run, [[1, 2], [3]])
        assert (await question(run), sorted(bank.paid)) == (asks_about(2, 2), [1, 2, 3])
