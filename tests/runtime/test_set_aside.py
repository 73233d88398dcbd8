"""An instance that cannot be loaded or decided."""

import pytest
import trio

import trioflow
from tests.cluster.nodes import eventually
from tests.server.support import serving
from tests.support import event, flow, human, started, status, work
from trioflow.core.people import operations
from trioflow.core.work import results
from trioflow.events.encoding import are_intact
from trioflow.runtime.services import files
from trioflow.runtime.services.retention import prune_for_ever
from trioflow_server.auth.tokens import Tokens
from trioflow_server.client import connect

DANA = trioflow.Caller("dana")
WAITING = flow(
    "start > ask, wait > end", {"ask": human(assignees=["dana"]), "wait": event("WAIT", event="paid")}
)


async def listed(engine, status):
    return [each.process_inst_id for each in (await engine.instances(status=status)).items]


async def inbox(engine):
    return [task.process_inst_id for task in (await engine.tasks(caller=DANA)).items]


async def test_it_is_in_nobodys_way_and_goes_on_once_it_is_mended(storage):
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        bad, good = [await engine.start("main", caller=DANA) for _ in range(2)]
        where = f"root = '{bad.id}' AND number = 1"
        storage.sql(f"CREATE TABLE spare AS SELECT facts FROM entries WHERE {where}")
        storage.cut_a_byte("entries", "facts", where)
        assert await engine.signal("paid") == 1
        assert (await listed(engine, "set_aside"), await inbox(engine)) == ([bad.id], [good.id])
        state = await bad.state()
        assert (state.status, state.available_operations) == ("set_aside", [])
        assert "cannot be loaded" in state.error
        for refused in (bad.operate("TERMINATE"), engine.instance(bad.id).operate("RESUME")):
            with pytest.raises(trioflow.Conflict) as raised:
                await refused
            assert raised.value.code == "instance_set_aside"
        with pytest.raises(trioflow.Conflict, match="history cannot be read"):
            await bad.history("ask")
        with pytest.raises(trioflow.Refused):
            await engine.instance(bad.id, trioflow.Caller("stranger")).state()
    storage.sql(f"UPDATE entries SET facts = (SELECT facts FROM spare) WHERE {where}")
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        with trio.fail_after(20):
            while await listed(engine, "set_aside"):
                await trio.sleep(0.02)
        assert sorted(await inbox(engine)) == sorted([bad.id, good.id])
        assert await engine.signal("paid") == 1
        mended = engine.instance(bad.id)
        await mended.operate("SEND", confirm_id=(await mended.state()).tasks[0].confirm_id)
        events = [each async for each in mended.events()]
        assert [each.seq for each in events] == list(range(1, len(events) + 1))
        assert "set_aside" in [each.status for each in events if each.event_type == "flow_status"]
        assert events[-1].event_type == "flow_completed"


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM entries WHERE number = 2",
        "DELETE FROM records WHERE kind = 'program'",
        "UPDATE entries SET facts = substr(facts, 2) WHERE number = 3",
    ],
)
async def test_an_admin_terminates_it_whatever_the_damage(storage, damage):
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        instance = await engine.start("main")
        await instance.operate("PAUSE")
        await instance.operate("RESUME")
    storage.sql(damage)
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        instance = engine.instance(instance.id)
        for _ in range(2):
            assert (await instance.operate("TERMINATE", idempotency_key="k")).status == "terminated"
        with pytest.raises(trioflow.InstanceFailed, match="admin terminated it while it was set aside"):
            await instance.result()
        assert (await listed(engine, "terminated"), await inbox(engine)) == ([instance.id], [])
        assert [each.event_type async for each in instance.events()][-1] == "flow_failed"


@pytest.mark.parametrize("table", ["tasks", "families"])
async def test_a_damaged_index_row_hides_no_other(storage, table, caplog):
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        ids = [(await engine.start("main")).id for _ in range(5)]
        storage.cut_a_byte(table, "body", f"root = '{ids[2]}'")
        seen, cursor, read = [], None, engine.tasks if table == "tasks" else engine.instances
        while cursor is not None or not seen:
            page = await read(limit=1, cursor=cursor)
            seen, cursor = seen + [each.process_inst_id for each in page.items], page.next
        assert sorted(seen) == sorted(ids[:2] + ids[3:])
        assert ids[2] in caplog.text


async def test_damaged_records_stop_neither_the_start_nor_the_upkeep(storage, caplog):
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        await engine.flows.deploy("other", flow("start > end", id="other").text)
        await engine.signal("paid", idempotency_key="k")
        await Tokens(engine.store).create(DANA)
    storage.cut_a_byte("records", "body", "kind IN ('flow', 'broadcast', 'token')")
    async with trioflow.open_engine(WAITING, **storage.options) as engine, trio.open_nursery() as nursery:
        nursery.start_soon(prune_for_ever, engine.store, engine.files, 60)
        await eventually(lambda: "The record of the broadcast" in caplog.text)
        assert "Its record is damaged" in engine.flows.broken("other").problem
        assert [token.state for token in await Tokens(engine.store).all()] == ["revoked"]
        nursery.cancel_scope.cancel()


async def test_an_ended_instance_that_is_damaged_keeps_its_status(storage):
    async with trioflow.open_engine(flow("start > end"), **storage.options) as engine:
        instance = await engine.start("main")
        storage.cut_a_byte("entries", "facts", "TRUE")
        with pytest.raises(trioflow.Conflict, match="cannot be loaded"):
            await instance.state()
        assert await listed(engine, "completed") == [instance.id]


def planted(*_):
    raise KeyError("a fault of the engine's own")


@pytest.mark.parametrize("function", ["finish_job", "tick"])
async def test_one_that_cannot_be_decided_is_set_aside_and_can_be_resumed(
    autojump_clock, monkeypatch, caplog, function
):
    activities = {"a": work(seconds=5), "nap": event("TIMER", duration=5), "long": work(seconds=50)}
    async with started(flow("start > a, nap, long > end", activities)) as (run, calls):
        with monkeypatch.context() as patch:
            patch.setattr(results, function, planted)
            await trio.sleep(600)
        assert (await status(run), "long" in calls.finished) == ("set_aside", False)
        assert caplog.text.count(f"The instance {run.id} is set aside") == 1
        assert run.lab.engine.host.actors == {}
        await run.operate("RESUME")
        await run.result()


async def test_a_request_that_the_engine_fails_on_is_only_refused_unless_it_terminates(
    autojump_clock, monkeypatch
):
    async with started(WAITING) as (run, _):
        monkeypatch.setattr("trioflow.core.decide.operate", planted)
        with pytest.raises(trioflow.Unavailable, match="failed on this request"):
            await run.operate("PAUSE")
        assert await status(run) == "running"
        assert (await run.operate("TERMINATE")).status == "terminated"
        monkeypatch.setattr("trioflow.core.decide.operate", operations.operate)
        await run.lab.crash()
        assert (await status(run), await inbox(run.lab.engine)) == ("terminated", [])


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_provider_that_fails_for_one_instance_hides_only_its_tasks(autojump_clock, hangs):
    failing = set()

    async def provide(subject):
        if hangs and subject.process_inst_id in failing:
            await trio.sleep_forever()
        return 1 / 0 if subject.process_inst_id in failing else {}

    async with started(WAITING, external=provide) as (run, _):
        other = await run.lab.start("main")
        failing.add(run.id)
        assert await inbox(run.lab.engine) == [other.id]
        failing.clear()
        assert await status(run) == "running"


async def test_damaged_events_are_named_as_such(storage):
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        instance_id = (await engine.start("main")).id
    storage.sql("UPDATE entries SET events = substr(events, 2)")
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        with pytest.raises(trioflow.Conflict, match="stored events"):
            await anext(engine.instance(instance_id).events())


async def test_a_reader_gets_the_events_before_the_damage_and_then_a_refusal(storage):
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        instance = await engine.start("main")
        await instance.operate("PAUSE")
        await instance.operate("TERMINATE")
        events = [each async for each in instance.events()]
    [(number,)] = storage.sql("SELECT max(number) FROM entries")
    storage.cut_a_byte("entries", "events", f"number = {number}")
    async with serving(**storage.options) as server:
        *sent, last = (await server.get(f"/v1/instances/{instance.id}/events")).text.strip().split("\n\n")
        assert 0 < len(sent) < len(events)
        assert last.startswith("event: error\ndata: ") and '"history_unreadable"' in last
        for websocket in (False, True):
            seen = []
            async with (
                connect(server.url, websocket=websocket) as client,
                client.events(instance.id) as stream,
            ):
                with pytest.raises(trioflow.Conflict, match=f"up to {len(events)},"):
                    async for each in stream:
                        seen.append(each)
            assert seen == events[: len(sent)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-9],
        lambda b: b[1:],
        lambda b: b.replace(b"\n", b" ", 1),
        lambda b: b[:-4] + b"\xff" + b[-3:],
    ],
)
def test_what_counts_as_damaged_events(damage):
    lines = b"".join(b'{"eventType":"a","seq":%d,"processInstId":"b","text":"abc"}\n' % n for n in (4, 5))
    assert (are_intact(lines, 5), are_intact(lines, 6), are_intact(damage(lines), 5)) == (True, False, False)


async def test_a_damaged_record_of_an_upload_does_not_stop_the_sweep(storage, monkeypatch):
    monkeypatch.setattr(files, "UPLOAD_LIFETIME_MS", -2 * files.COMMIT_GRACE_MS)
    async with trioflow.open_engine(WAITING, **storage.options) as engine:
        keys = [(await engine.files.upload("a.txt", b"a", DANA))["key"] for _ in range(2)]
        storage.cut_a_byte("records", "body", f"kind = 'upload' AND name = '{min(keys)}'")
        await engine.files.sweep()
        assert await engine.store.records("upload") == {}
