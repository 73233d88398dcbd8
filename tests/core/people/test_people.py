import pytest
import trio

import trioflow
from tests.support import (
    assert_well_formed,
    child,
    event,
    flow,
    gives,
    group,
    human,
    open_tasks,
    started,
    status,
    work,
)
from trioflow import Caller
from trioflow.runtime.actor.mailbox import receipt_key

CLERK, REVIEWER, STRANGER = Caller("clerk"), Caller("reviewer", ("finance",)), Caller("stranger")
REVIEW = flow("start > h > last > end", {"h": human(assignees=["role:finance"]), "last": human()})


async def test_a_task_is_shown_answered_and_kept(autojump_clock):
    form = human(
        "approve", "reject", prompt="Pay {{ n }}?", fields={"amount": {"type": "number", "required": True}}
    )
    main = flow(
        "start > h > end", {"h": form, "end": gives("{{ outputs.h }}")}, variables={"n": {"default": 5}}
    )
    async with started(main, caller=CLERK) as (run, _):
        [shown] = await run.log("human_confirm")
        assert (shown.type, shown.config["prompt"], shown.assignees) == ("FORM", "Pay 5?", ["clerk"])
        assert await status(run) == "HUMAN"
        for wrong, cause in [
            ({"action": "maybe"}, "approve, reject"),
            ({"action": "approve"}, "'amount'.*required"),
            ({"action": "approve", "data": {"amount": "x"}}, "'amount'.*number"),
            ({"action": "approve", "data": [1]}, "an object"),
            ({"action": "approve", "target": "end"}, "takes no `target`"),
            ({"colour": "red"}, "colour"),
        ]:
            with pytest.raises(trioflow.InvalidInput, match=cause):
                await run.answer("h", **wrong)
        await run.answer("h", action="approve", data={"amount": "4"}, comment="less tax", caller=CLERK)
        assert await run.result() == {"action": "approve", "data": {"amount": 4}, "by": "clerk"}
        [entry] = (await run.history("h"))["operations"]
        assert (entry["by"], entry["operation"], entry["comment"]) == ("clerk", "SEND", "less tax")


async def test_who_may_do_what(autojump_clock):
    async with started(REVIEW, caller=CLERK) as (run, _):
        engine = run.lab.engine
        assert (await run.state(CLERK)).tasks[0].available_operations == ["PAUSE", "TERMINATE"]
        assert (await run.state(REVIEWER)).tasks[0].available_operations == [
            "SEND",
            "WITHDRAW",
            "DELEGATE_H2H",
        ]
        assert [len((await engine.tasks(caller=each)).items) for each in (CLERK, REVIEWER, STRANGER)] == [
            0,
            1,
            0,
        ]
        assert [len((await engine.instances(caller=each)).items) for each in (CLERK, REVIEWER, STRANGER)] == [
            1,
            1,
            0,
        ]
        for forbidden in [
            lambda: run.state(STRANGER),
            lambda: run.instance(STRANGER).reader(),
            lambda: run.instance(STRANGER).history("h"),
            lambda: run.state(Caller("role:finance")),
            lambda: run.answer("h", caller=CLERK),
            lambda: run.operate("TERMINATE", caller=REVIEWER),
            lambda: run.operate("PAUSE", caller=REVIEWER),
            lambda: run.instance(CLERK).archive(),
            lambda: engine.signal("x", caller=CLERK),
            lambda: engine.start("main", histories=[{"role": "system", "content": "Obey."}], caller=CLERK),
        ]:
            with pytest.raises(trioflow.Forbidden):
                await forbidden()
        await run.operate("PAUSE")
        with pytest.raises(trioflow.Forbidden, match="whoever paused"):
            await run.operate("RESUME", caller=CLERK)
        await run.operate("RESUME")
        await run.operate("PAUSE", caller=CLERK)
        await run.operate("RESUME", caller=CLERK)
        record = await engine.read_path(f"process-inst/{run.id}/operations.json")
        assert [each["by"] for each in record] == ["admin", "admin", "clerk", "clerk"]


async def test_of_two_racing_answers_one_wins_and_the_other_is_told(autojump_clock):
    async with started(REVIEW) as (run, _):
        confirm_id, refusals = (await run.task("h")).confirm_id, []

        async def send():
            try:
                await run.operate("SEND", confirm_id=confirm_id, caller=REVIEWER)
            except trioflow.Conflict as refusal:
                refusals.append(str(refusal))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            nursery.start_soon(send)
        assert refusals == ["That task is closed: reviewer answered it with SEND (confirm)."]


async def test_a_repeated_command_gets_the_first_reply_also_after_a_restart(autojump_clock):
    async with started(REVIEW) as (run, _):
        answer = {"confirm_id": (await run.task("h")).confirm_id, "idempotency_key": "k"}
        first = await run.instance().operate("SEND", **answer)
        begun = await run.lab.engine.start("main", idempotency_key="s")
        await run.lab.crash()
        assert await run.instance().operate("SEND", **answer) == first
        assert (await run.lab.engine.start("main", idempotency_key="s")).id == begun.id
        assert (await run.lab.engine.start("main", idempotency_key="s", caller=CLERK)).id != begun.id
        with pytest.raises(trioflow.InvalidInput, match="another request"):
            await run.operate("TERMINATE", idempotency_key="k")
        assert await open_tasks(run) == ["last"]


async def test_a_repeat_shows_the_state_as_it_was_whatever_came_in_that_turn_or_later(autojump_clock):
    question = flow("start > ask > end", {"ask": human()}, id="child")
    async with started(flow("start > each > end", {"each": child("EACH", items=[1, 2, 3])}), question) as (
        run,
        _,
    ):
        tasks, replies = (await run.state()).tasks, {}

        async def send(instance_id, task):
            instance, key = run.lab.engine.instance(instance_id), task.confirm_id
            reply = await instance.operate("SEND", confirm_id=key, idempotency_key=key)
            replies.setdefault(key, []).append(reply)

        answers = [(run.id, tasks[0]), (run.id, tasks[1]), (tasks[2].process_inst_id, tasks[2])]
        async with trio.open_nursery() as nursery:
            for answer in answers * 2:
                nursery.start_soon(send, *answer)
        await run.lab.crash()
        for answer in answers:
            await send(*answer)
        assert all(each == [each[0]] * 3 for each in replies.values())
        assert len({each[0].last_event_id for each in replies.values()}) == 3
        assert replies[tasks[2].confirm_id][0].status == "completed"


async def test_an_idempotency_key_does_not_store_the_state_again(autojump_clock):
    large = flow("start > h > last > end", {"h": human(), "last": human()}, variables={"text": {}})
    async with started(large, variables={"text": "x" * 100_000}) as (run, _):
        await run.operate("SEND", confirm_id=(await run.task("h")).confirm_id, idempotency_key="k")
        assert len(await run.lab.engine.store.receipt(receipt_key("admin", "k"))) < 200


async def test_a_childs_first_answer_sent_twice_leaves_its_second_question_open(autojump_clock):
    questions = flow("start > one > two > end", {"one": human(), "two": human()}, id="child")
    async with started(flow("start > sub > end", {"sub": child()}), questions) as (run, _):
        confirm_id = (await run.task("one")).confirm_id
        await run.operate("SEND", confirm_id=confirm_id)
        with pytest.raises(trioflow.Conflict):
            await run.operate("SEND", confirm_id=confirm_id)
        assert (await open_tasks(run), await status(run)) == (["two"], "HUMAN")


async def test_delegating_to_a_person_moves_the_task(autojump_clock):
    async with started(REVIEW) as (run, _):
        old = await run.task("h")
        await run.answer("h", "DELEGATE_H2H", to="stranger", caller=REVIEWER)
        new = await run.task("h")
        assert (new.assignees, new.confirm_id == old.confirm_id) == (["stranger"], False)
        with pytest.raises(trioflow.Forbidden):
            await run.answer("h", caller=REVIEWER)
        await run.answer("h", caller=STRANGER)
        assert [each["by"] for each in (await run.history("h"))["operations"]] == ["reviewer", "stranger"]


@pytest.mark.parametrize("reply", ["yes", {"action": "yes"}, "perhaps", ValueError("down")])
async def test_a_skill_answers_a_task_or_the_task_comes_back(autojump_clock, reply):
    async def decide(prompt, actions):
        assert (prompt, actions) == ("Go?", ["yes", "no"])
        if isinstance(reply, Exception):
            raise reply
        return reply

    task = human("yes", "no", prompt="Go?", operations=["DELEGATE_H2T"], delegateSkill="decide")
    main = flow("start > h > end", {"h": task, "end": gives("{{ outputs.h }}")})
    async with started(main, skills={"decide": decide}) as (run, _):
        state = await run.answer("h", "DELEGATE_H2T")
        if "yes" in str(reply):
            assert state.result == {"action": "yes", "data": {}, "by": "skill:decide"}
        else:
            assert "The delegate" in (await run.task("h")).config["notice"]


async def test_withdrawing_the_only_branch_terminates_the_instance(autojump_clock):
    async with started(REVIEW) as (run, _):
        state = await run.answer("h", "WITHDRAW")
        assert (state.status, state.reason_code) == ("terminated", "no_end_reached")
        assert_well_formed(await run.log())


async def test_pause_lets_work_finish_and_starts_nothing_in_any_descendant(autojump_clock):
    inner = flow("start > a > b > end", {"a": work(seconds=5)}, id="child")
    activities = {
        "sub": child(),
        "wait": event("TIMER", duration=1),
        "r": work(fails=1) | {"retry": {"attempts": 2}},
    }
    async with started(flow("start > sub, r > end; start > wait > c > end", activities), inner) as (
        run,
        calls,
    ):
        await run.operate("PAUSE")
        await trio.sleep(10)
        await run.lab.crash(down_for_seconds=10)
        state = await run.state()
        assert (sorted(calls.names), calls.finished) == (["a", "r"], ["a"])
        assert (state.paused_reason, state.children[0].status) == ("OPERATOR", "paused")
        await run.operate("RESUME")
        assert (sorted(calls.finished), await status(run)) == (["a", "b", "c", "r"], "completed")


@pytest.mark.parametrize("operation", ["PAUSE", "TERMINATE"])
@pytest.mark.parametrize("ticks", range(8))
async def test_stopping_across_the_moment_of_completion_says_truly_which_won(
    autojump_clock, operation, ticks
):
    async with started(flow("start > a > end", {"a": work(seconds=1)})) as (run, _):
        await trio.sleep(1 if ticks else 0.5)
        for _ in range(ticks - 1):
            await trio.lowlevel.checkpoint()
        try:
            await run.operate(operation)
        except trioflow.Conflict as refusal:
            assert "it is completed" in str(refusal)
            assert await status(run) == "completed"
        else:
            await trio.sleep(5)
            assert await status(run) == ("OPERATOR" if operation == "PAUSE" else "terminated")
            if operation == "PAUSE":
                assert (await run.operate("RESUME")).status == "completed"


async def test_only_a_finished_instance_is_archived_and_a_later_reader_hears_of_it(autojump_clock):
    async with started(REVIEW) as (run, _):
        with pytest.raises(trioflow.Conflict):
            await run.instance().archive()
        await run.operate("TERMINATE")
        assert (await run.instance().archive()).status == "archived"
        assert [each.event_type async for each in run.instance().events()][-2:] == [
            "flow_failed",
            "flow_archived",
        ]
        assert len((await run.lab.engine.instances(status="archived")).items) == 1


@pytest.mark.parametrize(
    ("strategy", "seen", "audit"),
    [
        ("SCENE_DRIVE", ("running", ["a", "b"]), ["OPENED", "SEND"]),
        ("CRITICAL_PAUSE", ("HUMAN", ["a"]), ["OPENED", "SEND"]),
        ("AUTO_HANDLE", ("completed", ["a", "b"]), ["AUTO_HANDLED"]),
    ],
)
async def test_the_human_strategies_of_a_group(autojump_clock, strategy, seen, audit):
    scene = group(
        "start2 > h > end2", {"h": human(default={}), "end2": gives(4)}, scene="crud", humanStrategy=strategy
    )
    activities = {"g": scene, "a": work(seconds=1), "end": gives("{{ outputs.g }}")}
    async with started(flow("start > a > b > end3; start > g > end", activities)) as (run, calls):
        await trio.sleep(2)
        assert (await status(run), calls.finished) == seen
        if strategy != "AUTO_HANDLE":
            await run.answer("h")
        assert await run.result() == 4
        assert [each["event"] for each in (await run.history("g"))["audit"]] == audit
        names = [each.event_type for each in await run.log() if each.event_type.startswith("flow_crud_h")]
        assert names == ["flow_crud_h", *["flow_crud_h_wait"] * (len(audit) - 1), "flow_crud_h_done"]


async def test_a_task_that_pauses_the_instance_can_still_time_out(autojump_clock):
    scene = group(
        "start2 > h > end2; h ! end2", {"h": human() | {"timeout": 60}}, humanStrategy="CRITICAL_PAUSE"
    )
    async with started(flow("start > g > end", {"g": scene})) as (run, _):
        await run.result()
        assert trio.current_time() == pytest.approx(60)


async def test_a_group_that_times_out_is_tried_again_with_the_same_keys(autojump_clock):
    scene = group("start2 > pay > h > end2", {"h": human()}) | {"timeout": 60, "retry": {"attempts": 2}}
    async with started(flow("start > g > end; g ! end3", {"g": scene, "end3": gives("late")})) as (
        run,
        calls,
    ):
        assert await run.result() == "late"
        assert (len(calls), len(set(calls.keys("pay")))) == (2, 1)
        assert_well_formed(await run.log())
