"""Each instance that trioflow 0.1.0 left shows what it showed there, and goes on as it did there."""

import msgspec

import trioflow
from tests.migrations.stored.situations import SITUATIONS, go_on, make_move, settle, shown
from tests.support import assert_well_formed
from trioflow.core.state.log import replay

AT_WORK = ("doubled", "paying", "paying_once", "paying_with_a_pin")


def as_far_as(old, new):
    """`new` without the keys that have been added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(value, new[key]) for key, value in old.items() if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


async def test_instances_show_what_they_showed_and_repeat_their_replies(old):
    async with old.engine() as engine:
        for name, seen in old.seen.items():
            now = await shown(engine, seen["id"])
            assert as_far_as(seen["events"], now["events"][: len(seen["events"])]) == seen["events"], name
            if name == "paused_sent_back":
                # The target of a move back now takes its slot at once, and only its work waits.
                assert [each["activityId"] for each in now["state"]["activities"]] == ["ask"]
                assert now["state"]["tasks"] == []
            elif name not in AT_WORK:
                for part in ("state", "histories"):
                    assert as_far_as(seen[part], now[part]) == seen[part], name
            for arguments, reply in seen["receipts"]:
                again = await engine.instance(seen["id"]).operate(**arguments)
                assert as_far_as(reply, msgspec.to_builtins(again)) == reply, arguments
    assert (old.version(), old.queued()) == (2, set())


async def test_instances_go_on_with_the_same_tasks_and_keys(old):
    async with old.engine() as engine:
        for name, seen in old.seen.items():
            then, expected = await go_on(engine, seen["id"], SITUATIONS[name]), seen["then"]
            assert then == {"asked": expected["asked"], "status": expected["status"]}, name
            keys = old.bank.calls.get(seen["id"], [])
            assert repeats(keys, seen["keys"]) == repeats(expected["keys"], seen["keys"]), name
            if then["status"] == "completed":
                assert_well_formed([event async for event in engine.instance(seen["id"]).events()])


async def test_a_migrated_snapshot_is_what_its_log_adds_up_to(old):
    async with old.engine() as engine:
        stored, whole = [
            await engine.store.load(old.seen["long"]["id"], whole_log=each) for each in (False, True)
        ]
    assert stored.snapshot is not None
    assert replay(stored.snapshot, stored.facts) == replay(None, whole.facts)


async def test_a_payment_of_format_1_is_not_repeated_with_another_amount_unasked(old_folder):
    root = old_folder.seen["repriced"]["id"]
    async with old_folder.engine() as engine:
        for move in ("check RETURN target=ask", "ask SEND action=3"):
            await make_move(engine, root, move)
        await settle(engine, root)
        [task] = (await engine.instance(root).state()).tasks
    assert task.escalation.reason_code == "repeated_effect"
    assert root not in old_folder.bank.calls


async def test_a_match_of_format_1_gets_its_signal_back_after_rework(old_folder):
    root = old_folder.seen["heard"]["id"]
    async with old_folder.engine() as engine:
        for move in ("t RETURN target=ask", "ask"):
            await make_move(engine, root, move)
        assert sorted(task.activity_id for task in (await engine.instance(root).state()).tasks) == ["a", "t"]


async def test_a_doubled_run_is_named_in_the_log(old_folder, caplog):
    async with old_folder.engine():
        warnings = [message for message in caplog.messages if "twice" in message]
    assert warnings == [
        f"Instance {old_folder.seen['doubled']['id']} had started 'pay' twice. Both runs go on."
    ]


async def test_a_task_in_a_child_no_longer_lists_the_root(old):
    async with old.engine() as engine:
        listed = await engine.instances(caller=trioflow.Caller("dana"))
        assert [each.flow_id for each in listed.items] == ["inner"]
        assert len((await engine.tasks(caller=trioflow.Caller("dana"))).items) == 2


def repeats(keys, earlier):
    """The keys that the bank had already seen, and how many others there are."""
    return sorted(key for key in keys if key in earlier), len(set(keys) - set(earlier))


async def test_instances_of_format_1_move_to_a_new_version_and_keep_their_keys(old):
    names = ("paid", "jumped", "half_joined", "raced", "in_group")
    async with old.engine() as engine:
        for name in names:
            seen = old.seen[name]
            [version] = await engine.versions.of(name)
            text = await engine.versions.source(name, version.version)
            await engine.flows.deploy(name, text.replace("{", '{"description": "Edited",', 1))
            moved = await engine.instance(seen["id"]).migrate()
            assert moved.from_version == version.version != moved.version
    async with old.engine() as engine:
        for name in names:
            seen, expected = old.seen[name], old.seen[name]["then"]
            then = await go_on(engine, seen["id"], SITUATIONS[name])
            assert then == {"asked": expected["asked"], "status": expected["status"]}, name
            keys = old.bank.calls.get(seen["id"], [])
            assert repeats(keys, seen["keys"]) == repeats(expected["keys"], seen["keys"]), name
