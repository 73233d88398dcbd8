import msgspec
import pytest
import trio

import trioflow
from tests.support import (
    PASS,
    assert_well_formed,
    child,
    flow,
    gives,
    human,
    open_tasks,
    reason,
    sets,
    started,
    status,
    work,
)

N = {"n": {"type": "number", "default": 0}}
NO_ROUTE = "start > a; a > end if n > 0 or output == 'fixed'"
LOOP = "start > a; a < a if n < 12; a > end else"


async def test_the_escalation_event_has_its_full_payload(autojump_clock):
    async with started(flow(NO_ROUTE, {"a": {"name": "Check"}}, variables=N)) as (run, _):
        [event] = map(msgspec.to_builtins, await run.log("guard_escalation"))
        answers = ["INTERVENE_EXCEPTION", "RESUME", "TERMINATE", "SEND"]
        assert event["confirmId"] == event["interventionActivityId"] == (await run.task("a")).confirm_id
        assert event["confirmId"].startswith("intervene-a-")
        assert "'Check'" in event["message"]
        assert event | {
            "failedActivityId": "a", "failedActivityName": "Check", "reasonCode": "no_route_matched",
            "interventionActivityDefId": "EXCEPTION_INTERVENTION", "humanMode": "EXCEPTION_INTERVENTION",
            "humanModeUiType": "exception_panel", "pendingOperation": "INTERVENE_EXCEPTION",
            "operationPermissions": answers, "availableOperations": answers, "interventionRequired": True,
            "guardPausedReason": "HUMAN_ESCALATION", "globalBackwardCount": 0,
            "exceptionContext": {
                "globalBackwardCount": 0, "retryExceeded": False, "availableOperations": answers,
            },
        } == event  # fmt: skip
        assert await status(run) == "HUMAN_ESCALATION"


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        ({"operation": "INTERVENE_EXCEPTION", "variables": {"n": 1}}, "completed"),
        ({"operation": "INTERVENE_EXCEPTION", "target": "end"}, "completed"),
        ({"operation": "SEND", "data": "fixed"}, "completed"),
        ({"operation": "SEND", "target": "end"}, "completed"),
        ({"operation": "TERMINATE"}, "terminated"),
    ],
)
async def test_answers_to_no_route_do_not_run_the_work_again(autojump_clock, answer, ending):
    async with started(flow(NO_ROUTE, variables=N)) as (run, calls):
        await run.answer("a", **answer)
        assert (await status(run), calls.names) == (ending, ["a"])
        assert_well_formed(await run.log())


@pytest.mark.parametrize(
    ("answer", "refusal"),
    [
        ({"operation": "RESUME"}, "same guard again.*INTERVENE_EXCEPTION"),
        ({"operation": "SEND", "data": "still wrong"}, "same guard again"),
        ({"operation": "INTERVENE_EXCEPTION", "variables": {"n": -1}}, "same guard again"),
        ({"operation": "INTERVENE_EXCEPTION", "variables": {"n": "abc"}}, "variable 'n'"),
        ({"operation": "INTERVENE_EXCEPTION", "variables": {"m": 1}}, "not declared"),
        ({"operation": "INTERVENE_EXCEPTION", "target": "nowhere"}, "one of: end"),
        ({"operation": "RESUME", "grant": 2}, "none has tripped"),
        ({"operation": "RETURN"}, "does not offer RETURN"),
    ],
)
async def test_a_refused_answer_changes_nothing(autojump_clock, answer, refusal):
    async with started(flow(NO_ROUTE, variables=N)) as (run, _):
        before = await run.state()
        with pytest.raises(trioflow.Refused, match=refusal):
            await run.answer("a", **answer)
        assert await run.state() == before


async def test_resume_gives_a_failed_activity_its_attempts_again_under_the_same_key(autojump_clock):
    async with started(flow("start > a > end", {"a": work(fails=3) | {"retry": {"attempts": 2}}})) as (
        run,
        calls,
    ):
        await trio.sleep(5)
        [event] = await run.log("guard_escalation")
        assert (event.reason_code, event.exception_context.retry_exceeded) == ("activity_failed", True)
        await run.answer("a", "RESUME")
        await run.result()
        assert ([attempt for *_, attempt in calls], len(set(calls.keys("a")))) == ([1, 2, 3, 4], 1)


async def test_corrected_variables_reach_the_next_attempt(autojump_clock):
    main = flow("start > a > end", {"a": work(fails="{{ 9 - n }}")}, variables=N)
    async with started(main) as (run, _):
        await run.answer("a", "INTERVENE_EXCEPTION", variables={"n": 9})
        assert await status(run) == "completed"


async def test_failed_updates_are_tried_again_on_the_saved_output(autojump_clock):
    activities = {"a": work(value=6) | sets("n", "{{ output / n }}"), "end": gives("{{ n }}")}
    async with started(flow("start > a > end", activities, variables=N)) as (run, calls):
        await run.answer("a", "INTERVENE_EXCEPTION", variables={"n": 2})
        assert (await run.result(), calls.names) == (3, ["a"])


async def test_a_loop_that_needs_twelve_rounds_with_a_limit_of_ten(autojump_clock):
    activities = {"sub": child("LOOP", until="index == 11", maxIterations=10)}
    async with started(flow("start > sub > end", activities), flow("start > a > end", id="child")) as (
        run,
        calls,
    ):
        escalation = (await run.task("sub")).escalation
        assert (escalation.reason_code, len(calls)) == ("loop_limit_exceeded", 10)
        assert "maxIterations of 10" in escalation.message
        await run.lab.crash()
        await run.answer("sub", "RESUME", grant=5)
        assert (await status(run), len(calls)) == ("completed", 12)


@pytest.mark.parametrize(
    ("guards", "code", "rounds"),
    [
        ({}, "backward_exhausted", 4),
        ({"maxBackward": 99}, "global_backward_exceeded", 11),
        ({"maxBackward": 99, "maxGlobalBackward": 99, "maxSteps": 8}, "step_limit_exceeded", 7),
    ],
)
async def test_limits_trip_survive_restarts_and_are_raised_by_their_own_size(
    autojump_clock, guards, code, rounds
):
    async with started(flow(LOOP, {"a": sets("n", 1, "add")}, variables=N, guards=guards)) as (run, calls):
        await run.lab.crash()
        assert (await reason(run, "a"), len(calls)) == (code, rounds)
        with pytest.raises(trioflow.Conflict, match="grant"):
            await run.answer("a", "SEND")
        await run.answer("a", "RESUME")
        assert len(calls) == min(12, rounds + 3 if not guards else 99)


async def test_send_leaves_a_loop_by_a_forward_target(autojump_clock):
    async with started(flow(LOOP, variables=N)) as (run, calls):
        await run.answer("a", target="end")
        assert (await status(run), len(calls)) == ("completed", 4)


async def test_a_return_counts_against_the_limit_too(autojump_clock):
    async with started(flow("start > a > h > end", {"a": {"maxBackward": 0}, "h": human()})) as (run, calls):
        await run.answer("h", "RETURN", target="a")
        assert await reason(run, "h") == "backward_exhausted"
        await run.answer("h", "RESUME")
        assert (calls.names, (await run.task("h")).type) == (["a", "a"], "CONFIRM")


@pytest.mark.parametrize(
    ("answer", "value"),
    [({"operation": "SEND"}, 1), ({"operation": "INTERVENE_EXCEPTION", "variables": {"n": 3}}, 3)],
)
async def test_parallel_assignments_conflict(autojump_clock, answer, value):
    activities = {"a": sets("n", 1), "b": work(seconds=1) | sets("n", 2)}
    async with started(flow("start > a, b > join > end", activities, variables=N)) as (run, _):
        await trio.sleep(2)
        assert await reason(run, "b") == "write_conflict"
        with pytest.raises(trioflow.Conflict):
            await run.answer("b", "RESUME")
        state = await run.answer("b", **answer)
        assert (state.status, state.variables["n"]) == ("completed", value)


@pytest.mark.parametrize(("second", "merge"), [(1, None), (2, "LAST")])
async def test_equal_values_and_merge_last_do_not_conflict(autojump_clock, second, merge):
    activities = {"a": sets("n", 1), "b": work(seconds=1) | sets("n", second), "join": PASS | sets("n", 5)}
    async with started(flow("start > a, b > join > end", activities, variables={"n": {"merge": merge}})) as (
        run,
        _,
    ):
        await run.result()
        assert await run.log("guard_escalation") == []


async def test_on_trip_fail_ends_the_instance_with_the_same_reason(autojump_clock):
    main = flow(NO_ROUTE + "; start > h > end", {"h": human()}, variables=N, guards={"onTrip": "FAIL"})
    async with started(main) as (run, _):
        state = await run.state()
        assert (state.status, state.reason_code, await open_tasks(run)) == ("failed", "no_route_matched", [])
        assert [each.phase for each in await run.log("flow_step") if each.activity_id == "a"][-1] == "failed"
        assert_well_formed(await run.log())


@pytest.mark.parametrize("attempts", [1, 3])
async def test_a_time_out_of_work_that_is_not_idempotent_asks_a_person(autojump_clock, attempts):
    pay = work(seconds=5, idempotent=False) | {"timeout": 1, "retry": {"attempts": attempts}}
    async with started(flow("start > pay > end", {"pay": pay})) as (run, calls):
        await trio.sleep(60)
        assert (await reason(run, "pay"), len(calls)) == ("outcome_unknown", 1)
        await run.answer("pay", "RESUME")
        assert (len(calls), len(set(calls.keys("pay")))) == (2, 1)
