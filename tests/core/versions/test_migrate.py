import shutil

import msgspec
import pytest
import trio

import trioflow
from tests.core.bank import banking, pay
from tests.migrations.stored.write import HERE, SKILLS, model
from tests.support import (
    PASS,
    assert_well_formed,
    child,
    event,
    flow,
    gives,
    human,
    open_tasks,
    reason,
    started,
    work,
)


async def deploy(run, text):
    await run.lab.engine.flows.deploy(text.name, text.text)


def names(steps):
    return [step.activity_id for step in steps]


async def test_a_rename_keeps_the_task_the_key_and_the_history_across_a_restart(autojump_clock):
    async with started(flow("start > pay > ask > end", {"ask": human()})) as (run, calls):
        task = await run.task("ask")
        edited = flow(
            "start > charge > check > mail > end",
            {"check": human(), "end": gives("{{ outputs.charge }} {{ note }}")},
            variables={"note": {"default": "new"}},
        )
        await deploy(run, edited)
        renames, before = {"pay": "charge", "ask": "check"}, await run.state()
        rehearsed = await run.instance().migrate(renames=renames, dry_run=True)
        assert await run.state() == before
        done = await run.instance().migrate(renames=renames)
        assert names(done.standing) == names(rehearsed.standing) == ["start", "charge", "check"]
        await run.lab.crash()
        assert (await run.task("check")).confirm_id == task.confirm_id
        assert (await run.history("charge"))["output"] == "pay"
        await run.answer("check", "RETURN", target="charge")
        await run.answer("check")
        assert await run.result() == "charge new"
        assert calls.names == ["pay", "charge", "mail"]
        assert calls.keys("charge") == calls.keys("pay")
        assert_well_formed(await run.log())


@pytest.mark.parametrize(
    ("routes", "ask", "expected", "tasks", "called"),
    [
        (
            "start > a > new > ask > end",
            human(),
            {"cancelled": ["ask"], "started": ["new"]},
            ["ask"],
            ["new"],
        ),
        ("start > new > a > ask > end", human(), {"skipped": ["new"]}, ["ask"], []),
        ("start > a > ask, new > end", human(), {"started": ["new"]}, ["ask"], ["new"]),
        ("start > a > ask > end", human(assignees=["ann"]), {"restarted": ["ask"]}, ["ask"], []),
        ("start > a > end", {}, {"cancelled": ["ask"], "started": ["end"]}, [], []),
    ],
)
async def test_what_an_edit_does(autojump_clock, routes, ask, expected, tasks, called):
    async with started(flow("start > a > ask > end", {"ask": human()})) as (run, calls):
        await run.task("ask")
        await deploy(run, flow(routes, {"ask": ask}))
        for dry_run in (True, False):
            view = await run.instance().migrate(dry_run=dry_run)
            lists = {
                key: names(getattr(view, key)) for key in ("restarted", "cancelled", "started", "skipped")
            }
            assert {key: steps for key, steps in lists.items() if steps} == expected
        await run.lab.settle()
        assert (await open_tasks(run), calls.names) == (tasks, ["a", *called])
        assert (await run.history("ask"))["activityId"] == "ask"


@pytest.mark.parametrize(
    ("routes", "activities", "more", "why"),
    [
        ("start > ask, slow > end", {}, {}, "'a' has made an effect"),
        ("start > b > ask > end; start > slow > end", {}, {}, "'a' has run, and is removed"),
        ("start > a > ask > end", {}, {}, "'slow' is removed, and its work is under way"),
        ("start > a > ask > end; start > slow > a, end", {}, {}, "order has changed"),
        ("start > a > ask > end; start > slow > end", {"a": work(skill="other")}, {}, "calls something else"),
        (
            "start > a > ask > end; start > slow > end",
            {},
            {"variables": {"x": {"required": True}}},
            "default",
        ),
    ],
)
async def test_what_cannot_be_mapped_is_refused(autojump_clock, routes, activities, more, why):
    usual = {"ask": human(), "slow": work(seconds=1000)}
    first = flow("start > a > ask > end; start > slow > end", usual)
    async with started(first, skills={"other": lambda: 1}) as (run, _):
        await run.task("ask")
        await deploy(run, flow(routes, usual | activities, **more))
        before = await run.state()
        with pytest.raises(trioflow.Conflict, match=why) as refusal:
            await run.instance().migrate()
        assert (refusal.value.code, await run.state()) == ("cannot_migrate", before)


@pytest.mark.parametrize("where", ["main", "child"])
async def test_an_effect_is_followed_into_a_child_and_through_any_id(autojump_clock, where):
    main = flow("start > call:1 > pay:1 > ask > end", {"call:1": child(), "ask": human()})
    flows = {"main": main, "child": flow("start > pay:1 > end", id="child")}
    async with started(*flows.values()) as (run, _):
        await run.task("ask")
        text = flows[where].text.replace('"skill": "work"', '"skill": "work", "effect": false')
        await run.lab.engine.flows.deploy(where, text)
        with pytest.raises(trioflow.Conflict, match="'pay:1' has made an effect"):
            await run.instance().migrate()


async def test_finished_activities_that_made_no_effect_can_be_removed(autojump_clock):
    people = dict.fromkeys(("first", "old", "ask"), human())
    async with started(flow("start > first > pay > old > note > ask > end", people | {"note": PASS})) as (
        run,
        calls,
    ):
        await run.answer("first")
        await run.answer("old")
        task = await run.task("ask")
        await deploy(run, flow("start > first > pay > ask > end", people))
        assert names((await run.instance().migrate()).removed) == ["old", "note"]
        await run.lab.crash()
        assert ((await run.task("ask")).confirm_id, (await run.history("old"))["status"]) == (
            task.confirm_id,
            "completed",
        )
        await run.answer("ask", "RETURN", target="first")
        await run.answer("first")
        await run.answer("ask")
        await run.result()
        assert calls.names == ["pay", "pay"] and len(set(calls.keys("pay"))) == 1
        assert_well_formed(await run.log())


async def test_a_backward_route_over_a_removed_answer_still_asks_before_it_pays(autojump_clock):
    activities, back = (
        {"old": human(), "nap": event("TIMER", duration=60)},
        "nap < pay if true; nap > end else",
    )
    async with started(flow(f"start > pay > old > nap; {back}", activities)) as (run, calls):
        await run.answer("old")
        await deploy(run, flow(f"start > pay > nap; {back}", activities))
        await run.instance().migrate()
        await trio.sleep(90)
        assert (await reason(run, "pay"), calls.names) == ("repeated_effect", ["pay"])


async def test_routes_beside_a_race_can_change_and_those_that_led_to_it_cannot(autojump_clock):
    activities = dict.fromkeys(("a", "b", "other", "last", "new"), human()) | {"race": human() | {"join": 1}}
    async with started(flow("start > a, b > race > end; start > other > last > end", activities)) as (run, _):
        await run.answer("a")
        await run.answer("other")
        await deploy(
            run, flow("start > a, b; a, new > race > end; b > new; start > other > last > end", activities)
        )
        with pytest.raises(trioflow.Conflict, match="a race"):
            await run.instance().migrate()
        await deploy(run, flow("start > a, b > race > end; start > other > new > last > end", activities))
        await run.instance().migrate()
        assert await open_tasks(run) == ["new", "race"]


async def test_a_mended_call_whose_outcome_is_unknown_goes_to_the_guard(autojump_clock):
    async with started(flow("start > pay > end", {"pay": work(fails=1)})) as (run, calls):
        await run.task("pay")
        await deploy(run, flow("start > pay > end", {"pay": work(value=2)}))
        assert names((await run.instance().migrate()).restarted) == ["pay"]
        assert (await reason(run, "pay"), calls.names) == ("repeated_effect", ["pay"])


async def test_a_mended_route_reaches_an_escalated_instance(autojump_clock):
    async with started(flow("start > pay; pay > end if false")) as (run, calls):
        assert await reason(run, "pay") == "no_route_matched"
        await deploy(run, flow("start > pay; pay > end if true"))
        await run.instance().migrate()
        await run.answer("pay", "RESUME")
        await run.result()
        assert calls.names == ["pay"]


async def test_an_ended_child_and_an_earlier_reply_are_read_on_their_own_version(autojump_clock):
    main = flow("start > call > ask > end", {"call": child(), "ask": human()})
    async with started(main, flow("start > old > end", {"old": human()}, id="child")) as (run, _):
        task = await run.task("old")
        paused = await run.instance().operate("PAUSE", idempotency_key="once")
        await run.operate("RESUME")
        await run.answer("old")
        await run.task("ask")
        await deploy(run, flow("start > new > end", id="child"))
        await run.instance().migrate()
        ended = run.lab.engine.instance(task.process_inst_id)
        assert "old" in (await ended.state()).outputs
        assert (await ended.history("old"))["status"] == "completed"
        again = await run.instance().operate("PAUSE", idempotency_key="once")
        assert msgspec.to_builtins(again) == msgspec.to_builtins(paused)


async def test_instances_of_stored_format_1_can_be_migrated(tmp_path):
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    other = flow("start > end", id="finished")
    async with trioflow.open_engine(other, tmp_path, skills=SKILLS, model=model()) as engine:
        [summary] = (await engine.instances(flow_id="waiting")).items
        instance = engine.instance(summary.process_inst_id)
        [task] = (await instance.state()).tasks
        [version] = await engine.versions.of("waiting")
        text = await engine.versions.source("waiting", version.version)
        await engine.flows.deploy("waiting", text.replace("{", '{"description": "Edited",', 1))
        assert (await instance.migrate()).from_version == version.version
    async with trioflow.open_engine(other, tmp_path, skills=SKILLS, model=model()) as engine:
        instance = engine.instance(summary.process_inst_id)
        state = await instance.operate("SEND", confirm_id=task.confirm_id, action=task.config["actions"][0])
        assert state.process_def_id != version.process_def_id
        assert (await instance.result())["text"] == "terms"


def paying(variable, routes="start > a > ask > pay > end", declared=None, **activities):
    activities = {"a": PASS, "ask": human(), "pay": pay(f"{{{{ {variable} }}}}"), **activities}
    return flow(routes, activities, variables=declared or {variable: {"type": "number", "default": 0}})


BOTH = {"amount": {"type": "number"}, "net": {"type": "number", "default": 0}}
SETS_NET = PASS | {"set": [{"variable": "net", "value": "{{ amount }}"}]}


@pytest.mark.parametrize(
    ("edited", "reason_given"),
    [
        (paying("net"), "'net' may take the place of the removed 'amount'"),
        (paying("net", declared=BOTH, a=SETS_NET), "'net' is set by 'a'"),
        (paying("net", "start > b > a > ask > pay > end", BOTH, b=SETS_NET), "'net' is set by 'b'"),
    ],
)
async def test_a_new_variables_default_is_not_paid_in_place_of_the_amount(
    autojump_clock, edited, reason_given
):
    async with banking(paying("amount", declared={"amount": {"type": "number", "default": 70}})) as (
        run,
        bank,
    ):
        await run.task("ask")
        await deploy(run, edited)
        with pytest.raises(trioflow.Conflict, match=reason_given):
            await run.instance().migrate()
        for wrong, cause in (
            ({"nett": 1}, "nett"),
            ({"net": "{{ amout }}"}, "amout"),
            ({"net": "x"}, "number"),
        ):
            with pytest.raises(trioflow.Refused, match=cause):
                await run.instance().migrate(variables=wrong)
        await run.instance().migrate(variables={"net": "{{ amount }}"})
        await run.lab.crash()
        await run.answer("ask")
        assert bank.paid == [70]


async def test_a_new_variable_that_is_set_further_on_needs_no_value(autojump_clock):
    async with banking(paying("amount", declared={"amount": {"type": "number", "default": 70}})) as (
        run,
        bank,
    ):
        await run.task("ask")
        await deploy(run, paying("net", "start > a > ask > b > pay > end", BOTH, b=SETS_NET))
        await run.instance().migrate()
        await run.answer("ask")
        assert bank.paid == [70]


async def test_passwords_that_a_migration_copies_or_is_given_stay_secret(tmp_path):
    seen = []

    async def use(one: str, two: str):
        seen.extend((one, two))
        return f"{one} {two}"

    secret, activities = {"type": "password"}, {"ask": human()}
    first = flow("start > ask > end", activities, variables={"old": secret})
    activities |= {
        "use": work(skill="use", one="{{ new }}", two="{{ more }}"),
        "end": gives("{{ outputs.use }}"),
    }
    edited = flow("start > ask > use > end", activities, variables={"new": secret, "more": secret})
    async with trioflow.open_engine(first, tmp_path, skills={"use": use}) as engine:
        instance = await engine.start("main", {"old": "hunter22"})
        await engine.flows.deploy("main", edited.text)
        await instance.migrate(variables={"new": "{{ old }}", "more": "swordfish"})
    async with trioflow.open_engine(first, tmp_path, skills={"use": use}) as engine:
        instance = engine.instance(instance.id)
        await instance.operate("SEND", confirm_id=(await instance.state()).tasks[0].confirm_id)
        shown = repr([each async for each in instance.events()]).encode()
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert seen == ["hunter22", "swordfish"]
    assert not any(each.encode() in shown + stored for each in seen)
