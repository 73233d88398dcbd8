from contextvars import ContextVar

import pytest
import trio

import trioflow
from tests.support import (
    PASS,
    assert_well_formed,
    event,
    flow,
    gives,
    human,
    reason,
    sets,
    started,
    status,
    work,
)

NUMBER = {"n": {"type": "number", "default": 0}}


@pytest.mark.parametrize(
    ("split", "n", "taken"),
    [
        ("FIRST", 5, "always low"),
        ("ALL", 5, "always high low"),
        ("FIRST", 0, "always rest"),
        ("ALL", 2, "always low"),
    ],
)
async def test_routes_are_read_in_order(autojump_clock, split, n, taken):
    routes = """start > a; a > rest else; a > low if n > 1; a > high if n > 3; a > always
        rest, low, high, always > end"""
    async with started(
        flow(routes, {"a": PASS | {"split": split}}, variables=NUMBER), variables={"n": n}
    ) as (run, calls):
        await run.result()
        assert sorted(calls.names) == taken.split()
        assert_well_formed(await run.log())


async def test_branches_advance_without_a_barrier(autojump_clock):
    async with started(flow("start > slow > end; start > a > b > end", {"slow": work(seconds=10)})) as (
        run,
        calls,
    ):
        assert calls.finished == ["a", "b"]
        assert await status(run) == "running"
        await run.result()
        assert calls.finished == ["a", "b", "slow"]


async def test_the_result_is_an_ends_output_and_a_bare_end_does_not_erase_it(autojump_clock):
    activities = {"end": gives("{{ outputs.a }}"), "b": work(seconds=1)}
    async with started(flow("start > a > end; start > b > end2", activities)) as (run, _):
        assert await run.result() == "a"


async def test_stop_cancels_the_other_work(autojump_clock):
    activities = {"slow": work(seconds=9), "h": human(), "end": {"subMode": "STOP"} | gives(7)}
    async with started(flow("start > slow, h > end2; start > a > end", activities)) as (run, calls):
        assert await run.result() == 7
        await trio.sleep(20)
        assert calls.finished == ["a"]
        assert (await run.lab.engine.tasks()).items == []
        assert_well_formed(await run.log())


async def test_fail_ends_the_instance_with_its_message(autojump_clock):
    ending = {"subMode": "FAIL", "config": {"message": "n is {{ n }}"}}
    async with started(flow("start > end", {"end": ending}, variables=NUMBER)) as (run, _):
        with pytest.raises(trioflow.InstanceFailed, match="n is 0"):
            await run.result()
        [failed] = await run.log("flow_failed")
        assert (failed.status, failed.success) == ("failed", False)


async def test_retries_back_off_and_keep_their_key(autojump_clock):
    retried = work(fails=2) | {"retry": {"attempts": 3, "backoff": "2s"}}
    async with started(flow("start > a > end", {"a": retried})) as (run, calls):
        await run.result()
        assert trio.current_time() == pytest.approx(2 + 4)
        assert [attempt for _, _, attempt in calls] == [1, 2, 3]
        assert len(set(calls.keys("a"))) == 1
        steps = [(e.phase, e.attempt) for e in await run.log("flow_step") if e.activity_id == "a"]
        assert steps == [
            ("executing", 1),
            ("failed", 1),
            ("executing", 2),
            ("failed", 2),
            ("executing", 3),
            ("completed", 3),
        ]
        assert len((await run.history("a"))["failedAttempts"]) == 2


@pytest.mark.parametrize(
    ("failing", "ending"), [(work(fails=9), "other"), (work(seconds=9) | {"timeout": 1}, "late")]
)
async def test_only_error_routes_are_read_after_a_failure(autojump_clock, failing, ending):
    routes = "start > a > end; a ! end2 if error.type == 'Timeout'; a ! end3 else"
    async with started(flow(routes, {"a": failing, "end2": gives("late"), "end3": gives("other")})) as (
        run,
        _,
    ):
        assert await run.result() == ending


async def test_a_skill_times_out_after_ten_minutes_by_default(autojump_clock):
    async with started(flow("start > a > end; a ! end", {"a": work(seconds=9999)})) as (run, _):
        await run.result()
        assert trio.current_time() == pytest.approx(600)


async def test_a_final_error_is_not_retried(autojump_clock):
    async def refuse():
        raise trioflow.FinalError("no such account")

    main = flow("start > a > end", {"a": work(skill="refuse") | {"retry": {"attempts": 5}}})
    async with started(main, skills={"refuse": refuse}) as (run, _):
        assert "no such account" in (await run.task("a")).escalation.message


@pytest.mark.parametrize("waiting", [human(), event("WAIT", event="never")])
async def test_a_timeout_is_the_deadline_of_a_wait(autojump_clock, waiting):
    main = flow("start > a > end; a ! end2", {"a": waiting | {"timeout": "24h"}, "end2": gives("late")})
    async with started(main) as (run, _):
        await run.lab.crash(down_for_seconds=3600)
        assert await run.result() == "late"
        assert trio.current_time() == pytest.approx(86_400)


async def test_parallel_adds_and_appends_lose_nothing(autojump_clock):
    updates = {
        "set": [
            {"variable": "n", "op": "add", "value": 2},
            {"variable": "all", "op": "append", "value": "{{ output }}"},
        ]
    }
    variables = NUMBER | {"all": {"type": "array", "default": []}}
    async with started(flow("start > a, b, c > end", dict.fromkeys("abc", updates), variables=variables)) as (
        run,
        _,
    ):
        state = await run.state()
        assert (state.variables["n"], sorted(state.variables["all"])) == (6, ["a", "b", "c"])
        assert [len(e.appended["all"]) for e in await run.log("updateVariables")] == [1, 1, 1]


async def test_updates_apply_all_or_none(autojump_clock):
    updates = {"set": [{"variable": "n", "value": 5}, {"variable": "n", "op": "divide", "value": 0}]}
    async with started(flow("start > a > end", {"a": updates}, variables=NUMBER)) as (run, _):
        assert await reason(run, "a") == "activity_failed"
        assert (await run.state()).variables == {"n": 0}


async def test_an_update_can_rewrite_an_earlier_output(autojump_clock):
    activities = {
        "a": work(value={"total": 1, "unit": "kg"}),
        "b": PASS | {"set": [{"output": "a.total", "op": "add", "value": 2}]},
        "end": gives("{{ outputs.a }}"),
    }
    async with started(flow("start > a > b > end", activities)) as (run, _):
        assert await run.result() == {"total": 3, "unit": "kg"}


async def test_a_siblings_output_is_out_of_scope_before_the_join(autojump_clock):
    activities = {"b": work(seconds=1), "c": work(value="{{ outputs.a }}")}
    async with started(flow("start > a > end; start > b > c > end", activities)) as (run, _):
        await trio.sleep(2)
        assert await reason(run, "c") == "activity_failed"


async def test_a_skill_cannot_change_the_state_through_its_arguments(autojump_clock):
    async def meddle(things):
        things.append("meddled")

    activities = {"a": work(skill="meddle", things="{{ all }}") | {"retry": {"attempts": 2}}}
    main = flow("start > a > end", activities, variables={"all": {"type": "array", "default": [1]}})
    async with started(main, skills={"meddle": meddle}) as (run, _):
        assert (await run.state()).variables == {"all": [1]}


async def test_an_output_that_json_cannot_hold_fails_the_activity(autojump_clock):
    async def odd():
        return {"when": object()}

    async with started(flow("start > a > end", {"a": work(skill="odd")}), skills={"odd": odd}) as (run, _):
        assert "cannot be kept" in (await run.task("a")).escalation.message


async def test_a_long_loop_with_nothing_to_wait_for_can_be_paused(autojump_clock):
    activities = {"a": PASS | sets("n", 1, "add") | {"maxBackward": 10**6}}
    guards = {"maxGlobalBackward": 10**6, "maxSteps": 10**6}
    main = flow("start > a; a < a if n < 5000; a > end else", activities, variables=NUMBER, guards=guards)
    async with started(
        flow("start > end"), trioflow.FlowText("loop", main.text.replace('"main"', '"loop"'))
    ) as (run, _):
        instance = await run.lab.engine.start("loop")
        paused = await instance.operate("PAUSE")
        assert 0 < paused.variables["n"] < 5000
        await instance.operate("RESUME")
        await instance.result()
        assert (await instance.state()).variables["n"] == 5000


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"m": 1}, "'m' is not declared; did you mean|'m' is not declared"),
        ({"n": "12px"}, "variable 'n'.*number"),
    ],
)
async def test_a_bad_start_is_refused_and_leaves_nothing(autojump_clock, variables, cause):
    async with started(flow("start > end", variables=NUMBER)) as (run, _):
        engine = run.lab.engine
        with pytest.raises(trioflow.InvalidInput, match=cause):
            await engine.start("main", variables)
        with pytest.raises(trioflow.NotFound, match="main"):
            await engine.start("mian")
        assert [each.process_inst_id for each in (await engine.instances()).items] == [run.id]


async def test_a_skill_sees_no_context_variable_of_a_caller_or_of_an_earlier_skill(autojump_clock):
    variable, seen = ContextVar("variable", default="unset"), []

    async def peek():
        seen.append(variable.get())
        variable.set("a skill's")

    activities = {"h": human(), "a": work(skill="peek"), "b": work(skill="peek")}
    async with started(flow("start > h > a > b > end", activities), skills={"peek": peek}) as (run, _):
        variable.set("a caller's")
        await run.answer("h")
        assert seen == ["unset", "unset"]
