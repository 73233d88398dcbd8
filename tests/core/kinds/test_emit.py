import pytest
import trio

import trioflow
from tests.support import PASS, child, event, flow, gives, group, human, open_tasks, reason, sets, started
from trioflow import Caller
from trioflow.core.state.family import InstanceState

ANN = Caller("ann", ("clerk",))
TO = {"to": {"type": "string"}, "n": {"type": "number", "default": 1}}
SEEN = {"seen": {"type": "array", "default": []}}


def emit(**config):
    return event("EMIT", **{"event": "note", "payload": "{{ n }}"} | config)


def inbox(**config):
    """Collects signals until a person answers."""
    listen = event("LISTEN", event="note", **config) | sets("seen", "{{ output }}", "append")
    return flow("start > listen, h > end", {"listen": listen, "h": human()}, id="inbox", variables=SEEN)


async def seen(run):
    return (await run.state()).variables["seen"]


@pytest.mark.parametrize(
    "routes", ["start > call, wait; call > end2; wait > end", "start > call > wait > end"]
)
async def test_a_child_tells_its_parent_with_no_job_and_can_run_alone(autojump_clock, routes):
    parent = {"call": child(), "wait": event("WAIT", event="note"), "end": gives("{{ outputs.wait }}")}
    told = flow("start > emit > end", {"emit": emit()}, id="child", variables=TO)

    async def no_job(work):
        raise AssertionError(work.job)

    async with started(flow(routes, parent), told, caller=ANN, execute=no_job) as (run, _):
        assert await run.result() == 1
        assert (await run.history("wait"))["emittedBy"].startswith(run.id + ".")
        alone = await run.lab.start("child")
        assert (await alone.history("emit"))["output"] == {"delivered": 0, "filtered": 0, "kept": False}


@pytest.mark.parametrize("to", ["{{ to }}", "all"])
async def test_a_crash_after_the_delivery_does_not_deliver_again(autojump_clock, to):
    sender = flow(
        "start > emit > end",
        {"emit": emit(to=to), "end": gives("{{ outputs.emit }}")},
        variables=TO,
        id="sender",
    )
    async with started(flow("start > end"), inbox(), sender) as (run, _):
        target = await run.lab.start("inbox")
        run.lab.crash_on("flow_hook", stage="onComplete")
        sent = await run.lab.start("sender", {"to": target.id})
        assert (await sent.result())["delivered"] == 1
        assert (run.lab.crashes, (await sent.history("emit"))["attempt"], await seen(target)) == (1, 2, [1])


@pytest.mark.parametrize(
    ("senders", "arrives"),
    [([], False), (["bob"], False), (["ann"], True), (["role:clerk"], True), (["flow:sender"], True)],
)
async def test_senders_apply(autojump_clock, senders, arrives):
    activities = {"emit": emit(to="{{ to }}"), "end2": gives("{{ errors.emit.type }}")}
    sender = flow("start > emit > end; emit ! end2", activities, variables=TO, id="sender")
    async with started(flow("start > end"), inbox(senders=senders), sender) as (run, _):
        target = await run.lab.start("inbox")
        sent = await run.lab.start("sender", {"to": target.id}, caller=ANN)
        assert (await sent.result(), await seen(target)) == (
            (None, [1]) if arrives else ("SignalRefused", [])
        )


async def test_senders_apply_within_the_family(autojump_clock):
    activities = {"emit": emit(), "wait": event("WAIT", event="note", senders=["role:bank"])}
    async with started(flow("start > wait, emit > end", activities, variables=TO), caller=ANN) as (run, _):
        assert "senders" in (await run.task("emit")).escalation.message


@pytest.mark.parametrize("within", [True, False])
async def test_rework_sends_the_same_signal_once_and_asks_about_another(autojump_clock, within):
    activities = {
        "enter": human(fields={"n": {"type": "number"}}) | sets("n", "{{ output.data.n }}"),
        "emit": emit() if within else emit(to="ALL"),
        "review": human(),
        "listen": event("LISTEN", event="note") | sets("seen", "{{ output }}", "append"),
    }
    routes = "start > listen, enter; enter > emit > review > end; listen > end"
    async with started(flow(routes, activities, variables=TO | SEEN)) as (run, _):
        for n in (1, 1):
            await run.answer("enter", data={"n": n})
            await run.answer("review", "RETURN", target="enter")
        await run.answer("enter", data={"n": 2})
        assert (await reason(run, "emit"), await seen(run)) == ("repeated_effect", [1])
        await run.lab.crash()
        await run.answer("emit", "RESUME")
        assert (await seen(run), await open_tasks(run)) == ([1, 2], ["review"])


async def test_rework_that_undoes_both_ends_sends_the_signal_again(autojump_clock):
    activities = {"h": human(), "emit": emit(), "wait": event("WAIT", event="note"), "review": human()}
    async with started(flow("start > h > wait, emit > review > end", activities, variables=TO)) as (run, _):
        for target in ("h", "h", "emit"):
            await run.answer("h")
            await run.answer("review", "RETURN", target=target)
        assert await open_tasks(run) == ["review"]
        assert [len((await run.history(each))["runs"]) for each in ("wait", "emit")] == [2, 3]
        # The last EMIT kept nothing for a WAIT that asks anew.
        await run.answer("review", "RETURN", target="wait")
        assert await open_tasks(run) == []


async def test_a_taker_can_undo_the_run_that_emits(autojump_clock):
    activities = {"p": PASS, "emit": emit(), "wait": event("WAIT", event="note") | sets("n", 1, "add")}
    routes = "start > p > wait, emit; emit > end; wait < p if n < 3; wait > end else"
    async with started(flow(routes, activities, variables=TO)) as (run, _):
        await run.result()
        assert (await run.state()).variables["n"] == 3


@pytest.mark.parametrize("to", [None, "ALL"])
async def test_endless_signalling_meets_the_guard(autojump_clock, to):
    activities = {"listen": event("LISTEN", event="note"), "emit": emit(to=to), "h": human()}
    echo = flow(
        "start > listen, h; listen > emit > end; h > end",
        activities,
        variables=TO,
        guards={"maxSignalChain": 5},
    )
    async with started(echo) as (run, _):
        await run.signal("note")
        assert await reason(run, "emit") == "signal_chain_exceeded"
        assert len((await run.history("emit"))["runs"]) == 5
        await run.answer("emit", "RESUME", grant=2)
        assert len((await run.history("emit"))["runs"]) == 7


async def test_signals_that_multiply_meet_one_guard(autojump_clock):
    activities = {"listen": event("LISTEN", event="note"), "h": human()}
    activities |= dict.fromkeys(("one", "two"), emit(to="ALL"))
    routes = "start > listen, h; listen > one, two > end; h > end"
    async with started(flow(routes, activities, variables=TO, guards={"maxSteps": 100})) as (run, _):
        await run.signal("note")
        for _ in range(2):
            await trio.sleep(60)
            await run.lab.crash()
            state = await run.state()
            (task,) = (each for each in state.tasks if each.escalation)
            assert (state.paused_reason, task.escalation.reason_code) == (
                "HUMAN_ESCALATION",
                "step_limit_exceeded",
            )
            await run.operate("RESUME", confirm_id=task.confirm_id)


async def test_branches_behind_the_step_limit_all_go_on_with_one_answer(autojump_clock):
    async with started(flow("start > a, b, c, d > end", guards={"maxSteps": 1})) as (run, _):
        assert await open_tasks(run) == ["a"]
        await run.answer("a", "RESUME", grant=20)
        await run.result()
        assert {"a", "b", "c", "d"} <= set((await run.state()).outputs)


async def test_a_password_stays_in_its_family(autojump_clock):
    variables = TO | {"pin": {"type": "password"}}
    main = flow(
        "start > emit > end", {"emit": emit(to="ALL", payload={"a": "x {{ pin }}"})}, variables=variables
    )
    async with started(main, variables={"pin": "hunter2hunter2"}) as (run, _):
        assert "holds a password" in (await run.task("emit")).escalation.message


async def test_an_emit_that_a_pause_put_off_is_sent_afterwards(autojump_clock):
    inner = {"h": human(), "emit": emit(), "wait": event("WAIT", event="note")}
    main = flow("start > g > end", {"g": group("start1 > h > emit > wait > end1", inner)}, variables=TO)
    async with started(main) as (run, _):
        await run.operate("PAUSE")
        await run.answer("h")
        await trio.sleep(60)
        assert (await run.operate("RESUME")).status == "completed"


async def test_an_emit_is_no_reason_to_take_a_signal(autojump_clock):
    async with started(flow("start > h > emit > end", {"h": human(), "emit": emit()}, variables=TO)) as (
        run,
        _,
    ):
        with pytest.raises(trioflow.InvalidInput, match="never take"):
            await run.signal("note")


async def test_a_signal_costs_no_more_when_many_matches_are_open(autojump_clock, monkeypatch):
    activities = {"listen": event("LISTEN", event="note"), "each": human(), "h": human()}
    live_runs, looked_at = InstanceState.live_runs, []
    monkeypatch.setattr(
        InstanceState, "live_runs", lambda self: looked_at.extend(self.live) or live_runs(self)
    )
    async with started(flow("start > listen > each > end; start > h > end", activities)) as (run, _):
        costs = []
        for number in range(50):
            looked_at.clear()
            await run.signal("note", number)
            costs.append(len(looked_at))
        assert costs[-1] <= costs[1]
