import json
import os
from contextlib import closing

import pytest
import trio
import trio.testing

from tests.cluster.nodes import Cluster
from tests.core.bank import banking, pay
from tests.operating.support import ORDER, found, order, with_tasks
from tests.server.process import ServerProcess
from tests.server.support import eventually, in_thread, serving
from tests.support import flow, human
from trioflow import Caller, Forbidden, InvalidInput, NotFound, open_engine
from trioflow.cli import main
from trioflow.runtime import unfinished
from trioflow.runtime.opening import Project, run_engine
from trioflow.runtime.operating import batches
from trioflow.runtime.services.retention import prune
from trioflow.sim.virtual.machine import virtual_seams
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow.store.sqlite.data_folder import connect as connect_to_sqlite
from trioflow_server.client import connect

MEND = {"operation": "INTERVENE_EXCEPTION", "variables": {"country": "de"}}
KILLED_BATCH_SIZE = int(os.environ.get("KILLED_BATCH_SIZE", 400))


async def completed(source, batch, status="completed"):
    with trio.fail_after(300):
        while batch.status != status:
            await trio.sleep(0.02)
            batch = await source.batch(batch.id)
    return batch


async def test_a_dry_run_foretells_the_batch_and_changes_nothing(place):
    async with open_engine(ORDER, **place) as engine:
        ended, waiting, escalated = [await order(engine, n, to) for n, to in enumerate(("de", "de", "fr"))]
        await ended.operate("TERMINATE")
        mended = await completed(engine, await engine.start_batch({"escalated": True}, MEND))
        assert (mended.total, mended.succeeded) == (1, 1)
        assert await found(engine, activity="pack") == sorted([waiting.id, escalated.id], reverse=True)

        before = await waiting.state()
        dry = await engine.start_batch({"flow_id": "order"}, "terminate", dry_run=True)
        assert await waiting.state() == before
        assert [(each.process_inst_id, each.code) for each in dry.refusals] == [(ended.id, "instance_ended")]
        real = await completed(
            engine, await engine.start_batch({"flowId": "order"}, "TERMINATE", idempotency_key="k")
        )
        assert (real.succeeded, real.refusals) == (dry.succeeded, dry.refusals)

        late = await order(engine, 4)
        assert await engine.start_batch({"flowId": "order"}, "TERMINATE", idempotency_key="k") == real
        assert (
            await completed(engine, await engine.start_batch({"status": "terminated"}, "ARCHIVE"))
        ).succeeded == 3
        assert await found(engine, status="paused") == [late.id]
        assert (await engine.start_batch({"label": "order:none"}, "PAUSE")).status == "completed"


async def test_a_key_stands_for_the_whole_request_also_after_a_restart(place):
    async with open_engine(ORDER, **place) as engine:
        one, other = await order(engine, 1), await order(engine, 2)
        pause, these = {"operation": "PAUSE", "comment": "a"}, [{"processInstId": one.id}]
        by_filter = await completed(
            engine, await engine.start_batch({"id": one.id}, pause, idempotency_key="f")
        )
        named = await completed(
            engine, await engine.start_batch({}, pause, targets=these, idempotency_key="t")
        )

        async def check(engine):
            for key, wanted, operation, targets in [
                ("f", {"id": other.id}, pause, None),
                ("f", {"id": one.id}, pause | {"comment": "b"}, None),
                ("f", {}, pause, these),
                ("t", {}, pause, [{"processInstId": other.id}]),
            ]:
                with pytest.raises(InvalidInput, match="another request") as refused:
                    await engine.start_batch(wanted, operation, targets=targets, idempotency_key=key)
                assert refused.value.code == "idempotency_key_reused"
            reordered = dict(reversed(pause.items()))
            assert await engine.start_batch({"id": one.id}, reordered, idempotency_key="f") == by_filter
            assert await engine.start_batch({}, pause, targets=these, idempotency_key="t") == named

        await check(engine)
    if any(place.values()):
        async with open_engine(ORDER, **place) as engine:
            await check(engine)


async def test_a_request_that_loses_the_race_for_its_key_does_nothing(monkeypatch, nursery):
    monkeypatch.setattr(batches, "_CHUNK", 1)
    find, reached, released = batches.Batches._targets, trio.Event(), trio.Event()

    async def slowly(self, wanted, *others):
        if wanted.flow_id:
            reached.set()
            await released.wait()
        return await find(self, wanted, *others)

    async def overtake():
        await reached.wait()
        await completed(
            engine, await engine.start_batch({"id": runs[0].id}, "TERMINATE", idempotency_key="k")
        )
        await trio.testing.wait_all_tasks_blocked()
        released.set()

    monkeypatch.setattr(batches.Batches, "_targets", slowly)
    async with open_engine(ORDER) as engine:
        runs = [await order(engine, number) for number in range(3)]
        nursery.start_soon(overtake)
        with pytest.raises(InvalidInput, match="another request"):
            await engine.start_batch({"flowId": "order"}, "TERMINATE", idempotency_key="k")
        await trio.testing.wait_all_tasks_blocked()
        assert await found(engine, status="terminated") == [runs[0].id]
        assert await engine.store.record_keys("batch_plan") == []


async def test_the_targets_of_a_dry_run_are_all_that_is_acted_on():
    async with serving(ORDER) as server, connect(server.url) as client:
        engine = server.engine
        same, answered = [await order(engine, n, "fr") for n in range(2)]
        dry = await client.start_batch({"escalated": True}, MEND, dry_run=True)
        late = await order(engine, 2, "fr")
        [escalation] = (await answered.state()).tasks
        await answered.operate(**MEND, confirm_id=escalation.confirm_id)
        real = await completed(client, await client.start_batch({}, MEND, targets=dry.targets * 2))
        assert (real.total, real.succeeded) == (2, 1)
        assert [(each.process_inst_id, each.code) for each in real.refusals] == [(answered.id, "task_closed")]
        assert await found(client, escalated=True, id=[same.id, late.id]) == [late.id]

        await same.operate("TERMINATE")
        dry = await client.start_batch({"id": [same.id, late.id]}, "PAUSE", dry_run=True)
        assert [each.process_inst_id for each in dry.targets] == [late.id]
        with pytest.raises(InvalidInput, match="takes no `filter`"):
            await client.start_batch({"flowId": "order"}, "PAUSE", targets=dry.targets)
        with pytest.raises(InvalidInput, match="processInstId"):
            await engine.start_batch({}, "PAUSE", targets=[{"processInstId": f"{late.id}.1"}])


async def test_only_the_tasks_that_match_are_answered_and_no_password_is_stored(tmp_path):
    form = human(fields={"key": {"type": "password"}})
    async with open_engine(
        flow("start > a, b > end", {"start": {"split": "ALL"}, "a": form, "b": form}), tmp_path
    ) as engine:
        await engine.start("main")
        batch = await engine.start_batch(
            {"activity": "a"}, {"operation": "SEND", "data": {"key": "hunter22"}}
        )
        assert (await completed(engine, batch)).succeeded == 1
        assert (await engine.count_tasks()).by_activity == {"b": 1}
        assert not any(b"hunter22" in file.read_bytes() for file in tmp_path.glob("store*"))


async def test_a_migration(place):
    async with open_engine(ORDER, **place) as engine:
        ended, waiting = await order(engine, 1), await order(engine, 2)
        old = (await ended.operate("TERMINATE")).version
        await engine.flows.deploy("order", ORDER.text.replace("pack", "wrap").replace("upper", "lower"))
        wanted, moving = (
            {"flowId": "order", "version": old},
            {"operation": "MIGRATE", "renames": {"pack": "wrap"}},
        )
        dry = await engine.start_batch(wanted, moving, dry_run=True)
        assert await found(engine, activity="pack") == [waiting.id]
        real = await completed(engine, await engine.start_batch(wanted, moving))
        assert (real.succeeded, real.refused, real.refusals) == (1, 1, dry.refusals)
        assert await found(engine, version=old) == [ended.id]
        assert await with_tasks(engine, activity="wrap", label="country:de") == [waiting.id]
        with pytest.raises(InvalidInput, match="needs a `flowId`"):
            await engine.start_batch({"version": old}, "MIGRATE")
        with pytest.raises(InvalidInput, match="PAUSE takes no `version`"):
            await engine.start_batch(wanted, {"operation": "PAUSE", "version": old})


async def test_over_http_and_the_websocket_for_admins_only():
    async with serving(ORDER, auth=True) as server:
        admin = server.http.headers["Authorization"].split()[1]
        for number, websocket in enumerate((False, True)):
            await order(server.engine, number, "fr")
            async with connect(server.url, admin, websocket=websocket) as client:
                batch = await completed(client, await client.start_batch({"escalated": True}, MEND))
                assert (batch.total, batch.succeeded) == (1, 1)
                with pytest.raises(InvalidInput, match="needs a `filter`"):
                    await client.start_batch({}, "TERMINATE")
                with pytest.raises(NotFound):
                    await client.batch("other")
        body = {"filter": {"flowId": "order"}, "operation": "PAUSE"}
        assert (await server.post("/v1/batches", json=body | {"operation": "EXPLODE"})).status_code == 422
        assert (
            await server.post("/v1/batches", json=body, headers=await server.bearer("ann"))
        ).status_code == 403
        with pytest.raises(Forbidden):
            await server.engine.batch(batch.id, Caller("ann"))


async def test_a_batch_acts_once_on_each_across_a_kill(tmp_path):
    """A second PAUSE would be refused, or would show in the instance's operations."""
    flows, data, size = tmp_path / "flows", tmp_path / "data", KILLED_BATCH_SIZE
    flows.mkdir()
    (flows / "order.yaml").write_text(ORDER.text)
    async with open_engine(flows, data) as engine:
        for first in range(0, size, 100):
            async with trio.open_nursery() as nursery:
                for number in range(first, min(first + 100, size)):
                    nursery.start_soon(order, engine, number)
    with ServerProcess("serve", flows, "--data", data, "--no-auth") as server:
        async with connect(server.url) as client:
            batch = await client.start_batch({"flow_id": "order"}, "PAUSE")

            async def has_begun():
                return (await client.batch(batch.id)).succeeded

            await eventually(has_begun)
        server.kill()
        with closing(connect_to_sqlite(data / "store.sqlite3")) as store:
            [(reported,)] = store.execute("SELECT count(*) FROM records WHERE kind LIKE 'batch_outcome:%'")
            assert 0 < reported < size / 50
            # As if the kill had also come between the first operations and the record of their outcome.
            store.execute("DELETE FROM records WHERE kind LIKE 'batch_outcome:%' AND name = '000000'")
            store.commit()
    async with open_engine(flows, data) as engine:
        batch = await completed(engine, await engine.batch(batch.id))
        assert (batch.total, batch.succeeded, batch.refusals) == (size, size, [])
        for row in await engine.store.families(limit=size):
            operations = await engine.read_path(f"process-inst/{row.root}/operations.json")
            assert (row.paused_reason, [each["operation"] for each in operations]) == ("OPERATOR", ["PAUSE"])


def held_at_second_chunk(monkeypatch, is_held=lambda host: True):
    """Makes batches work in chunks of two, and wait before their third target. Returns two events."""
    reached, released, act, acted = trio.Event(), trio.Event(), batches.act, []

    async def held_act(host, *arguments):
        acted.append(arguments)
        if len(acted) > 2 and is_held(host):
            reached.set()
            await released.wait()
        await act(host, *arguments)

    monkeypatch.setattr(batches, "_CHUNK", 2)
    monkeypatch.setattr(batches, "act", held_act)
    return reached, released


async def test_batches_are_listed_cancelled_and_pruned(place, monkeypatch):
    reached, released = held_at_second_chunk(monkeypatch)
    async with open_engine(ORDER, **place) as engine:
        for number in range(7):
            await order(engine, number)
        empty = await completed(engine, await engine.start_batch({"label": "order:none"}, "PAUSE"))
        batch = await engine.start_batch({"flowId": "order"}, "TERMINATE", idempotency_key="k")
        await reached.wait()
        first = await engine.list_batches(limit=1)
        last = await engine.list_batches(limit=1, cursor=first.next)
        listed = {each.id: (each.status, each.succeeded) for each in first.items + last.items}
        assert (listed, last.next) == ({empty.id: ("completed", 0), batch.id: ("running", 2)}, None)
        assert first.items[0].started_at >= last.items[0].started_at
        assert await engine.cancel_batch(empty.id) == empty

        await prune(engine.store, engine.files, 0)
        assert len((await engine.list_batches()).items) == 2

        async def only_the_running_one_is_left():
            await prune(engine.store, engine.files, batch.started_at + 1)
            return [each.id for each in (await engine.list_batches()).items] == [batch.id]

        await eventually(only_the_running_one_is_left)
        stopping = await engine.cancel_batch(batch.id, Caller("eve", ("admin",)))
        assert (stopping.status, stopping.cancelled_by) == ("running", "eve")
        released.set()
        batch = await completed(engine, batch, "cancelled")
        assert (batch.total, batch.succeeded, batch.refused) == (7, 4, 0)
        assert len(await found(engine, status="paused")) == 3

        await prune(engine.store, engine.files, 2**60)
        for kind in "batch", "batch_cancelled", f"batch_outcome:{batch.id}":
            assert await engine.store.record_keys(kind) == []


async def test_another_node_takes_a_batch_over(nursery, database_url, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    monkeypatch.setattr(unfinished, "PAUSE_SECONDS", 0.05)
    cluster, hosts = Cluster(nursery, database_url), []
    reached, _ = held_at_second_chunk(monkeypatch, lambda host: host in hosts)
    first, second = await cluster.of(2)
    hosts.append(first.host)
    await first.flows.deploy("order", ORDER.text)
    runs = [await order((first, second)[number % 2], number) for number in range(6)]
    batch = await first.start_batch({"flowId": "order"}, "PAUSE")
    await reached.wait()
    await cluster.stop(first)
    batch = await completed(second, batch)
    assert (batch.succeeded, batch.refusals) == (6, [])
    for run in runs:
        assert len(await second.read_path(f"process-inst/{run.id}/operations.json")) == 1
    await cluster.stop(second)


async def test_a_batch_goes_on_when_a_simulated_engine_restarts(monkeypatch, autojump_clock):
    reached, released = held_at_second_chunk(monkeypatch)
    project, seams = Project(ORDER), virtual_seams(1)
    async with run_engine(project, seams) as engine:
        for number in range(5):
            await order(engine, number)
        batch = await engine.start_batch({"flowId": "order"}, "PAUSE")
        await reached.wait()
    released.set()
    async with run_engine(project, seams) as engine:
        assert (await completed(engine, batch)).succeeded == 5


async def test_listing_and_cancelling_from_afar(monkeypatch, capsys):
    reached, released = held_at_second_chunk(monkeypatch)
    async with serving(ORDER) as server:
        for number in range(5):
            await order(server.engine, number)
        batch = await server.engine.start_batch({"flowId": "order"}, "PAUSE")
        await reached.wait()
        assert await in_thread(main, ["batches", batch.id, "--cancel", "--url", server.url]) == 0
        assert json.loads(capsys.readouterr().out)["cancelledBy"]
        released.set()
        for websocket in False, True:
            async with connect(server.url, websocket=websocket) as client:
                assert await completed(client, batch, "cancelled") == await client.cancel_batch(batch.id)
                assert await client.list_batches() == await server.engine.list_batches()


async def test_a_broad_filter_neither_skips_nor_repeats_a_payment(autojump_clock):
    paying = flow("start > ask > pay > review > end", {"ask": human(), "pay": pay(), "review": human()})
    async with banking(paying) as (run, bank):
        engine = run.lab.engine
        await run.answer("ask")
        fork = await run.instance().fork("pay")
        for operation in ("RESUME", "SEND", {"operation": "INTERVENE_EXCEPTION", "target": "pay"}):
            with pytest.raises(InvalidInput, match=f"repeated_effect, in instance {fork.id}"):
                await engine.start_batch({"escalated": True}, operation)
        sent = await completed(engine, await engine.start_batch({"flowId": "main"}, "SEND"))
        assert (sent.total, await found(engine, escalated=True), bank.paid) == (1, [fork.id], [100])
        await completed(engine, await engine.start_batch({"reasonCode": "repeated_effect"}, "RESUME"))
        await trio.sleep(1)
        assert bank.paid == [100, 100]


async def test_the_commands_migrate_a_dry_runs_targets_and_carry_a_renamed_variable_over(tmp_path, capsys):
    def version(variable):
        return flow(
            "start > ask > end", {"ask": human()}, variables={variable: {"type": "number", "default": 0}}
        )

    async with serving(version("amount")) as server:

        async def command(*arguments, status=0):
            assert await in_thread(main, [*arguments, "--url", server.url]) == status
            return capsys.readouterr().out

        engine, given = server.engine, {"total": "{{ amount }}"}
        instances = [await engine.start("main", {"amount": amount}) for amount in (1, 2)]
        latest = (await engine.flows.deploy("main", version("total").text)).version
        assert await command("versions", "main", "--show", latest) == version("total").text.rstrip() + "\n"
        assert json.loads(await command("batch", "MIGRATE", "flowId=main", status=1))["refused"] == 2

        batch, report = (
            ("batch", "MIGRATE", "flowId=main", "--arguments", json.dumps({"variables": given})),
            tmp_path / "dry.json",
        )
        report.write_text(await command(*batch, "--dry-run"))
        await engine.flows.deploy("main", version("amount").text)
        instances.append(await engine.start("main", {"amount": 3}))
        await engine.flows.deploy("main", version("total").text)
        await command("batch", "TERMINATE", "--targets", str(report), status=2)
        assert json.loads(await command(*batch, "--targets", str(report)))["total"] == 2
        await command("migrate", instances[2].id, "--variables", json.dumps(given))
        assert [(await each.state()).variables for each in instances] == [{"total": n} for n in (1, 2, 3)]
