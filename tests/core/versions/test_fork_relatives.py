"""An original and its forks are one case, so none of them pays unasked while another may pay too."""

import pytest
import trio

import trioflow
from tests.core.bank import banking, pay
from tests.core.versions.test_fork import fork_of
from tests.operating.support import found
from tests.support import PASS, event, flow, human, open_tasks
from trioflow.runtime.forks import FORK_PLANS
from trioflow.runtime.services.retention import prune

MAIN = flow("start > ask > pay > review > end", {"ask": human(), "pay": pay(), "review": human()})


async def warned_of(run):
    """The other instances that the question before its payment names."""
    escalation = (await run.task("pay")).escalation
    assert escalation.reason_code == "repeated_effect"
    assert all(each in escalation.message for each in escalation.relatives)
    return set(escalation.relatives)


@pytest.mark.parametrize("fork_pays_first", [False, True])
async def test_a_live_original_and_its_fork_both_ask(autojump_clock, fork_pays_first):
    async with banking(MAIN) as (run, bank):
        fork = await fork_of(run, "ask")
        await run.lab.crash()
        first, second = (fork, run) if fork_pays_first else (run, fork)
        await first.answer("ask")
        assert (await warned_of(first), bank.paid) == ({second.id}, [])
        await first.answer("pay", "RESUME")
        await second.answer("ask")
        assert (await warned_of(second), bank.paid) == ({first.id}, [100])
        await second.answer("pay", data="paid by the other")
        assert (bank.paid, await open_tasks(second)) == ([100], ["review"])


async def test_a_payment_that_was_allowed_is_retried_and_reworked_unasked(autojump_clock):
    activities = {"ask": human(), "pay": pay() | {"retry": {"attempts": 2}}, "review": human()}
    main = flow("start > ask > pay > review > end", activities)
    async with banking(main, faults=[trioflow.RetryableError()]) as (run, bank):
        await fork_of(run, "ask")
        await run.answer("ask")
        await run.answer("pay", "RESUME")
        await trio.sleep(60)
        await run.answer("review", "RETURN", target="pay")
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([100], 3, ["review"])


async def test_an_original_asks_before_it_retries_a_payment_that_had_not_gone_through(autojump_clock):
    async with banking(MAIN, faults=[trioflow.RetryableError()]) as (run, bank):
        await run.answer("ask")
        fork = await fork_of(run, "pay")
        await fork.answer("pay", "RESUME")
        await run.answer("pay", "RESUME")
        assert (await warned_of(run), bank.paid) == ({fork.id}, [100])


async def test_a_fork_made_during_a_call_is_shown_that_call(autojump_clock):
    async with banking(MAIN, faults=["hang"]) as (run, bank):
        await run.answer("ask")
        fork = await fork_of(run, "pay")
        assert (await warned_of(fork), bank.paid) == ({run.id}, [100])
        assert not (await fork.task("pay")).escalation.earlier_call.succeeded


async def test_an_original_that_goes_back_to_a_payment_which_it_had_skipped_asks(autojump_clock):
    routes = "start > ask > pay if output.action == 'yes'; ask > review else; pay > review > end"
    async with banking(flow(routes, {"ask": human("yes", "no"), "pay": pay(), "review": human()})) as (
        run,
        _,
    ):
        await run.answer("ask", action="no")
        fork = await fork_of(run, "ask")
        await run.answer("review", "RETURN", target="ask")
        await run.answer("ask", action="yes")
        assert await warned_of(run) == {fork.id}


async def test_the_only_live_fork_of_a_finished_instance_asks_nobody(autojump_clock):
    async with banking(MAIN) as (run, bank):
        await run.operate("TERMINATE")
        await (await fork_of(run, "ask")).operate("TERMINATE")
        fork = await fork_of(run, "ask")
        await fork.answer("ask")
        assert (bank.paid, await open_tasks(fork)) == ([100], ["review"])


async def test_two_forks_of_a_finished_instance_and_a_fork_of_one_know_of_each_other(autojump_clock):
    async with banking(MAIN) as (run, bank):
        await run.operate("TERMINATE")
        first, second = await fork_of(run, "ask"), await fork_of(run, "ask")
        forks = [first, second, await fork_of(first, "ask")]
        for fork in forks:
            await fork.answer("ask")
            assert await warned_of(fork) == {each.id for each in forks if each is not fork}
        assert bank.paid == []


async def test_forks_made_at_the_same_moment_do_not_both_pay_unasked(autojump_clock):
    async def fork_and_answer():
        await (await fork_of(run, "ask")).answer("ask")

    async with banking(MAIN) as (run, bank):
        await run.operate("TERMINATE")
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(fork_and_answer)
        assert len(bank.paid) <= 1


async def test_a_fork_is_shown_what_a_finished_fork_of_another_fork_has_paid(autojump_clock):
    async with banking(MAIN) as (run, bank):
        await run.operate("TERMINATE")
        first = await fork_of(run, "ask")
        await first.operate("TERMINATE")
        paying = await fork_of(first, "ask")
        await paying.answer("ask")
        await paying.answer("review")
        last = await fork_of(run, "ask")
        await last.answer("ask")
        assert (await warned_of(last), bank.paid) == (set(), [100])
        assert (await last.task("pay")).escalation.earlier_call.result == "paid 100"


async def test_an_answer_to_a_question_from_before_a_fork_does_not_pay(autojump_clock):
    async with banking(MAIN) as (run, bank):
        first = await fork_of(run, "ask")
        await run.answer("ask")
        second = await fork_of(run, "ask")
        await run.answer("pay", "RESUME")
        assert (await warned_of(run), bank.paid) == ({first.id, second.id}, [])


async def test_a_signal_within_the_instance_asks_nobody(autojump_clock):
    activities = {"ask": human(), "emit": event("EMIT", event="go"), "wait": event("WAIT", event="go")}
    async with banking(flow("start > ask > emit > wait > end", activities)) as (run, _):
        for each in (await fork_of(run, "ask"), run):
            await each.answer("ask")
            await each.result()


async def test_a_dry_run_says_what_would_happen_and_changes_nothing(autojump_clock):
    activities = {"ask": human(), "pay": pay(), "review": human(), "more": pay(5)}
    async with banking(flow("start > ask > pay > review > more > end", activities)) as (run, bank):
        await run.answer("ask")
        plan = await run.instance().fork("pay", dry_run=True)
        assert [each.activity_id for each in plan.kept] == ["start", "ask"]
        assert ([each.activity_id for each in plan.started], plan.relatives) == (["pay"], [run.id])
        [asked] = plan.asks
        assert (asked.activity_id, asked.call, asked.input) == ("pay", "skill:pay", {"amount": 100})
        with pytest.raises(trioflow.InvalidInput, match="nope"):
            await run.instance().fork("pay", {"nope": 1}, dry_run=True)
        await run.answer("review")
        assert (bank.paid, len((await run.lab.engine.instances()).items)) == ([100, 5], 1)
        plan = await run.instance().fork("review", dry_run=True)
        assert ([each.activity_id for each in plan.asks], plan.relatives) == (["more"], [])


async def test_a_repeated_request_is_not_taken_for_another_fork(autojump_clock):
    async with banking(MAIN) as (run, _):
        [fork_id] = {(await run.instance().fork("ask", idempotency_key="once")).id for _ in range(2)}
        await run.answer("ask")
        assert await warned_of(run) == {fork_id}


async def test_a_fork_asks_if_a_relative_has_been_pruned_unread(autojump_clock):
    async with banking(MAIN) as (run, _):
        first, engine = await fork_of(run, "ask"), run.lab.engine
        await first.operate("TERMINATE")
        await trio.sleep(1)
        assert await prune(engine.store, engine.files, engine.host.now_ms()) == (1, 0)
        await run.operate("TERMINATE")
        second = await fork_of(run, "ask")
        await second.answer("ask")
        assert await warned_of(second) == {first.id}


async def test_repeats_of_a_request_that_is_still_under_way_make_one_fork(autojump_clock):
    async def fork():
        made.add((await run.instance().fork("ask", idempotency_key="once")).id)

    made = set()
    async with banking(MAIN) as (run, _):
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(fork)
        await run.answer("ask")
        assert (len(made), await warned_of(run)) == (1, made)


@pytest.mark.parametrize("key", [None, "once"])
@pytest.mark.parametrize("crashes", [False, True])
async def test_an_announced_fork_is_made_though_its_request_is_cut_short(autojump_clock, crashes, key):
    async with banking(MAIN) as (run, _):
        host = run.lab.engine.host
        deliver = host.deliver

        async def stop_after_telling(request, receipt_key):
            await deliver(request, receipt_key)
            host.deliver = deliver
            scope.cancel()
            await trio.sleep_forever()

        host.deliver = stop_after_telling
        with trio.CancelScope() as scope:
            await run.instance().fork("ask", idempotency_key=key)
        assert await found(run.lab.engine) == [run.id]
        if crashes:
            await run.lab.crash()
        repeated = key and await run.instance().fork("ask", idempotency_key=key)
        await trio.sleep(10)
        await run.answer("ask")
        [fork_id] = await warned_of(run)
        assert set(await found(run.lab.engine)) == {run.id, fork_id}
        assert not repeated or repeated.id == fork_id
        assert not await run.lab.engine.store.record_keys(FORK_PLANS)


@pytest.mark.parametrize("namesake", [PASS, human(), {"type": "TASK", "config": {"skill": "look"}}])
async def test_a_migrated_fork_asks_though_the_payments_old_id_now_means_other_work(autojump_clock, namesake):
    edited = flow(
        "start > ask > charge > pay > review > end",
        {"ask": human(), "charge": pay(), "pay": namesake, "review": human()},
    )
    async with banking(MAIN) as (run, bank):
        await run.answer("ask")
        await run.answer("review")
        fork = await fork_of(run, "ask")
        await run.lab.engine.flows.deploy("main", edited.text)
        await fork.instance().migrate(renames={"pay": "charge"})
        await fork.answer("ask")
        assert bank.paid == [100]
        assert (await fork.task("charge")).escalation.earlier_call.result == "paid 100"
