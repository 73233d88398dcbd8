import random

import pytest
import trio

import trioflow
from tests.cluster.nodes import FLOWS, all_events, eventually, result_of
from tests.support import flow
from trioflow.cli import main
from trioflow.core.state.callers import ADMIN
from trioflow.store.keys import KEY_VARIABLE

CONTENT = random.Random(1).randbytes(700_000)


async def copy_store(folder, url):
    return await trio.to_thread.run_sync(main, ["copy-store", "--data", str(folder), "--database", url])


def on_sqlite(cluster, folder):
    return trioflow.open_engine(FLOWS, folder, skills=cluster.skills("sqlite"))


async def chunks(content):
    yield content


async def test_instances_go_on_where_they_were(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv(KEY_VARIABLE)
    async with on_sqlite(cluster, tmp_path) as engine:
        await engine.flows.deploy("new", flow("start > end", id="new").text)
        uploads = [await engine.files.upload("a.bin", chunks(each), ADMIN) for each in (CONTENT, b"")]
        asking = await engine.start("ask", {"pin": "hunter22", "paper": uploads}, idempotency_key="one")
        done, waiting, working = [await engine.start(name) for name in ("new", "wait", "gated")]
        events = await all_events(done)
        await eventually(lambda: cluster.at_gate["sqlite"])
        napping = await engine.start("nap")
    assert await copy_store(tmp_path, cluster.url) == 0
    printed = capsys.readouterr().out
    assert "Instances copied: 5 (4 unfinished). Files: 2." in printed
    assert str(tmp_path / "secret.key") in printed

    monkeypatch.setenv(KEY_VARIABLE, (tmp_path / "secret.key").read_text())
    first, second = await cluster.add(), await cluster.add()
    assert await all_events(second.instance(done.id)) == events
    assert (await second.start("ask", idempotency_key="one")).id == asking.id
    [task] = (await second.tasks()).items
    state = await first.instance(asking.id).operate("SEND", confirm_id=task.confirm_id, data={})
    assert [await second.files.read(each["url"]) for each in state.variables["paper"]] == [CONTENT, b""]
    assert await second.signal("paid") == 1
    cluster.gate.set()
    for each in (asking, waiting, working, napping, await second.start("new")):
        await result_of(first.instance(each.id))
    assert list(cluster.calls.values()) == [1, 1]


@pytest.mark.parametrize("url", ["postgresql://u:hunter%22%zz@127.0.0.1/x", "mysql://u:hunter@127.0.0.1/x"])
async def test_a_bad_url_is_refused_without_its_password(cluster, tmp_path, capsys, url):
    async with on_sqlite(cluster, tmp_path):
        pass
    assert await copy_store(tmp_path, url) == 2
    message = capsys.readouterr().err
    assert "cannot be read" in message
    assert "hunter" not in message


async def test_it_copies_only_from_a_stopped_store_into_an_unused_database(cluster, tmp_path, capsys):
    async def refusal():
        assert await copy_store(tmp_path, cluster.url) == 2
        return capsys.readouterr().err

    assert "no trioflow store" in await refusal()
    async with on_sqlite(cluster, tmp_path) as engine:
        await engine.start("wait")
        assert "Another trioflow engine" in await refusal()
    await cluster.stop(await cluster.add())
    assert "already used" in await refusal()
    assert cluster.sql("SELECT root FROM families") == []
