import pytest
import trio

import trioflow
from tests.support import child, event, flow, gives, human, sets, started, status, work
from trioflow import Caller
from trioflow.core.commands import Signal
from trioflow.core.state.callers import ADMIN
from trioflow.runtime.actor.mailbox import read_receipt

WAITING = {
    "wait": event("WAIT", event="paid", filter="payload.n > 1", senders=["role:bank"]),
    "end": gives("{{ outputs.wait }}"),
}
WAIT = flow("start > wait > end", WAITING)
BANK = Caller("teller", ("bank",))


async def test_a_signal_wakes_an_instance_that_has_left_memory(autojump_clock):
    async with started(WAIT) as (run, _):
        await run.lab.crash()
        assert (run.lab.engine.host.actors, await status(run)) == ({}, "running")
        assert await run.signal("paid", {"n": 1}, caller=BANK) == 0
        assert await run.signal("paid", {"n": 2}, caller=BANK) == 1
        assert await run.result() == {"n": 2}
        hooks = await run.log("flow_hook")
        assert [each.stage for each in hooks] == ["onRegistered", "onMatched", "onEvent", "onComplete"]
        assert (hooks[0].state, hooks[1].pending_event_inst_id) == (
            "EVENT_WAITING",
            hooks[1].activity_inst_id,
        )
        with pytest.raises(trioflow.Conflict, match="already ended"):
            await run.signal("paid", {"n": 2})


async def test_a_signal_is_refused_from_a_stranger_and_with_a_payload_that_the_filter_cannot_read(
    autojump_clock,
):
    async with started(WAIT) as (run, _):
        before = await run.state()
        with pytest.raises(trioflow.Forbidden):
            await run.signal("paid", {"n": 2}, caller=Caller("stranger"))
        with pytest.raises(trioflow.InvalidInput, match="filter"):
            await run.signal("paid", {"m": 2})
        assert await run.state() == before


async def test_a_signal_to_an_instance_is_kept_and_a_broadcast_is_not(autojump_clock):
    async with started(flow("start > h > wait > end", WAITING | {"h": human()})) as (run, _):
        assert await run.lab.engine.signal("paid", {"n": 5}) == 0
        await run.signal("paid", {"n": 3})
        await run.signal("paid", {"n": 4})
        await run.lab.crash()
        assert (await run.answer("h")).result == {"n": 3}


async def test_kept_signals_have_a_limit(autojump_clock):
    async with started(WAIT, settings=trioflow.Settings(limits=trioflow.Limits(kept_signals=1))) as (run, _):
        await run.signal("paid", {"n": 0})
        with pytest.raises(trioflow.Overloaded, match="kept_signals"):
            await run.signal("paid", {"n": 0})


async def test_a_repeated_broadcast_reaches_nobody_new(autojump_clock):
    async with started(WAIT) as (run, _):
        second = await run.lab.start("main")
        assert await run.lab.engine.signal("paid", {"n": 2}, idempotency_key="k") == 2
        third = await run.lab.start("main")
        assert await run.lab.engine.signal("paid", {"n": 2}, idempotency_key="k") == 2
        assert [await status(each) for each in (run, second, third)] == ["completed", "completed", "running"]


async def test_a_signal_to_the_root_reaches_a_child(autojump_clock):
    async with started(
        flow("start > sub > end", {"sub": child()}), flow("start > wait > end", WAITING, id="child")
    ) as (run, _):
        await run.signal("paid", {"n": 2})
        assert await status(run) == "completed"


async def test_a_listen_keeps_nothing_alive_but_its_branches_do(autojump_clock):
    activities = {
        "h": human(),
        "listen": event("LISTEN", event="note") | sets("all", "{{ output }}", "append"),
        "read": human(),
    }
    main = flow(
        "start > h > end; start > listen > read > end", activities, variables={"all": {"default": []}}
    )
    async with started(main) as (run, _):
        await run.signal("note", "a")
        assert (await run.answer("h")).status == "paused"
        state = await run.answer("read")
        assert (state.status, state.variables["all"]) == ("completed", ["a"])
        assert await run.lab.engine.store.subscribers("note") == []


async def test_a_timer_holds_its_branch_across_restarts(autojump_clock):
    async with started(flow("start > wait > end", {"wait": event("TIMER", duration="3d")})) as (run, _):
        await trio.sleep(86_400)
        await run.lab.crash(down_for_seconds=86_400)
        await run.result()
        assert trio.current_time() == pytest.approx(3 * 86_400)


async def test_a_match_meets_its_own_work_at_a_join_and_not_the_main_lines(autojump_clock):
    routes = "start > listen, a; listen > a, join; a > join > hold > end"
    activities = {"listen": event("LISTEN", event="ping"), "a": work(seconds=10), "hold": human()}
    async with started(flow(routes, activities)) as (run, calls):
        await trio.sleep(5)
        await run.signal("ping")
        await trio.sleep(7)
        assert calls.names == ["a", "a"]
        await trio.sleep(10)
        assert calls.names == ["a", "a", "join", "join"]


def told(delivery):
    return delivery.delivered, delivery.filtered, delivery.kept


async def test_the_reply_tells_kept_from_filtered_and_again_after_a_restart(autojump_clock):
    async with started(flow("start > h > wait > end", WAITING | {"h": human()})) as (run, _):
        assert told(await run.signal("paid", {"n": 0})) == (0, 0, True)
        await run.answer("h")
        assert told(await run.signal("paid", {"n": 1}, idempotency_key="k")) == (0, 1, True)
        await run.lab.crash()
        assert told(await run.signal("paid", {"n": 1}, idempotency_key="k")) == (0, 1, True)
        assert told(await run.lab.engine.signal("paid", {"n": 1})) == (0, 1, False)
        assert told(await run.signal("paid", {"n": 2})) == (1, 0, False)


@pytest.mark.parametrize(("count", "kept"), [(0, True), (2, False)])
def test_a_receipt_of_format_1_holds_only_the_count(count, kept):
    reply = read_receipt(Signal(BANK, "a", "paid", None), b'[["signal","a","paid"],%d]' % count)
    assert told(reply) == (count, 0, kept)


async def test_a_name_that_the_instance_can_never_take_is_refused(autojump_clock):
    main = flow("start > sub > wait > end", WAITING | {"sub": child()})
    built = event("WAIT", event="order-{{ userId }}-sent")
    async with started(main, flow("start > wait > end", {"wait": built}, id="child")) as (run, _):
        before = await run.state()
        for caller in (ADMIN, BANK):
            with pytest.raises(trioflow.InvalidInput, match="did you mean 'paid'") as refused:
                await run.signal("payd", caller=caller)
            assert refused.value.code == "unknown_signal"
        with pytest.raises(trioflow.Forbidden):
            await run.signal("payd", caller=Caller("stranger"))
        for name, to in [("ordre-1-sent", run.id), ("paid", before.children[0].process_inst_id)]:
            with pytest.raises(trioflow.InvalidInput, match="never take"):
                await run.lab.engine.signal(name, instance_id=to)
        assert await run.state() == before
        assert (await run.signal("order-1-sent")).kept


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("is_early", [False, True])
async def test_senders_are_expanded(autojump_clock, in_child, is_early):
    wait, ann = event("WAIT", event="go", senders=["{{ userId }}"]), Caller("ann")
    main = flow("start > h > wait > end", {"h": human(), "wait": child() if in_child else wait})
    async with started(main, flow("start > wait > end", {"wait": wait}, id="child"), caller=ann) as (run, _):
        if not is_early:
            await run.answer("h")
        await run.lab.crash()
        with pytest.raises(trioflow.Forbidden):
            await run.signal("go", caller=Caller("bob"))
        assert (await run.signal("go", caller=ann)).kept == is_early
        if is_early:
            await run.answer("h")
        assert await status(run) == "completed"


async def test_senders_can_come_from_an_output_and_must_be_names(autojump_clock):
    activities = {
        "find": work(value="{{ who }}"),
        "wait": event("WAIT", event="go", senders=["{{ outputs.find }}"]),
    }
    main = flow("start > find > wait > end", activities, variables={"who": {"type": "any"}})
    async with started(main, variables={"who": ["ann", "role:bank"]}) as (run, _):
        assert await run.signal("go", caller=BANK) == 1
        wrong = await run.lab.start("main", {"who": 7})
        assert "`senders` must come to" in (await wrong.task("wait")).escalation.message


async def test_the_sender_is_told_of_text_that_spells_the_number_in_the_filter(autojump_clock):
    wait = event("WAIT", event="paid", filter="payload.order == order")
    main = flow("start > wait > end", {"wait": wait}, variables={"order": {"default": 123}})
    async with started(main) as (run, _):
        assert told(await run.signal("paid", {"order": "124"})) == (0, 1, True)
        with pytest.raises(trioflow.InvalidInput, match=r"number that it spells.*\| string") as refusal:
            await run.signal("paid", {"order": "123"})
        assert refusal.value.code == "invalid_payload"
        assert "number that it spells" in (await run.lab.engine.signal("paid", {"order": "123"})).error
        assert "number that it spells" in (await run.task("wait")).escalation.message


async def test_a_kept_signal_that_the_filter_cannot_read_does_not_block_its_correction(autojump_clock):
    main = flow("start > first > wait > end", WAITING | {"first": human()})
    async with started(main) as (run, _):
        assert (await run.signal("paid", {"n": "2"})).kept
        await run.instance().operate(
            "SEND", confirm_id=(await run.task("first")).confirm_id, action="confirm"
        )
        task = await run.task("wait")
        assert "payload.n > 1" in task.escalation.message
        assert (await run.signal("paid", {"n": 2})).kept
        await run.instance().operate("RESUME", confirm_id=task.confirm_id)
        with trio.fail_after(60):
            assert await run.result() == {"n": 2}


async def test_kept_payloads_that_the_filter_cannot_read_fail_the_wait_only_once(autojump_clock):
    async with started(flow("start > h > wait > end", WAITING | {"h": human()})) as (run, _):
        for payload in ({"m": 1}, "text"):
            await run.signal("paid", payload)
        await run.answer("h")
        task = await run.task("wait")
        assert "unknown key 'n'" in task.escalation.message
        await run.lab.crash()
        assert (await run.operate("RESUME", confirm_id=task.confirm_id)).tasks == []
        await run.signal("paid", {"n": 2})
        assert await run.result() == {"n": 2}


async def test_a_kept_payload_that_cannot_be_read_does_not_hide_a_good_one(autojump_clock):
    async with started(flow("start > h > wait > end", WAITING | {"h": human()})) as (run, _):
        for payload in ({"m": 1}, {"n": 2}):
            await run.signal("paid", payload)
        assert (await run.answer("h")).result == {"n": 2}


async def test_a_kept_signal_is_taken_once_the_filters_variable_is_corrected(autojump_clock):
    activities = WAITING | {"h": human(), "wait": event("WAIT", event="paid", filter="payload.n > least")}
    async with started(flow("start > h > wait > end", activities, variables={"least": {}})) as (run, _):
        await run.signal("paid", {"n": 2})
        await run.answer("h")
        task = await run.task("wait")
        await run.operate("INTERVENE_EXCEPTION", confirm_id=task.confirm_id, variables={"least": 1})
        assert await run.result() == {"n": 2}


async def test_a_refusal_quotes_the_instances_data_only_to_those_who_may_see_it(autojump_clock):
    wait = event("WAIT", event="paid", filter="debts[payload.who] > 0", senders=["role:bank"])
    main = flow("start > wait > end", {"wait": wait}, variables={"debts": {}})
    async with started(main, variables={"debts": {"margaret": 5}}) as (run, _):
        for caller in (ADMIN, BANK):
            with pytest.raises(trioflow.InvalidInput, match=r"debts\[payload") as refused:
                await run.signal("paid", {"who": "margarit"}, caller=caller)
            assert ("margaret" in str(refused.value)) is (caller is ADMIN)
    async with started(WAIT) as (run, _):
        with pytest.raises(trioflow.InvalidInput, match="unknown key 'n'"):
            await run.signal("paid", {}, caller=BANK)
