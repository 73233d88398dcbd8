"""Children, a LISTEN's matches and the arrivals at a `join: EACH` each keep their own keys."""

import pytest

from tests.core.bank import banking, pay
from tests.core.work.paying import (
    ENTER,
    ENTERED,
    LOST,
    PAYING_CHILD,
    asks_about,
    both_ways,
    enter,
    enter_again,
    question,
    with_rework,
)
from tests.support import (
    PASS,
    child,
    event,
    flow,
    gives,
    human,
    open_tasks,
    work,
)


def batch(**config):
    each = child("EACH", items=ENTERED, input={"amount": "{{ item }}"}, **config)
    return flow("start > enter > each > review > end", {"enter": ENTER, "each": each, "review": human()})


@both_ways
async def test_children_that_have_ended_are_found_in_any_order(autojump_clock, restarts):
    async with banking(batch(), PAYING_CHILD, restarts=restarts) as (run, bank):
        await enter(run, [1, 2, 2, 3])
        await enter_again(run, [4, 3, 2, 1, 2])
        assert (sorted(bank.paid), await open_tasks(run)) == ([1, 2, 2, 3, 4], ["review"])
        await enter_again(run, [1, 2, 2, 30, 4])
        assert await question(run) == asks_about(3, 30)


async def test_an_edited_item_whose_payment_is_unchanged_pays_once(autojump_clock):
    each = child("EACH", items=ENTERED, input={"amount": "{{ item.amount }}"})
    main = flow("start > enter > each > review > end", {"enter": ENTER, "each": each, "review": human()})
    async with banking(main, PAYING_CHILD) as (run, bank):
        await enter(run, [{"amount": 1, "note": "typo"}])
        await enter_again(run, [{"amount": 1, "note": "mended"}])
        assert (bank.paid, await open_tasks(run)) == ([1], ["review"])


async def test_one_childs_unknown_outcome_is_nothing_to_its_siblings(autojump_clock):
    routes = "start > pay > end; pay ! end"
    lenient = flow(routes, {"pay": pay("{{ amount }}")}, id="child", variables={"amount": {}})
    async with banking(batch(concurrency=1), lenient, faults=[LOST]) as (run, bank):
        await enter(run, [1, 1, 2])
        assert (bank.paid, await open_tasks(run)) == ([1, 1, 2], ["review"])


async def test_a_retry_of_failed_children_pays_each_once_and_asks_nobody(autojump_clock):
    failed = set()

    async def flaky(amount, fails_for):
        if amount == fails_for and amount not in failed:
            failed.add(amount)
            raise ValueError("once")

    activities = {
        "before": work(skill="flaky", amount="{{ amount }}", fails_for=1),
        "pay": pay("{{ amount }}"),
        "after": work(skill="flaky", amount="{{ amount }}", fails_for=2),
    }
    options = {"id": "child", "variables": {"amount": {}}, "guards": {"onTrip": "FAIL"}}
    each = child("EACH", items=[1, 2, 3], input={"amount": "{{ item }}"}, concurrency=1)
    flows = (
        flow("start > each > end", {"each": each | {"retry": {"attempts": 2}}}),
        flow("start > before > pay > after > end", activities, **options),
    )
    async with banking(*flows, skills={"flaky": flaky}) as (run, bank):
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([2, 3, 1], 4)


async def test_the_rounds_of_a_loop_of_children_are_found_by_input(autojump_clock):
    amount = "{{ outputs.enter.data.amount[index] }}"
    loop = child("LOOP", input={"amount": amount}, until="index + 1 == outputs.enter.data.amount | length")
    main = flow("start > enter > loop > review > end", {"enter": ENTER, "loop": loop, "review": human()})
    async with banking(main, PAYING_CHILD) as (run, bank):
        await enter(run, [1, 2, 2])
        await enter_again(run, [2, 1, 2, 2])
        assert (bank.paid, await open_tasks(run)) == ([1, 2, 2, 2], ["review"])


async def test_the_matches_of_a_listen_keep_their_own_keys(autojump_clock):
    activities = {"hear": event("LISTEN", event="order"), "pay": pay(5), "review": human(), "hold": human()}
    async with banking(flow("start > hear > pay > review > end; start > hold > end", activities)) as (
        run,
        bank,
    ):
        await run.signal("order")
        await run.answer("review", "RETURN", target="pay")
        await run.signal("order")
        assert (bank.paid, len(bank.keys)) == ([5, 5], 3)


@both_ways
async def test_rework_to_before_a_listen_finds_the_calls_of_finished_matches(autojump_clock, restarts):
    activities = {"enter": ENTER, "hear": event("LISTEN", event="order"), "pay": pay(5), "review": human()}
    main = flow("start > enter > hear > pay > end; enter > review > end", activities)
    async with banking(main, restarts=restarts) as (run, bank):
        await enter(run, 0)
        for _ in range(4):
            await run.signal("order")
        await enter_again(run, 0)
        await run.signal("order")
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([5] * 5, 9, ["review"])


ARRIVALS = flow(
    "start > open > a, b > each > pay > review > end",
    dict.fromkeys(("open", "review"), human())
    | dict.fromkeys("ab", ENTER)
    | {
        "each": PASS | {"join": "EACH"},
        "pay": pay("{{ (outputs.a | default(none) or outputs.b).data.amount }}"),
    },
)


async def arrive(run, **amounts):
    for activity, amount in amounts.items():
        await run.answer(activity, data={"amount": amount})


async def return_first_review(run, target):
    review = next(task for task in (await run.state()).tasks if task.activity_id == "review")
    await run.operate("RETURN", confirm_id=review.confirm_id, target=target)


@both_ways
async def test_arrivals_that_come_again_in_another_order_keep_their_keys(autojump_clock, restarts):
    async with banking(ARRIVALS, restarts=restarts) as (run, bank):
        await run.answer("open")
        await arrive(run, a=1, b=2)
        await return_first_review(run, "open")
        await run.answer("open")
        await arrive(run, b=2, a=1)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review", "review"])


async def test_an_arrival_that_another_overtakes_in_its_rework_pays_once(autojump_clock):
    async with banking(ARRIVALS) as (run, bank):
        await run.answer("open")
        await arrive(run, a=1)
        await return_first_review(run, "a")
        await arrive(run, b=2)
        await run.answer("pay", "RESUME")
        await arrive(run, a=1)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review", "review"])


async def test_an_arrival_that_comes_again_in_another_place_with_another_amount_asks(autojump_clock):
    async with banking(ARRIVALS) as (run, bank):
        await run.answer("open")
        await arrive(run, a=1, b=2)
        await return_first_review(run, "open")
        await run.answer("open")
        await arrive(run, b=2, a=3)
        assert (await question(run), bank.paid) == (asks_about(1, 3), [1, 2])


async def test_rework_within_one_arrival_is_nothing_to_the_next(autojump_clock):
    activities = dict.fromkeys(("a", "b", "review"), human()) | {"enter": ENTER, "pay": pay(ENTERED)}
    routes = "start > a, b > each > enter > pay > review > end"
    async with banking(flow(routes, activities | {"each": PASS | {"join": "EACH"}})) as (run, bank):
        await run.answer("a")
        await enter(run, 1)
        await run.answer("review", "RETURN", target="enter")
        await run.answer("b")
        first, second = (await run.state()).tasks
        await run.operate("SEND", confirm_id=second.confirm_id, data={"amount": 2})
        await run.operate("SEND", confirm_id=first.confirm_id, data={"amount": 3})
        assert (await question(run), bank.paid) == (asks_about(1, 3), [1, 2])


@both_ways
async def test_the_next_round_of_a_loop_does_not_take_a_doubtful_key(autojump_clock, restarts):
    inner = flow("start > pay > end; pay ! end", {"pay": pay()}, id="child")
    main = flow("start > loop > end", {"loop": child("LOOP", until="index == 2")})
    async with banking(main, inner, faults=[LOST], restarts=restarts) as (run, bank):
        assert await question(run) == asks_about(100, 100)
        await run.answer("pay", "RESUME")
        await run.result()
        assert bank.paid == [100, 100, 100]


@pytest.mark.parametrize("mode", ["CALL", "EACH"])
async def test_a_backward_route_that_undoes_a_failure_in_a_child_asks(autojump_clock, mode):
    activities = {"pay": pay(), "book": work(fails=1), "end2": gives("failed")}
    inner = flow("start > pay > book > end; book ! end2", activities, id="child")
    order = child("EACH", items=[1]) if mode == "EACH" else child()
    main = flow("start > order; order < order if 'failed' in output; order > end else", {"order": order})
    async with banking(main, inner) as (run, bank):
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])


async def test_a_backward_route_that_undoes_a_failure_that_a_person_moved_past_asks(autojump_clock):
    routes = "start > pay > book; book < pay if output == 'bad'; book > end else"
    async with banking(flow(routes, {"pay": pay(), "book": work(fails=1)})) as (run, bank):
        await run.answer("book", "SEND", data="bad")
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])


def invoices(back, work_routes="hear > pay > review"):
    activities = {"hear": event("LISTEN", event="invoice"), "pay": pay("{{ outputs.hear }}"), "hold": human()}
    activities |= {"review": human("ok", "redo"), "wire": pay(0)}
    routes = f"start > hear, hold; hold > end; {work_routes}; review > end if output.action == 'ok'"
    return flow(f"{routes}; review {back} hear else", activities)


@both_ways
async def test_any_later_match_can_redo_one_that_went_back_to_its_listen(autojump_clock, restarts):
    async with banking(invoices("<<"), restarts=restarts) as (run, bank):
        await run.signal("invoice", 10)
        await run.answer("review", action="redo")
        await run.signal("invoice", 7)
        assert await question(run) == asks_about(10, 7)
        await run.answer("pay", "RESUME")
        for amount in (8, 10):
            await run.signal("invoice", amount)
        assert (bank.paid, len(bank.keys)) == ([10, 7, 8], 4)
        await run.signal("invoice", 10)
        assert bank.paid == [10, 7, 8, 10]


@pytest.mark.parametrize("is_loop", [False, True])
async def test_a_match_that_goes_back_to_its_listen_must_say_why(autojump_clock, is_loop):
    async with banking(with_rework(invoices("<"), False) if is_loop else invoices("<")) as (run, bank):
        await run.signal("invoice", 10)
        await run.answer("review", action="redo")
        await run.signal("invoice", 10)
        expected = ([10, 10], ["hold", "review"]) if is_loop else ([10], ["hold", "pay"])
        assert (bank.paid, await open_tasks(run)) == expected


async def test_a_later_match_that_pays_another_way_asks_once(autojump_clock):
    main = invoices("<<", "hear > pay if output < 50; hear > wire else; pay, wire > review")
    async with banking(main) as (run, bank):
        await run.signal("invoice", 10)
        await run.answer("review", action="redo")
        await run.signal("invoice", 60)
        assert await question(run, "wire") == asks_about(10, 0)
        await run.answer("wire", "RESUME")
        await run.signal("invoice", 70)
        assert bank.paid == [10, 0, 0]


async def test_rework_of_an_each_does_not_take_the_key_of_what_may_be_an_earlier_round(autojump_clock):
    routes = "start > each > review; review > end if output.action == 'ok'; review < each else"
    each = child("EACH", items=[5], input={"amount": "{{ item }}"})
    async with banking(flow(routes, {"each": each, "review": human("ok", "more")}), PAYING_CHILD) as (
        run,
        bank,
    ):
        await run.answer("review", action="more")
        await run.answer("pay", "INTERVENE_EXCEPTION", target="end")
        await run.answer("review", "RETURN", target="each")
        assert (await question(run), len(bank.keys)) == (asks_about(5, 5), 1)
